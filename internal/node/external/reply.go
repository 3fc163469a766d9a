package external

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"github.com/tmaxmax/go-sse"
	"google.golang.org/grpc/codes"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// chunk is an event of either engine's stream, for chat or for a completion.
type chunk struct {
	Error   *failure
	Choices []struct {
		Text  string
		Delta message
		// Message is in Delta's place if the reply is not streamed.
		Message  message
		Logprobs logprobs
		Finish   string `json:"finish_reason"`
		// Either is a stop string, a token id or null.
		StopReason  any `json:"stop_reason"`
		MatchedStop any `json:"matched_stop"`
	}
	Usage *struct {
		Prompt     uint32 `json:"prompt_tokens"`
		Completion uint32 `json:"completion_tokens"`
		// Reasoning is SGLang's own count, in the builds that have one.
		Reasoning uint32 `json:"reasoning_tokens"`
		Details   *struct {
			Cached uint32 `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	}
	SGLang struct {
		Cached *struct{ Device, Host, Storage uint32 } `json:"cached_tokens_details"`
		Drafts *struct {
			Steps    uint32 `json:"spec_verify_ct"`
			Drafted  uint32 `json:"spec_num_proposed_drafts"`
			Accepted uint32 `json:"spec_num_correct_drafts"`
		} `json:"spec_tokens_details"`
	} `json:"sglext"`
	VLLM struct {
		QueueMillis float64 `json:"queue_time_ms"`
		Drafts      *struct {
			Steps    uint32 `json:"num_spec_steps"`
			Drafted  uint32 `json:"num_draft_tokens"`
			Accepted uint32 `json:"num_accepted_draft_tokens"`
		} `json:"speculative_decoding"`
	} `json:"metrics"`
}

// message is a chat reply, or more of one.
type message struct {
	Content, Reasoning string
	ReasoningContent   string      `json:"reasoning_content"`
	Calls              []callDelta `json:"tool_calls"`
}

// callDelta is the start of a tool call, or more of its arguments.
type callDelta struct {
	Index    int
	ID       string
	Function struct{ Name, Arguments string }
}

// drafts counts a reply's steps that verified draft tokens, the tokens drafted, and those accepted.
type drafts struct{ Steps, Drafted, Accepted uint32 }

// readChunks reads a stream up to its [DONE].
func readChunks(ctx context.Context, body io.Reader, each func(*chunk) error) error {
	// sse.Read would drop a last event that no blank line follows.
	body = io.MultiReader(body, strings.NewReader("\n\n"))
	for event, err := range sse.Read(body, &sse.ReadConfig{MaxEventSize: maxAnswerBytes}) {
		if err != nil {
			return broken(ctx, err)
		}
		data := strings.TrimSpace(event.Data)
		if data == "" {
			continue
		}
		if data == "[DONE]" {
			return nil
		}
		var c chunk
		if err := json.Unmarshal([]byte(data), &c); err != nil {
			return redact.Statusf(codes.Internal, "the engine sent an event that is no chunk: %v", err)
		}
		if c.Error != nil {
			return c.Error.status(0)
		}
		if err := each(&c); err != nil {
			return err
		}
	}
	return broken(ctx, io.ErrUnexpectedEOF)
}

// readWhole reads a chat reply that is not streamed, as one chunk.
func readWhole(ctx context.Context, body io.Reader, each func(*chunk) error) error {
	var c chunk
	if err := decode(ctx, io.NopCloser(body), &c); err != nil {
		return err
	}
	for i := range c.Choices {
		c.Choices[i].Delta = c.Choices[i].Message
	}
	return each(&c)
}

// reply turns chunks into pieces.
type reply struct {
	prompt, completion, reasoning uint32
	// These three are what the engine has said so far of the prompt's tokens.
	cached, onDevice, inHostPool uint32
	finish, stop                 string

	drafts drafts
	// queued is the time in the engine's queue, if the stream has told it.
	queued time.Duration

	// parts and logprobs are for the next piece.
	parts    []*pb.Part
	logprobs []*pb.SpelledToken
	// call is the start of the call that is open, if inCall. hasArguments says that it has had any.
	call                 callDelta
	inCall, hasArguments bool
}

func (r *reply) add(kind pb.PartKind, text string) {
	if text != "" || kind == pb.PartKind_PART_KIND_CALL_END {
		r.parts = append(r.parts, &pb.Part{Kind: kind, Text: text})
	}
}

func (r *reply) arguments(text string) {
	r.add(pb.PartKind_PART_KIND_ARGUMENTS, text)
	r.hasArguments = r.hasArguments || text != ""
}

func (r *reply) endCall() {
	if r.inCall && !r.hasArguments {
		r.add(pb.PartKind_PART_KIND_ARGUMENTS, "{}")
	}
	if r.inCall {
		r.add(pb.PartKind_PART_KIND_CALL_END, "")
	}
	r.inCall = false
	r.hasArguments = false
}

// continues reports whether a delta belongs to the open call. Some of SGLang's parsers
// give the tool's index in place of the call's, so two calls may differ only in their ids.
func (r *reply) continues(d callDelta) bool {
	another := d.Function.Name != "" && d.ID != "" && d.ID != r.call.ID
	return r.inCall && d.Index == r.call.Index && !another
}

// text ends a call, unless it is only the space between two.
func (r *reply) text(kind pb.PartKind, text string) {
	if !r.inCall || strings.TrimSpace(text) != "" {
		r.endCall()
		r.add(kind, text)
	}
}

// take returns the piece for a chunk, or nil if that has nothing to pass on.
func (r *reply) take(c *chunk) *pb.Piece {
	thinking := false
	before := r.completion
	for _, choice := range c.Choices[:min(len(c.Choices), 1)] {
		thought := cmp.Or(choice.Delta.ReasoningContent, choice.Delta.Reasoning)
		// A delta of several tokens may end the open call, and then have text, and then begin others.
		calls := choice.Delta.Calls
		for ; len(calls) > 0 && r.continues(calls[0]); calls = calls[1:] {
			r.arguments(calls[0].Function.Arguments)
		}
		r.text(pb.PartKind_PART_KIND_REASONING, thought)
		r.text(pb.PartKind_PART_KIND_TEXT, choice.Text+choice.Delta.Content)
		for _, call := range calls {
			if call.Function.Name != "" && !r.continues(call) {
				r.endCall()
				r.add(pb.PartKind_PART_KIND_CALL, call.Function.Name)
				r.inCall = true
				r.call = call
			}
			if r.continues(call) {
				r.arguments(call.Function.Arguments)
			}
		}
		r.logprobs = append(r.logprobs, choice.Logprobs.tokens()...)
		thinking = thought != ""
		r.finish = cmp.Or(choice.Finish, r.finish)
		for _, stop := range []any{choice.StopReason, choice.MatchedStop} {
			if text, ok := stop.(string); ok {
				r.stop = text
			}
		}
	}
	if u := c.Usage; u != nil {
		r.prompt = max(r.prompt, u.Prompt)
		r.completion = max(r.completion, u.Completion)
		r.reasoning = max(r.reasoning, u.Reasoning)
		if u.Details != nil {
			r.cached = u.Details.Cached
		}
	}
	if split := c.SGLang.Cached; split != nil {
		r.cached = split.Device + split.Host + split.Storage
		r.onDevice = split.Device
		r.inHostPool = split.Host
	}
	if d := c.SGLang.Drafts; d != nil {
		r.drafts = drafts(*d)
	}
	if d := c.VLLM.Drafts; d != nil {
		r.drafts = drafts(*d)
	}
	r.queued = max(r.queued, time.Duration(c.VLLM.QueueMillis*float64(time.Millisecond)))
	if thinking && (c.Usage == nil || c.Usage.Reasoning == 0) {
		r.reasoning += r.completion - before
	}
	if len(r.parts)+len(r.logprobs) == 0 && r.completion == before {
		return nil
	}
	return r.piece()
}

func (r *reply) piece() *pb.Piece {
	piece := &pb.Piece{Parts: r.parts, Logprobs: r.logprobs, PromptTokens: r.prompt, CompletionTokens: r.completion, ReasoningTokens: r.reasoning}
	r.parts = nil
	r.logprobs = nil
	return piece
}

// last returns the token that ends the reply, once the stream has.
func (r *reply) last() (*pb.Token, error) {
	if r.stop == "NaN happened" { // which SGLang reports as a stop string
		return nil, redact.Statusf(codes.Internal, "the model's logits are not numbers")
	}
	finish := pb.FinishReason_FINISH_REASON_LENGTH
	switch r.finish {
	case "stop", "tool_calls":
		r.endCall()
		finish = pb.FinishReason_FINISH_REASON_STOP
	case "length":
	default:
		return nil, redact.Statusf(codes.Unavailable, "the engine ended the reply with the reason %.40q", r.finish)
	}
	token := &pb.Token{Finish: finish, Piece: r.piece()}
	token.Piece.Stop = r.stop
	token.Piece.DraftSteps = r.drafts.Steps
	token.Piece.DraftedTokens = r.drafts.Drafted
	token.Piece.AcceptedTokens = r.drafts.Accepted
	token.Piece.QueueMicros = uint64(r.queued.Microseconds())
	return token, nil
}
