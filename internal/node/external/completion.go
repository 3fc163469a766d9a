package external

import (
	"context"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/prompt/enginekey"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// job is one generation.
type job struct {
	id        string
	prompt    *pb.Prompt
	maxTokens int // zero leaves it to the engine
	// prefill says that only the prompt's pages are wanted.
	prefill bool
	// shared says that the engine has other tenants' requests, which no priority of a client's may pass.
	shared bool
	// begin is called once the engine has begun to answer, or at once if it will answer in one piece.
	begin func(answered bool) error
}

var (
	// aboutLength matches both engines' refusals of a prompt, or of a reply, that is too long.
	aboutLength = regexp.MustCompile(`context length|model length|max_model_len|allowed length|too large`)
	// poolLimit is SGLang's when its KV pool is smaller than the context.
	poolLimit = regexp.MustCompile(`allowed length \((\d+) tokens`)
	// promptLength is SGLang's count in a refusal. Unlike that of /tokenize, it has the images' tokens.
	promptLength = regexp.MustCompile(`(?:The input \(|Input length \(|tokens: )(\d+) tokens`)
)

// draftRoom covers what SGLang sets aside beside a prompt for speculative decoding.
const draftRoom = 64

// generate passes on the chunks of a reply. Clients ask for more tokens than can fit, so when
// an engine refuses that, the prompt is counted and the limit lowered.
func (c *client) generate(ctx context.Context, m model, j job, each func(*chunk) error) error {
	fields, err := c.jobFields(ctx, m, j)
	if err != nil {
		return err
	}
	path := "/v1/completions"
	if j.prompt.GetEngine().GetChat() {
		path = "/v1/chat/completions"
	}
	if fields["stream"] != true && !j.prefill {
		if err := j.begin(false); err != nil {
			return err
		}
	}
	begun := false
	try := func(maxTokens int) error {
		if maxTokens > 0 {
			fields["max_tokens"] = maxTokens
		}
		body, err := c.post(ctx, path, fields)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // which makes the engine stop
		read := readWhole
		if fields["stream"] == true {
			read = readChunks
		}
		return read(ctx, body, func(ch *chunk) error {
			if !begun {
				begun = true
				if err := j.begin(true); err != nil {
					return err
				}
			}
			return each(ch)
		})
	}
	limit := min(j.maxTokens, m.Context-1)
	err = try(limit)
	if !begun && lacksReasoningParser(err) { // its replies then have no reasoning to limit
		delete(fields, "thinking_token_budget")
		err = try(limit)
	}
	if begun || status.Code(err) != codes.InvalidArgument || !aboutLength.MatchString(err.Error()) {
		return err
	}

	length := m.Context
	if match := poolLimit.FindStringSubmatch(err.Error()); match != nil {
		length, _ = strconv.Atoi(match[1])
	}
	tokens, errCount := c.refusedTokens(ctx, fields, err)
	if errCount != nil {
		return err
	}
	room := length - tokens
	if c.kind == SGLang {
		room -= draftRoom
	}
	switch {
	case room < 1:
		refusal, _ := status.Convert(err).WithDetails(&pb.TooLong{Tokens: uint32(tokens), ContextLength: uint32(min(length, tokens))})
		return refusal.Err()
	case room < limit:
		return try(room)
	}
	return err
}

// lacksReasoningParser reports whether vLLM has refused a thinking budget for that reason.
func lacksReasoningParser(err error) bool {
	return status.Code(err) == codes.InvalidArgument && strings.Contains(err.Error(), "thinking_token_budget is set but")
}

// refusedTokens returns the length of a prompt that the engine has refused.
func (c *client) refusedTokens(ctx context.Context, fields map[string]any, refusal error) (int, error) {
	if match := promptLength.FindStringSubmatch(refusal.Error()); match != nil {
		return strconv.Atoi(match[1])
	}
	ids, err := c.tokenize(ctx, fields)
	return len(ids), err
}

// jobFields returns the JSON fields that ask for a job's reply, with its token counts.
func (c *client) jobFields(ctx context.Context, m model, j job) (map[string]any, error) {
	fields, err := c.fields(ctx, m, j.prompt.GetEngine())
	if err != nil {
		return nil, err
	}
	if j.prefill {
		delete(fields, "min_tokens") // which engines refuse above max_tokens
	}
	if j.shared {
		delete(fields, "priority")
	}
	if fields["stream"] == nil { // the gateway may ask for the reply in one piece
		fields["stream"] = true
		fields["stream_options"] = map[string]bool{"include_usage": true, "continuous_usage_stats": true}
	}
	tenant := j.prompt.GetTenant()
	if salt := enginekey.Salt(tenant, j.prompt.GetCacheSalt()); salt != "" {
		fields["cache_salt"] = salt
	}
	if c.kind == SGLang {
		fields["return_cached_tokens_details"] = true
		fields["return_spec_tokens_details"] = true
	} else {
		fields["kv_transfer_params"] = map[string]string{"terrace_request": j.id, "terrace_tenant": tenant}
	}
	return fields, nil
}
