package openai

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type message struct {
	Role             string     `json:"role"`
	Content          any        `json:"content"`
	ReasoningContent string     `json:"reasoning_content"`
	Reasoning        any        `json:"reasoning"`
	Name             string     `json:"name"`
	ToolCallID       string     `json:"tool_call_id"`
	ToolCalls        []toolCall `json:"tool_calls"`
}

type toolCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func convertMessages(wire []message, caller infer.Caller) ([]chat.Message, error) {
	if len(wire) == 0 {
		return nil, infer.Invalid("messages", "must be an array of at least one message")
	}
	messages := make([]chat.Message, len(wire))
	for i, m := range wire {
		var err error
		messages[i], err = m.convert(fmt.Sprintf("messages[%d]", i), caller)
		if err != nil {
			return nil, err
		}
	}
	return messages, nil
}

func (m message) convert(path string, caller infer.Caller) (chat.Message, error) {
	out := chat.Message{Role: m.Role, Reasoning: m.ReasoningContent, Name: m.Name, ToolCallID: m.ToolCallID}
	if text, ok := m.Reasoning.(string); ok && out.Reasoning == "" {
		out.Reasoning = text
	}
	switch m.Role {
	case "system", "user", "assistant", "tool":
	case "developer":
		out.Role = "system"
	default:
		return out, infer.Invalid(path+".role", "must be system, developer, user, assistant or tool, got %.40q", m.Role)
	}
	var err error
	out.Content, err = contentText(path+".content", m.Content, caller)
	if err != nil {
		return out, err
	}
	for i, call := range m.ToolCalls {
		path := fmt.Sprintf("%s.tool_calls[%d].function", path, i)
		if call.Function.Name == "" {
			return out, infer.Invalid(path+".name", "is required")
		}
		if err := jsonin.CheckArguments(path+".arguments", call.Function.Arguments); err != nil {
			return out, err
		}
		out.ToolCalls = append(out.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments})
	}
	return out, nil
}

// mediaText returns what stands for a part that is not text. Text parts have nothing
// between them here, so it brings the breaks that make it a paragraph.
func mediaText(kind string, part map[string]any, caller infer.Caller) string {
	if kind != "image_url" {
		return "\n\n" + infer.Omitted(kind) + "\n\n"
	}
	image, _ := part[kind].(map[string]any)
	url, _ := image["url"].(string)
	return "\n\n" + caller.ImageText(url, image) + "\n\n"
}

// contentText joins text parts with nothing between them, as the templates
// that take parts do.
func contentText(path string, content any, caller infer.Caller) (string, error) {
	switch content := content.(type) {
	case nil:
		return "", nil
	case string:
		return content, nil
	case []any:
		var text strings.Builder
		for i, item := range content {
			part, _ := item.(map[string]any)
			kind, _ := part["type"].(string)
			if kind != "" && kind != "text" && kind != "refusal" {
				text.WriteString(mediaText(kind, part, caller))
				continue
			}
			piece, ok := part[kind].(string)
			if !ok {
				return "", infer.Invalid(fmt.Sprintf("%s[%d]", path, i), `must be an object like {"type": "text", "text": "..."}`)
			}
			text.WriteString(piece)
		}
		return text.String(), nil
	}
	return "", infer.Invalid(path, "must be a string, an array of text parts or null")
}
