package infer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// externalEngine is the Engine for nodes that run SGLang or vLLM. Those render, tokenise
// and parse for themselves, so the gateway has no tokenizer or template.
type externalEngine struct {
	model *Model
	pool  *nodepool.Pool
}

func unsupportedExternally(param string) error {
	return Invalid(param, "is not supported with --engine sglang or vllm")
}

func (externalEngine) Tokenizer(param string) (*tokenizer.Tokenizer, error) {
	return nil, unsupportedExternally(param)
}

// reportIsFinal waits for the end of the first choice, since the engine may correct
// its count of cached tokens until then.
func (externalEngine) reportIsFinal(event Event) bool {
	return event.Choice == 0 && event.Finish != NotFinished
}

func (e externalEngine) tokens(ctx context.Context, req *Request) ([]int32, error) {
	if err := admission.From(ctx).Grow(ctx, engineBytes(req)); err != nil {
		return nil, err
	}
	fields, err := e.promptFields(req)
	if err != nil {
		return nil, err
	}
	if len(req.Prompt.Tokens) > 0 {
		return req.Prompt.Tokens, nil
	}
	prompt, err := enginePrompt(req, fields, 0)
	if err != nil {
		return nil, err
	}
	return e.pool.Tokenize(ctx, prompt.GetEngine())
}

// prepare leaves the check of the context length to the node, which can count the tokens.
func (e externalEngine) prepare(ctx context.Context, g *generation, _ int) (choiceRunner, error) {
	req := g.req
	claim := admission.From(ctx)
	compileBytes := grammarBytes(req)
	if err := claim.Grow(ctx, engineBytes(req)+compileBytes); err != nil {
		return nil, err
	}
	defer claim.Shrink(compileBytes)

	if req.Tools.Required && len(req.Tools.Only) > 1 {
		return nil, unsupportedExternally("tool_choice.allowed_tools")
	}
	fields, err := e.promptFields(req)
	if err != nil {
		return nil, err
	}
	if err := checkStrict(ctx, req); err != nil {
		return nil, err
	}
	g.work = nodepool.Request{
		Route:     routingTokens(fields),
		MaxTokens: cmp.Or(req.Params.MaxTokens, req.Params.FallbackMaxTokens),
	}
	maps.Copy(fields, replyFields(req))
	if err := addExtras(fields, replyExtras, req, e.pool.Engine()); err != nil {
		return nil, err
	}
	// Unless SGLang has a parser, its stream leaves out the logprobs of tokens that end inside a character.
	if e.pool.Engine() == "sglang" && fields["top_logprobs"] != nil && string(req.Extra["stream"]) != "true" {
		fields["stream"] = false
	}
	adapter, err := e.adapter(req)
	if err != nil {
		return nil, err
	}
	if adapter != "" {
		fields["lora_path"] = adapter
	}
	req.CacheSalt = separatedSalt(req, adapter)
	return &externalRequest{generation: g, fields: fields}, nil
}

// externalRequest is a generation on an external engine.
type externalRequest struct {
	*generation
	// fields is the body that the engine is sent, apart from each choice's seed.
	fields map[string]any
}

// workFor returns the pool's request for one choice, with or without the request's format.
func (g *externalRequest) workFor(choice int, formatted bool) (nodepool.Request, error) {
	fields := maps.Clone(g.fields)
	if seed := g.req.Params.Seed; seed != nil {
		fields["seed"] = int64(*seed + uint64(choice))
	}
	if !formatted {
		delete(fields, "response_format")
	}
	work := g.work
	var err error
	work.Prompt, err = enginePrompt(g.req, fields, len(work.Route))
	return work, err
}

