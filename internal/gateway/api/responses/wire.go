package responses

import (
	"cmp"
	"encoding/json"
	"strings"
)

// wire returns an item as a response has it, with the fields that its type requires.
func (it *item) wire() object {
	o := object{"type": it.kind(), "id": it.ID}
	for name, text := range map[string]string{
		"status": it.Status, "role": it.Role, "encrypted_content": it.Encrypted,
		"call_id": it.CallID, "namespace": it.Namespace, "name": it.Name, "execution": it.Execution,
	} {
		if text != "" {
			o[name] = text
		}
	}
	for name, value := range map[string]json.RawMessage{
		"arguments": it.Arguments, "action": it.Action, "actions": it.Actions, "operation": it.Operation,
		"reasoning": it.Reasoning, "text": it.Text,
	} {
		if value != nil {
			o[name] = value
		}
	}
	switch kind := it.kind(); kind {
	case "message", "agent_message":
		textType := "input_text"
		if it.Role == "assistant" {
			textType = "output_text"
		}
		o["content"] = wireParts(it.Content, textType)
	case "reasoning":
		o["content"] = wireParts(it.Content, "reasoning_text")
		o["summary"] = wireParts(it.Summary, "summary_text")
	case "custom_tool_call":
		o["input"] = it.Input
	case "shell_call":
		o["environment"] = object{"type": "local"}
	case "computer_call":
		o["pending_safety_checks"] = []any{}
	case "additional_tools", "tool_search_output":
		o["tools"] = it.Tools
	default:
		if strings.HasSuffix(kind, "_output") {
			o["output"] = it.wireOutput()
		}
	}
	return o
}

// listed is wire for an item that a client may have sent without an id or a status. It takes a unique text for the id.
func (it *item) listed(unique string) object {
	o := it.wire()
	o["id"] = it.listedID(unique)
	if it.Type != "compaction" {
		o["status"] = cmp.Or(it.Status, "completed")
	}
	return o
}

func (it *item) listedID(unique string) string {
	switch {
	case it.ID != "":
		return it.ID
	case it.kind() == "message":
		return "msg_" + unique
	}
	return "item_" + unique
}

func (it *item) wireOutput() any {
	if it.Output.Parts == nil {
		return *cmp.Or(it.Output.Text, new(""))
	}
	parts := wireParts(it.Output, "input_text")
	if it.Type == "computer_call_output" && len(parts) == 1 {
		return parts[0]
	}
	return parts
}

// wireParts returns a list, in which a string becomes a part of textType.
func wireParts(c content, textType string) []object {
	parts := []object{}
	for _, p := range c.List(func(text string) part { return part{Type: textType, Text: text} }) {
		parts = append(parts, p.wire())
	}
	return parts
}

func (p *part) wire() object {
	if p.Outcome != nil {
		return object{"stdout": p.Stdout, "stderr": p.Stderr, "outcome": p.Outcome}
	}
	o := object{"type": p.Type}
	switch p.Type {
	case "output_text":
		o["text"] = p.Text
		o["annotations"] = []any{}
		o["logprobs"] = []any{}
	case "refusal":
		o["refusal"] = p.Refusal
	case "encrypted_content":
		o["encrypted_content"] = p.Sealed
	case "input_image":
		o["image_url"] = p.ImageURL
		o["detail"] = cmp.Or(p.Detail, "auto")
	case "computer_screenshot":
		o["image_url"] = p.ImageURL
	case "input_file":
		o["filename"] = p.Filename
	default:
		o["text"] = p.Text
	}
	if p.Breakpoint != nil {
		o["prompt_cache_breakpoint"] = p.Breakpoint
	}
	return o
}
