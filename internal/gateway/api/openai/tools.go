package openai

import (
	"encoding/json"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// A custom tool takes free text, which the model writes as this one argument.
const customSchema = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`

// toolFields offer tools, and say which may be called.
type toolFields struct {
	Tools      []json.RawMessage `json:"tools"`
	ToolChoice any               `json:"tool_choice"`
	Parallel   *bool             `json:"parallel_tool_calls"`
	// Functions and FunctionCall are the older forms of Tools and ToolChoice.
	Functions    []json.RawMessage `json:"functions"`
	FunctionCall any               `json:"function_call"`
}

type wireTool struct {
	Function struct {
		Name       string
		Parameters json.RawMessage
		Strict     bool
	}
	Custom       *customTool
	CacheControl any `json:"cache_control"`
}

type customTool struct {
	Name, Description string
	Format            struct {
		Type    string
		Grammar struct{ Syntax, Definition string }
	}
}

// offered is what the tools tell the rest of the request's parsing.
type offered struct {
	// custom has the names of the tools that take free text.
	custom map[string]bool
	marks  []cacheMark
}

// offerTools lists the tools in the request's prompt, and applies the choice among them.
func (f *toolFields) offerTools(req *infer.Request) (out offered, err error) {
	param, listed, choice := "tools", f.Tools, f.ToolChoice
	req.Tools.Single = f.Parallel != nil && !*f.Parallel
	if len(f.Functions) > 0 {
		if len(f.Tools) > 0 {
			return out, infer.Invalid("functions", "cannot be used together with tools")
		}
		param = "functions"
		for _, function := range f.Functions {
			listed = append(listed, fmt.Appendf(nil, `{"type":"function","function":%s}`, function))
		}
		req.Tools.Single = true // a reply has room for one function_call
	}
	if choice == nil {
		choice = f.FunctionCall
		if named, ok := choice.(map[string]any); ok {
			choice = map[string]any{"function": named}
		}
	}
	if err := infer.AtMost(param, len(listed), infer.MaxTools); err != nil {
		return out, err
	}

	out.custom = map[string]bool{}
	for i, raw := range listed {
		var wire wireTool
		err := json.Unmarshal(raw, &wire)
		tool := infer.Tool{Name: wire.Function.Name, Schema: wire.Function.Parameters, Strict: wire.Function.Strict}
		if err == nil && wire.Custom != nil {
			tool, err = wire.Custom.asFunction(fmt.Sprintf("tools[%d].custom.format", i))
			if err != nil {
				return out, err
			}
			out.custom[tool.Name] = true
			raw = tool.JSON()
		}
		if err != nil || tool.Name == "" {
			return out, infer.Invalid(fmt.Sprintf("%s[%d]", param, i), `must be an object whose "function" or "custom" has a "name", and a boolean for any "strict"`)
		}
		if wire.CacheControl != nil {
			out.marks = append(out.marks, cacheMark{control: wire.CacheControl})
			raw = withoutCacheControl(raw)
		}
		req.Tools.All = append(req.Tools.All, tool)
		req.Prompt.Chat.Tools = append(req.Prompt.Chat.Tools, raw)
	}
	return out, chooseTools(&req.Tools, choice)
}

// withoutCacheControl keeps the hint out of the prompt, which must not change when a client moves it.
func withoutCacheControl(tool json.RawMessage) json.RawMessage {
	var members struct{ Function json.RawMessage }
	_ = json.Unmarshal(tool, &members) // it has been parsed before
	return fmt.Appendf(nil, `{"type":"function","function":%s}`, members.Function)
}

func (t *customTool) asFunction(formatPath string) (infer.Tool, error) {
	tool := infer.Tool{Name: t.Name, Description: t.Description, Schema: []byte(customSchema)}
	if t.Format.Type == "" || t.Format.Type == "text" {
		return tool, nil
	}
	grammar := t.Format.Grammar
	syntax, known := map[string]infer.Syntax{"lark": infer.Lark, "regex": infer.Regex}[grammar.Syntax]
	if t.Format.Type != "grammar" || !known || grammar.Definition == "" {
		return tool, infer.Invalid(formatPath, "must be text, or a grammar with a definition whose syntax is lark or regex")
	}
	tool.Description = chat.Paragraphs(t.Description, "The input follows this "+grammar.Syntax+" grammar:\n"+grammar.Definition)
	tool.Input = &infer.Format{Field: formatPath, Syntax: syntax, Source: grammar.Definition}
	return tool, nil
}

// customArguments returns the arguments by which the model knows a custom tool's input.
func customArguments(input string) json.RawMessage {
	quoted, _ := jsontext.AppendQuote(nil, input) // which mends what it complains of
	return fmt.Appendf(nil, `{"input":%s}`, quoted)
}

// customInput undoes customArguments, also for a call that was cut short. Arguments of any other shape are the input themselves.
func customInput(arguments string) string {
	for _, end := range []string{"", "}", `"}`} {
		var call struct{ Input *string }
		if json.Unmarshal([]byte(arguments+end), &call) == nil && call.Input != nil {
			return *call.Input
		}
	}
	return arguments
}

// chooseTools applies tool_choice. No choice takes a tool out of the prompt, so the prefix stays cached.
func chooseTools(tools *infer.Tools, toolChoice any) error {
	choice, _ := toolChoice.(map[string]any)
	allowed, _ := choice["allowed_tools"].(map[string]any)
	var named []any
	switch word, _ := toolChoice.(string); {
	case toolChoice == nil || word == "auto":
	case word == "none":
		tools.Barred = len(tools.All) > 0
	case word == "required":
		tools.Required = true
	case allowed["mode"] == "auto" || allowed["mode"] == "required":
		named, _ = allowed["tools"].([]any)
		tools.Required = allowed["mode"] == "required"
		if len(named) == 0 && tools.Required {
			return infer.Invalid("tool_choice", "asks for a call, but allows no tools")
		}
		tools.Barred = len(named) == 0 && len(tools.All) > 0
	case choice["function"] != nil || choice["custom"] != nil:
		named = []any{choice}
		tools.Required = true
	default:
		return infer.Invalid("tool_choice", `must be "auto", "none", "required", allowed_tools, or {"type": "function", "function": {"name": "..."}}`)
	}
	for _, item := range named {
		fields, _ := item.(map[string]any)
		tool, isFunction := fields["function"].(map[string]any)
		if !isFunction {
			tool, _ = fields["custom"].(map[string]any)
		}
		name, _ := tool["name"].(string)
		tools.Only = append(tools.Only, name)
	}
	return nil
}