func (g *externalRequest) runChoice(ctx context.Context, choice int, onToken func()) error {
	r := externalReply{req: g.req}
	guard := newEngineGuard(g.req)
	timeTokens := g.tokenTimer()
	var schemaErr error
	// discarded is the origin of a try that was thrown away.
	var discarded *nodepool.Origin
	send := func(origin *nodepool.Origin, token *pb.Token) bool {
		event := r.next(token)
		event.Choice = choice
		schemaErr = guard.check(&event)
		if schemaErr != nil {
			return false
		}
		more := r.addedUsage(token.GetPiece())
		timeTokens(more.Completion)
		if more.Drafts.Steps > 0 {
			g.metrics.countDrafts(more.Drafts)
		}
		sent := g.emit(ctx, afterDiscarded(origin, discarded), event, more)
		onToken()
		return sent
	}

	callsFirst := g.req.mayCallBesideFormat()
	work, err := g.workFor(choice, !callsFirst)
	if err == nil && callsFirst {
		discarded, err = g.tryCalls(ctx, work, send)
		if err != nil || discarded == nil {
			return cmp.Or(g.clientError(err), schemaErr)
		}
		work, err = g.workFor(choice, true)
	}
	if err != nil {
		return err
	}
	err = g.pool.Generate(ctx, work, send)
	return cmp.Or(g.clientError(err), schemaErr)
}

// clientError words an engine's refusal of a long prompt as the APIs do.
func (g *externalRequest) clientError(err error) error {
	if long, ok := errors.AsType[*nodepool.TooLongError](err); ok {
		return tooLong(g.req.Prompt, "", long.Tokens, long.Context)
	}
	return err
}

// externalReply turns an external engine's pieces for one choice into events.
type externalReply struct {
	req *Request
	// called says that a tool call has begun.
	called bool
	// complete says that the only call allowed has ended. SGLang may send more, which are dropped.
	complete bool
	// The engine's running totals, as of its last piece.
	completionTokens, reasoningTokens int
	// characters counts those of the tokens whose logprobs have come.
	characters int
}

func (r *externalReply) logprobs(token *pb.SpelledToken) *Logprobs {
	out := &Logprobs{Candidate: Candidate{Bytes: token.GetText(), Logprob: token.GetLogprob()}, Offset: r.characters}
	for _, other := range token.GetTop() {
		out.Top = append(out.Top, Candidate{Bytes: other.GetText(), Logprob: other.GetLogprob()})
	}
	r.characters += utf8.RuneCount(token.GetText())
	return out
}

func (r *externalReply) next(token *pb.Token) (event Event) {
	piece := token.GetPiece()
	for _, spelled := range piece.GetLogprobs() {
		event.Logprobs = append(event.Logprobs, r.logprobs(spelled))
	}
	for _, part := range piece.GetParts() {
		kind := parse.Kind(part.GetKind() - pb.PartKind_PART_KIND_TEXT)
		if kind == parse.Call {
			r.called = true
		}
		known := kind >= parse.Text && kind <= parse.CallEnd
		// No API could send the middle of a call without its start.
		orphan := kind > parse.Call && !r.called
		if known && !orphan && !r.complete {
			event.Parts = append(event.Parts, parse.Part{Kind: kind, Text: part.GetText()})
		}
		if kind == parse.CallEnd && r.req.Tools.Single {
			r.complete = true
		}
	}
	switch finish := token.GetFinish(); {
	case finish == pb.FinishReason_FINISH_REASON_UNSPECIFIED:
	case r.complete:
		event.Finish = ToolCalls
	case finish == pb.FinishReason_FINISH_REASON_LENGTH:
		event.Finish = Length
	case slices.Contains(r.req.Params.Stop, piece.GetStop()): // an engine has stops of its own
		event.Finish = StopString
		event.Stop = piece.GetStop()
	case r.called:
		event.Finish = ToolCalls
	default:
		event.Finish = StopToken
	}
	return event
}

// addedUsage returns the prompt's length, and the tokens generated since the last piece.
func (r *externalReply) addedUsage(piece *pb.Piece) Usage {
	completion := max(int(piece.GetCompletionTokens()), r.completionTokens, 1)
	reasoning := int(piece.GetReasoningTokens())
	more := Usage{
		Prompt:     int(piece.GetPromptTokens()),
		Completion: completion - r.completionTokens,
		Reasoning:  reasoning - r.reasoningTokens,
		Drafts:     Drafts{int(piece.GetDraftSteps()), int(piece.GetDraftedTokens()), int(piece.GetAcceptedTokens())},
	}
	r.completionTokens = completion
	r.reasoningTokens = reasoning
	return more
}
