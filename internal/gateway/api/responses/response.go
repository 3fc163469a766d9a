package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

type object = map[string]any

// response is the response object. Open Responses requires nearly all of its fields, even if they are null.
type response struct {
	ID          string   `json:"id"`
	Object      string   `json:"object"`
	CreatedAt   int64    `json:"created_at"`
	CompletedAt *int64   `json:"completed_at"`
	Model       string   `json:"model"`
	Status      string   `json:"status"`
	Output      []object `json:"output"`
	Usage       object   `json:"usage"`
	Error       object   `json:"error"`
	Incomplete  object   `json:"incomplete_details"`

	// The rest repeats the request, with its defaults filled in.
	Instructions *string `json:"instructions"`
	Previous     *string `json:"previous_response_id"`
	Truncation   string  `json:"truncation"`

	Tools        []any `json:"tools"`
	ToolChoice   any   `json:"tool_choice"`
	Parallel     bool  `json:"parallel_tool_calls"`
	MaxToolCalls *int  `json:"max_tool_calls"`

	Text             object  `json:"text"`
	Reasoning        object  `json:"reasoning"`
	MaxTokens        *int    `json:"max_output_tokens"`
	Temperature      float64 `json:"temperature"`
	TopP             float64 `json:"top_p"`
	PresencePenalty  float64 `json:"presence_penalty"`
	FrequencyPenalty float64 `json:"frequency_penalty"`
	TopLogprobs      int     `json:"top_logprobs"`

	Store            bool                       `json:"store"`
	Background       bool                       `json:"background"`
	ServiceTier      string                     `json:"service_tier"`
	Metadata         map[string]json.RawMessage `json:"metadata"`
	SafetyIdentifier *string                    `json:"safety_identifier"`
	User             *string                    `json:"user,omitempty"`
	CacheKey         *string                    `json:"prompt_cache_key"`
	Retention        string                     `json:"prompt_cache_retention,omitempty"`
	CacheOptions     *cacheOptions              `json:"prompt_cache_options,omitempty"`

	Terrace *infer.Report `json:"terrace,omitempty"`
}

// newResponse returns the fields that are known before the reply.
func (t *turn) newResponse(id string, req *infer.Request, c *conversation) response {
	params, defaults := req.Params, t.caller.Model.Defaults
	r := response{
		ID:        id,
		Object:    "response",
		CreatedAt: time.Now().Unix(),
		Model:     t.caller.Model.Name,

		Instructions: t.Instructions,
		Previous:     t.Previous,
		Truncation:   cmp.Or(t.Truncation, "disabled"),

		Tools:      t.declared.wire,
		ToolChoice: wireChoice(t.ToolChoice),
		Parallel:   *cmp.Or(t.Parallel, new(true)),

		Text: object{"format": wireFormat(c.format), "verbosity": cmp.Or(t.Text.Verbosity, "medium")},
		Reasoning: object{
			"effort":  ifAmong(c.effort, "none", "low", "medium", "high", "xhigh"),
			"summary": ifAmong(t.Reasoning.summary(), "auto", "concise", "detailed"),
		},
		Temperature:      *cmp.Or(params.Temperature, defaults.Temperature, new(1.0)),
		TopP:             *cmp.Or(params.TopP, defaults.TopP, new(1.0)),
		PresencePenalty:  *cmp.Or(params.PresencePenalty, new(0.0)),
		FrequencyPenalty: *cmp.Or(params.FrequencyPenalty, new(0.0)),
		TopLogprobs:      *cmp.Or(params.TopLogprobs, new(0)),

		Store:            t.stores(),
		ServiceTier:      "default",
		Metadata:         t.Metadata,
		SafetyIdentifier: t.SafetyIdentifier,
		User:             t.User,
		CacheKey:         t.CacheKey,
		Retention:        t.Retention,
	}
	if params.MaxTokens > 0 {
		r.MaxTokens = new(params.MaxTokens)
	}
	if t.CacheOptions != nil {
		r.CacheOptions = new(t.CacheOptions.withDefaults())
	}
	if r.Metadata == nil {
		r.Metadata = map[string]json.RawMessage{}
	}
	return r
}

// ifAmong returns nil in place of a value that Open Responses does not list.
func ifAmong(value any, listed ...string) any {
	if word, _ := value.(string); slices.Contains(listed, word) {
		return word
	}
	return nil
}

func wireChoice(choice any) any {
	fields, _ := choice.(map[string]any)
	switch {
	case choice == nil:
		return "auto"
	case fields["type"] == "allowed_tools" && fields["mode"] == nil:
		return object{"type": "allowed_tools", "mode": "auto", "tools": fields["tools"]}
	}
	return choice
}

func wireFormat(format textFormat) object {
	if format.Type != "json_schema" {
		return object{"type": cmp.Or(format.Type, "text")}
	}
	// Open Responses allows only null for the schema here.
	return object{"type": format.Type, "name": format.Name, "description": format.Description, "schema": nil, "strict": format.Strict}
}

func wireUsage(u infer.Usage) object {
	return object{
		"input_tokens":  u.Prompt,
		"output_tokens": u.Completion,
		"total_tokens":  u.Prompt + u.Completion,
		"input_tokens_details": object{
			"cached_tokens": u.Cached,
			// Clients subtract both these counts from the input, so a token is in at most one.
			"cache_write_tokens": max(u.Retained-u.Cached, 0),
			"retained_tokens":    u.Retained,
		},
		"output_tokens_details": object{"reasoning_tokens": u.Reasoning},
	}
}
