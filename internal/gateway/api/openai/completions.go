package openai

import (
	"cmp"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

const defaultCompletionTokens = 16

type completionRequest struct {
	sharedFields
	Prompt   jsonin.Prompt `json:"prompt"`
	Logprobs *float64      `json:"logprobs"`
	Echo     bool          `json:"echo"`
	Suffix   string        `json:"suffix"`
}

// ParseCompletion reads the body of POST /v1/completions.
func ParseCompletion(body []byte, caller infer.Caller) (*infer.Request, *Encoder, error) {
	var wire completionRequest
	if err := jsonin.Decode(body, &wire); err != nil {
		return nil, nil, err
	}
	req, errShared := wire.request(caller, 0)
	prompts, errPrompt := convertPrompts(wire.Prompt)
	top, errTop := alternatives("logprobs", wire.Logprobs)
	keep, errKeep := wire.keep(nil, 0)
	if err := cmp.Or(errShared, errPrompt, errTop, errKeep); err != nil {
		return nil, nil, err
	}
	if wire.Suffix != "" {
		return nil, nil, infer.Invalid("suffix", "is not supported")
	}
	req.Keep = keep
	req.Params.FallbackMaxTokens = defaultCompletionTokens
	req.Prompt = prompts[0]
	if err := wire.Apply(req, body, caller); err != nil {
		return nil, nil, err
	}
	// The extras that shape the first prompt hold for all.
	for i := range prompts {
		prompts[i].Bare = req.Prompt.Bare
		prompts[i].LastTokens = req.Prompt.LastTokens
		prompts[i].Echoed = wire.Echo
	}
	req.Prompt = prompts[0]
	req.MorePrompts = prompts[1:]

	details, err := wire.askForDetails(req, top)
	form := &completionForm{tokenDetails: details}
	if err == nil && wire.Echo {
		err = form.askForEcho(req, prompts, caller)
	}
	if err != nil {
		return nil, nil, err
	}
	return req, newEncoder(form, details, caller, &wire.sharedFields, req), nil
}

// askForEcho makes each choice start with its prompt, and with that prompt's logprobs if it has any of its own.
func (f *completionForm) askForEcho(req *infer.Request, prompts []infer.Prompt, caller infer.Caller) error {
	if f.top != nil {
		if caller.Model.External {
			return infer.Invalid("echo", "together with logprobs is not supported with --engine sglang or vllm")
		}
		req.Params.PromptLogprobs = new(max(*f.top, *cmp.Or(f.promptTop, new(0))))
	}
	f.echoed = prompts
	// Only its tokens tell what is left of a prompt that was cut.
	f.needsPrompts = f.needsPrompts || req.Prompt.LastTokens > 0
	for _, prompt := range prompts {
		if prompt.Tokens != nil || prompt.LastTokens > 0 {
			var err error
			f.tokenizer, err = caller.Engine.Tokenizer("echo of token ids")
			return err
		}
	}
	return nil
}

// convertPrompts returns at least one prompt.
func convertPrompts(wire jsonin.Prompt) ([]infer.Prompt, error) {
	if wire.IDs != nil {
		return []infer.Prompt{{Field: "prompt", Tokens: wire.IDs}}, nil
	}
	values := []any{wire.Value}
	if batch, ok := wire.Value.([]any); ok && len(batch) > 0 {
		switch batch[0].(type) {
		case string, []any:
			values = batch
		}
	}
	if err := infer.AtMost("prompt", len(values), infer.MaxPrompts); err != nil {
		return nil, err
	}
	prompts := make([]infer.Prompt, len(values))
	for i, value := range values {
		var err error
		prompts[i].Field = "prompt"
		switch value := value.(type) {
		case string:
			prompts[i].Text = value
		case []any:
			prompts[i].Tokens, err = jsonin.TokenIDs("prompt", value)
		default:
			err = infer.Invalid("prompt", "must be a string or an array of token ids, or an array of either")
		}
		if err != nil {
			return nil, err
		}
	}
	return prompts, nil
}
