package jsonin

import (
	"cmp"
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// thinkingExtras are the ways in which clients of OpenAI-compatible servers switch and limit reasoning.
type thinkingExtras struct {
	Effort         any   `json:"reasoning_effort"`
	EnableThinking *bool `json:"enable_thinking"`
	// Reasoning is OpenRouter's and SGLang's, or a boolean.
	Reasoning reasoningSwitch `json:"reasoning"`
	// Thinking is Anthropic's, which DeepSeek, Kimi and GLM also take, or a boolean.
	Thinking reasoningSwitch `json:"thinking"`

	// These are the budgets of vLLM, Qwen's API and SGLang. Each is -1 for no limit.
	TokenBudget  *float64 `json:"thinking_token_budget"`
	Budget       *float64 `json:"thinking_budget"`
	CustomParams struct {
		Budget *float64 `json:"thinking_budget"`
	} `json:"custom_params"`
}

type reasoningSwitch struct {
	Enabled   *bool    `json:"enabled"`
	Type      string   `json:"type"`
	Effort    any      `json:"effort"`
	MaxTokens *float64 `json:"max_tokens"`
	Budget    *float64 `json:"budget_tokens"`
	Exclude   bool     `json:"exclude"`
}

// UnmarshalJSON also takes a boolean.
func (s *reasoningSwitch) UnmarshalJSON(data []byte) error {
	if data[0] == 't' || data[0] == 'f' {
		return json.Unmarshal(data, &s.Enabled)
	}
	type plain reasoningSwitch
	return json.Unmarshal(data, (*plain)(s))
}

// on returns nil if the switch says neither.
func (s reasoningSwitch) on() *bool {
	switch {
	case s.Enabled != nil:
		return s.Enabled
	case s.Type != "":
		return new(s.Type != "disabled")
	case s.MaxTokens != nil:
		return new(*s.MaxTokens != 0)
	}
	return nil
}

func (e *thinkingExtras) applyThinking(req *infer.Request) error {
	for _, budget := range []struct {
		param string
		value *float64
	}{
		{"thinking_token_budget", e.TokenBudget},
		{"thinking_budget", e.Budget},
		{"custom_params.thinking_budget", e.CustomParams.Budget},
		{"thinking.budget_tokens", e.Thinking.Budget},
		{"reasoning.max_tokens", e.Reasoning.MaxTokens},
	} {
		tokens, err := Integer(budget.param, budget.value, -1)
		if err != nil {
			return err
		}
		if tokens != nil && *tokens >= 0 {
			req.Params.ThinkingBudget = cmp.Or(req.Params.ThinkingBudget, tokens)
		}
	}

	conversation := req.Prompt.Chat
	if conversation == nil { // raw text has no template to switch
		return nil
	}
	on := cmp.Or(e.EnableThinking, e.Thinking.on(), e.Reasoning.on())
	effort := e.Effort
	if effort == nil {
		effort = e.Reasoning.Effort
	}
	switch effort.(type) {
	case nil:
	case string, float64:
		if effort != "" {
			on = cmp.Or(on, new(effort != "none"))
		}
	default:
		return infer.Invalid("reasoning_effort", "must be a string or a number")
	}
	if conversation.Effort == "" {
		conversation.SetEffort(effort)
	}
	if on != nil {
		conversation.Default(chat.EnableThinking, *on)
	}
	return nil
}
