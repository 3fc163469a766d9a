package openai

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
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
	req, errShared := wire.request(caller)
	prompt, errPrompt := convertPrompt(wire.Prompt)
	top, errTop := alternatives("logprobs", wire.Logprobs)
	if err := cmp.Or(errShared, errPrompt, errTop); err != nil {
		return nil, nil, err
	}
	if wire.Suffix != "" {
		return nil, nil, infer.Invalid("suffix", "is not supported")
	}
	if wire.Echo && top != nil {
		return nil, nil, infer.Invalid("echo", "is not supported together with logprobs")
	}
	prompt.Echoed = wire.Echo
	req.Prompt = prompt
	req.Params.TopLogprobs = top
	req.Params.FallbackMaxTokens = defaultCompletionTokens
	if err := wire.Apply(req, body, caller); err != nil {
		return nil, nil, err
	}

	form := completionForm{echo: func() string { return "" }}
	switch {
	case !wire.Echo:
	case prompt.Tokens == nil:
		form.echo = func() string { return prompt.Text }
	default:
		tokenizer, err := caller.Engine.Tokenizer("echo of token ids")
		if err != nil {
			return nil, nil, err
		}
		// Token ids are decoded only once the request has passed its checks.
		form.echo = func() string { return tokenizer.Decode(prompt.Tokens) }
	}
	return req, newEncoder(form, caller, &wire.sharedFields, req), nil
}

func convertPrompt(wire jsonin.Prompt) (infer.Prompt, error) {
	prompt := infer.Prompt{Field: "prompt", Tokens: wire.IDs}
	if wire.IDs != nil {
		return prompt, nil
	}
	value := wire.Value
	if batch, ok := value.([]any); ok && len(batch) > 0 {
		switch batch[0].(type) {
		case string, []any:
			if len(batch) > 1 {
				return prompt, infer.Invalid("prompt", "holds %d prompts, but only one per request is supported", len(batch))
			}
			value = batch[0]
		}
	}
	var err error
	switch value := value.(type) {
	case string:
		prompt.Text = value
	case []any:
		prompt.Tokens, err = jsonin.TokenIDs("prompt", value)
	default:
		err = infer.Invalid("prompt", "must be a string or an array of token ids")
	}
	return prompt, err
}

// completionForm shapes the choices of text completions.
type completionForm struct {
	echo func() string
}

type completionChoice struct {
	Index        int                 `json:"index"`
	Text         string              `json:"text"`
	Logprobs     *completionLogprobs `json:"logprobs"`
	FinishReason *string             `json:"finish_reason"`
}

type completionLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []float32            `json:"token_logprobs"`
	TopLogprobs   []map[string]float32 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"`
}

func (completionForm) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (f completionForm) whole(index int, blocks infer.Blocks, logprobs []*infer.Logprobs, finish *string) any {
	return completionChoice{
		Index:        index,
		Text:         f.echo() + textOf(blocks, parse.Text),
		Logprobs:     newCompletionLogprobs(logprobs),
		FinishReason: finish,
	}
}

func (f completionForm) opening(index int) any {
	if text := f.echo(); text != "" {
		return completionChoice{Index: index, Text: text}
	}
	return nil
}

func (completionForm) delta(index int, part parse.Part, logprobs []*infer.Logprobs) any {
	return completionChoice{Index: index, Text: part.Text, Logprobs: newCompletionLogprobs(logprobs)}
}

func (completionForm) closing(index int, finish *string) any {
	return completionChoice{Index: index, FinishReason: finish}
}

func newCompletionLogprobs(tokens []*infer.Logprobs) *completionLogprobs {
	if tokens == nil {
		return nil
	}
	name := func(c infer.Candidate) string {
		if utf8.Valid(c.Bytes) {
			return string(c.Bytes)
		}
		return "bytes:" + tokenText(c.Bytes)
	}
	out := &completionLogprobs{}
	for _, token := range tokens {
		// Where tokens spell the same text, the chosen one wins, then the likeliest.
		top := make(map[string]float32, len(token.Top)+1)
		for _, alt := range slices.Backward(token.Top) {
			top[name(alt)] = alt.Logprob
		}
		top[name(token.Candidate)] = token.Logprob
		out.Tokens = append(out.Tokens, name(token.Candidate))
		out.TokenLogprobs = append(out.TokenLogprobs, token.Logprob)
		out.TopLogprobs = append(out.TopLogprobs, top)
		out.TextOffset = append(out.TextOffset, token.Offset)
	}
	return out
}
