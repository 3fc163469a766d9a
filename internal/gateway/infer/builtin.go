package infer

import (
	"cmp"
	"context"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// countLimit is the longest prompt whose tokens are counted, whatever the model's context.
const countLimit = 1 << 22

// builtinEngine is the Engine for Terrace's own nodes, which take and return token ids.
type builtinEngine struct {
	model *Model
	pool  *nodepool.Pool
}

func (e builtinEngine) Tokenizer(string) (*tokenizer.Tokenizer, error) { return e.model.Tokenizer, nil }

// reportIsFinal is always true, since a node knows what was cached before its first token.
func (builtinEngine) reportIsFinal(Event) bool { return true }

func (e builtinEngine) tokens(ctx context.Context, req *Request) ([]int32, error) {
	contextLength := e.pool.ContextLength()
	if !req.Prompt.DropOldest || contextLength == 0 { // a prompt that is not shortened is counted however long it is
		contextLength = max(countLimit, contextLength)
	}
	prompt, err := e.model.encode(ctx, req, contextLength)
	if err != nil {
		return nil, err
	}
	return prompt.IDs, admission.From(ctx).Grow(ctx, countedTokenBytes*int64(len(prompt.IDs)))
}

func (e builtinEngine) prepare(ctx context.Context, g *generation, contextLength int) (choiceRunner, error) {
	req, params, model := g.req, g.req.Params, e.model
	prompt, err := model.encode(ctx, req, contextLength)
	if err != nil {
		return nil, err
	}
	claim := admission.From(ctx)
	compileBytes := grammarBytes(req)
	if err := claim.Grow(ctx, compileBytes+model.replyBytes(req, prompt.IDs)); err != nil {
		return nil, err
	}
	defer claim.Shrink(compileBytes)

	room := contextLength - len(prompt.IDs)
	if params.MinTokens > room {
		return nil, Invalid("min_tokens", "is %d, but the prompt leaves room for %d of the context's %d tokens", params.MinTokens, room, contextLength)
	}
	// A limit that the client did not choose yields to its min_tokens.
	wanted := max(cmp.Or(params.MaxTokens, model.Defaults.MaxTokens, params.FallbackMaxTokens, room), params.MinTokens)
	g.work = nodepool.Request{
		Prompt:        tokenPrompt(req, prompt.IDs),
		Route:         prompt.IDs,
		Sampling:      params.sampling(model.Defaults),
		MaxTokens:     min(wanted, room),
		StopTokens:    params.StopTokenIDs,
		MinLength:     len(prompt.IDs) + params.MinTokens,
		AllowedTokens: params.AllowedTokenIDs,
	}
	g.work.Prompt.Keep = nodeHints(req.Keep, prompt.PrefixTokens)
	if !params.IgnoreEOS {
		g.work.StopTokens = slices.Concat(model.EOS, params.StopTokenIDs)
	}
	if params.MinTokens > 0 && onlyStops(params.AllowedTokenIDs, g.work.StopTokens) {
		return nil, Invalid("min_tokens", "cannot be met, since allowed_token_ids has only stop tokens")
	}
	if params.PromptLogprobs != nil {
		g.work.Scores = &nodepool.Scores{Alternatives: *params.PromptLogprobs}
	}

	runner, err := newBuiltinRequest(ctx, g, prompt)
	if err != nil {
		return nil, err
	}
	if params.NoReply {
		return promptOnly{g}, nil
	}
	return runner, nil
}

func onlyStops(allowed, stops []int32) bool {
	return len(allowed) > 0 && !slices.ContainsFunc(allowed, func(id int32) bool { return !slices.Contains(stops, id) })
}

func tokenPrompt(req *Request, ids []int32) *pb.Prompt {
	return &pb.Prompt{
		Input:     &pb.Prompt_Tokens{Tokens: &pb.TokenIds{Ids: ids}},
		Tenant:    req.Tenant,
		CacheSalt: req.CacheSalt,
		Weight:    req.Weight,
		Priority:  req.Priority,
	}
}
