package responses

import (
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// chooseTools applies tool_choice. It never changes the prompt, so a turn with another choice still hits the cache.
func (t *turn) chooseTools(tools *infer.Tools, offered map[string]tool) error {
	choice, isObject := t.ToolChoice.(map[string]any)
	if !isObject {
		return setMode(tools, t.ToolChoice)
	}
	if choice["type"] != "allowed_tools" {
		tools.Required = true
		tools.Only = t.named(choice, tools.All, offered)
		if len(tools.Only) == 0 {
			return infer.Invalid("tool_choice", "must be auto, none, required, or name a tool that the client runs, not one of type %.40q", choice["type"])
		}
		return nil
	}

	allowed, isList := choice["tools"].([]any)
	if !isList {
		return infer.Invalid("tool_choice.tools", "must be an array of the allowed tools")
	}
	if err := infer.AtMost("tool_choice.tools", len(allowed), infer.MaxTools); err != nil {
		return err
	}
	if err := setMode(tools, choice["mode"]); err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, entry := range allowed {
		fields, _ := entry.(map[string]any)
		for _, name := range t.named(fields, tools.All, offered) {
			if !listed[name] {
				listed[name] = true
				tools.Only = append(tools.Only, name)
			}
		}
	}
	if len(tools.Only) == 0 && tools.Required {
		return infer.Invalid("tool_choice", "asks for a call, but allows no tool that the client runs")
	}
	tools.Barred = tools.Barred || len(tools.Only) == 0
	return nil
}

func setMode(tools *infer.Tools, mode any) error {
	word, _ := mode.(string)
	switch {
	case mode == nil || word == "auto":
	case word == "required":
		tools.Required = true
	case word == "none":
		tools.Barred = true
	default:
		return infer.Invalid("tool_choice", "must be auto, none, required, or name a tool that the client runs")
	}
	return nil
}

// named returns the model's names for the tools that an entry of tool_choice stands for. A hosted tool has none.
func (t *turn) named(entry map[string]any, all []infer.Tool, offered map[string]tool) (names []string) {
	kind, _ := entry["type"].(string)
	name, _ := entry["name"].(string)
	namespace, _ := entry["namespace"].(string)
	if kind == "computer_use" {
		kind = "computer_use_preview"
	}
	isFunction := kind == "function" || kind == "custom"
	exact := modelName(t.caller, namespace, name)
	if _, ok := offered[exact]; ok && isFunction {
		return []string{exact}
	}
	for _, each := range all {
		candidate := offered[each.Name]
		switch {
		case isFunction && namespace == "" && candidate.name == name, // OpenAI's SDKs cannot give the namespace
			kind == "namespace" && candidate.namespace == name,
			!isFunction && candidate.kind == kind:
			names = append(names, each.Name)
		}
	}
	if isFunction && names == nil {
		return []string{exact} // which package infer refuses by its name
	}
	return names
}
