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
	cacheFields
	detailFields
	Model          string         `json:"model"`
	MaxTokens      *float64       `json:"max_tokens"`
	MaxCompletion  *float64       `json:"max_completion_tokens"`
	Temperature    *float64       `json:"temperature"`
	TopP           *float64       `json:"top_p"`
	CacheSalt      string         `json:"cache_salt"`
	N              *float64       `json:"n"`
	BestOf         *float64       `json:"best_of"`
	ResponseFormat responseFormat `json:"response_format"`
	Stream         bool           `json:"stream"`
	StreamOptions  streamOptions  `json:"stream_options"`
}

type responseFormat struct {
	Type       string `json:"type"`
	JSONSchema struct {
		Schema json.RawMessage `json:"schema"`
		Strict bool            `json:"strict"`
	} `json:"json_schema"`
	// Schema is where clients of llama.cpp and SGLang put it, under either type.
	Schema json.RawMessage `json:"schema"`
}

type streamOptions struct {
	IncludeUsage    bool `json:"include_usage"`
	ContinuousUsage bool `json:"continuous_usage_stats"`
}

// request converts all but the prompt, the extras and the logprobs, which differ by route.
// fewestTokens is the lowest max_tokens that the route takes.
func (f *sharedFields) request(caller infer.Caller, fewestTokens int) (*infer.Request, error) {
	format, errFormat := f.ResponseFormat.convert()
	structuralTag := caller.Model.External && f.ResponseFormat.Type == "structural_tag"
	if structuralTag {
		errFormat = nil
	}
	n, errN := f.choices()
	maxTokens, errMax := jsonin.Integer("max_tokens", f.MaxTokens, fewestTokens)
	maxCompletion, errMaxCompletion := jsonin.Integer("max_completion_tokens", f.MaxCompletion, fewestTokens)
	if err := cmp.Or(errFormat, errN, errMax, errMaxCompletion); err != nil {
		return nil, err
	}
	params := infer.Params{Temperature: f.Temperature, TopP: f.TopP}
	if limit := cmp.Or(maxCompletion, maxTokens); limit != nil {
		params.MaxTokens = *limit
		params.NoReply = *limit == 0
	}
	return &infer.Request{CacheSalt: f.CacheSalt, Format: format, StructuralTag: structuralTag, Choices: n, Params: params}, nil
}

func (f responseFormat) convert() (*infer.Format, error) {
	const param = "response_format"
	isJSON := f.Type == "json_object" || f.Type == "json_schema"
	if isJSON && !jsonin.Absent(f.Schema) && jsonin.Absent(f.JSONSchema.Schema) {
		return infer.NewFormat(param, "json_schema", f.Schema, true) // this form has no way to ask for less
	}
	if isJSON && !jsonin.Absent(f.JSONSchema.Schema) {
		f.Type = "json_schema"
	}
	return infer.NewFormat(param, f.Type, f.JSONSchema.Schema, f.JSONSchema.Strict)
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
