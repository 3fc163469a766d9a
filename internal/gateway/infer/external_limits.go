package infer

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
)

// This file puts the limits on a reply into the words of SGLang or of vLLM, or refuses them.

const (
	vllmName = "vllm"
	// engineSlack is how many tokens an engine's counts may be off by, for drafts and for the tags around reasoning.
	engineSlack = 64
)

// formatFields are those by which an engine is given a format.
var formatFields = []string{"response_format", "structured_outputs", "regex", "ebnf"}

// addLimits adds the fields for which the engines have different names.
func addLimits(fields map[string]any, req *Request, engine string) error {
	p := req.Params
	if p.PromptLogprobs != nil {
		return unsupportedExternally("prompt_logprobs")
	}
	if p.NoReply {
		delete(fields, "min_tokens")
	}
	if p.KeepStop && engine == vllmName {
		fields["include_stop_str_in_output"] = true
	} else if p.KeepStop {
		fields["no_stop_trim"] = true
	}
	if p.ThinkingBudget != nil && engine == vllmName {
		fields["thinking_token_budget"] = *p.ThinkingBudget
	} else if p.ThinkingBudget != nil {
		custom := map[string]any{}
		if raw := req.Extra["custom_params"]; raw != nil && json.Unmarshal(raw, &custom) != nil {
			return Invalid("custom_params", "must be an object")
		}
		custom["thinking_budget"] = *p.ThinkingBudget
		fields["custom_params"] = custom
	}
	if req.Format == nil || req.Tools.Required {
		return nil
	}
	return addFormat(fields, req.Format, engine)
}

func addFormat(fields map[string]any, format *Format, engine string) error {
	if fields["structured_outputs"] != nil {
		return Invalid("structured_outputs", "cannot be used together with %s", format.Field)
	}
	switch isVLLM := engine == vllmName; {
	case format.Syntax == JSONSchema:
		schema := map[string]any{"name": "reply", "schema": format.Schema}
		if format.Strict {
			schema["strict"] = true
		}
		fields["response_format"] = map[string]any{"type": "json_schema", "json_schema": schema}
	case isVLLM && format.Syntax == Regex:
		fields["structured_outputs"] = map[string]any{"regex": format.Source}
	case isVLLM && format.Syntax == OneOf:
		fields["structured_outputs"] = map[string]any{"choice": format.Choices}
	case isVLLM:
		fields["structured_outputs"] = map[string]any{"grammar": format.Source}
	case format.Syntax == Regex:
		fields["regex"] = format.Source
	case format.Syntax == OneOf:
		quoted := make([]string, len(format.Choices))
		for i, choice := range format.Choices {
			quoted[i] = regexp.QuoteMeta(choice)
		}
		fields["regex"] = "(" + strings.Join(quoted, "|") + ")"
	case format.Syntax == EBNF:
		fields["ebnf"] = format.Source
	default:
		return Invalid(format.Field, "must be EBNF with ::= in its rules, since sglang takes no Lark grammar")
	}
	return nil
}

// filledContext reports whether a reply of so many tokens, which ended for its length, ended at the end of the context.
func (g *externalRequest) filledContext(prompt, completion int) bool {
	belowLimit := completion < cmp.Or(g.work.MaxTokens, g.contextLength)
	return belowLimit && (g.work.MaxTokens > 0 || prompt+completion+engineSlack >= g.contextLength)
}
