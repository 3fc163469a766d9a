// Package openai converts between OpenAI's chat completions and completions
// wire forms and the requests and events of package infer. It does no I/O.
package openai

import (
	"cmp"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// sharedFields are those that both routes take. Integers are read as floats so
// that 1e3 and 5.0 are accepted, and fields of several types as any.
type sharedFields struct {
	jsonin.Extras
	Model          string   `json:"model"`
	MaxTokens      *float64 `json:"max_tokens"`
	MaxCompletion  *float64 `json:"max_completion_tokens"`
	Temperature    *float64 `json:"temperature"`
	TopP           *float64 `json:"top_p"`
	CacheSalt      string   `json:"cache_salt"`
	N              *float64 `json:"n"`
	BestOf         *float64 `json:"best_of"`
	ResponseFormat struct {
		Type       string `json:"type"`
		JSONSchema struct {
			Schema json.RawMessage `json:"schema"`
			Strict bool            `json:"strict"`
		} `json:"json_schema"`
	} `json:"response_format"`
	Stream        bool          `json:"stream"`
	StreamOptions streamOptions `json:"stream_options"`
}

type streamOptions struct {
	IncludeUsage    bool `json:"include_usage"`
	ContinuousUsage bool `json:"continuous_usage_stats"`
}

// request converts all but the prompt and logprobs, which differ by route.
func (f *sharedFields) request(caller infer.Caller) (*infer.Request, error) {
	format, errFormat := infer.NewFormat("response_format", f.ResponseFormat.Type, f.ResponseFormat.JSONSchema.Schema, f.ResponseFormat.JSONSchema.Strict)
	structuralTag := caller.Model.External && f.ResponseFormat.Type == "structural_tag"
	if structuralTag {
		errFormat = nil
	}
	n, errN := f.choices()
	maxTokens, errMax := jsonin.Integer("max_tokens", f.MaxTokens, 1)
	maxCompletion, errMaxCompletion := jsonin.Integer("max_completion_tokens", f.MaxCompletion, 1)
	if err := cmp.Or(errFormat, errN, errMax, errMaxCompletion); err != nil {
		return nil, err
	}
	req := &infer.Request{CacheSalt: f.CacheSalt, Format: format, StructuralTag: structuralTag, Choices: n, Params: infer.Params{
		Temperature: f.Temperature,
		TopP:        f.TopP,
		MaxTokens:   *cmp.Or(maxCompletion, maxTokens, new(0)),
	}}
	return req, nil
}

func (f *sharedFields) choices() (int, error) {
	number, err := jsonin.Integer("n", f.N, 1)
	n := *cmp.Or(number, new(1))
	switch {
	case n > infer.MaxChoices:
		return 0, infer.Invalid("n", "must be at most %d, got %v", infer.MaxChoices, *f.N)
	case err == nil && f.BestOf != nil && *f.BestOf != float64(n):
		return 0, infer.Invalid("best_of", "must be the same as n, got %v: choices are not ranked", *f.BestOf)
	}
	return n, err
}

func alternatives(param string, number *float64) (*int, error) {
	n, err := jsonin.Integer(param, number, 0)
	if n != nil && *n > infer.MaxTopLogprobs {
		return nil, infer.Invalid(param, "must be at most %d, got %v", infer.MaxTopLogprobs, *number)
	}
	return n, err
}
