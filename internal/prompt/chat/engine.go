package chat

import (
	"encoding/json"
	"maps"
)

// engineMessage is a message of OpenAI's chat API. Engines differ in their name for reasoning.
type engineMessage struct {
	Role             string       `json:"role"`
	Content          string       `json:"content"`
	Reasoning        string       `json:"reasoning,omitempty"`
	ReasoningContent string       `json:"reasoning_content,omitempty"`
	Name             string       `json:"name,omitempty"`
	ToolCallID       string       `json:"tool_call_id,omitempty"`
	ToolCalls        []engineCall `json:"tool_calls,omitempty"`
}

type engineCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// ForEngine returns the fields of a chat request for an engine that has the template. As in
// Template.Prompt, the conversation is arranged so that each turn extends the last.
func (r Request) ForEngine(replyStart string) map[string]any {
	kwargs := map[string]json.RawMessage{}
	if string(r.Kwargs[preserveThinking]) != "false" {
		maps.Copy(kwargs, preserving)
		kwargs["drop_thinking"] = []byte("false") // for DeepSeek's encoders
	}
	if thinking := r.Kwargs[EnableThinking]; thinking != nil {
		kwargs["thinking"] = thinking // which is DeepSeek's name for it
	}
	maps.Copy(kwargs, r.Kwargs)
	capable := Template{traits: traits{toolsVariable: "tools", results: true, parallelCalls: true, system: true}}
	var messages []engineMessage
	for _, m := range capable.arrange(r) {
		out := engineMessage{m.Role, m.Content, m.Reasoning, m.Reasoning, m.Name, m.ToolCallID, nil}
		for _, call := range m.ToolCalls {
			c := engineCall{ID: call.ID, Type: "function"}
			c.Function.Name = call.Name
			c.Function.Arguments = objectText(call.Arguments)
			out.ToolCalls = append(out.ToolCalls, c)
		}
		messages = append(messages, out)
	}
	fields := map[string]any{"chat_template_kwargs": kwargs}
	if opens := kwargs[addGenerationPrompt]; opens != nil { // an engine overrides the variable with its field
		fields[addGenerationPrompt] = opens
		delete(kwargs, addGenerationPrompt)
	}
	if replyStart != "" {
		messages = append(messages, engineMessage{Role: "assistant", Content: replyStart})
		fields["continue_final_message"] = true
	}
	fields["messages"] = messages
	if len(r.Tools) > 0 {
		fields["tools"] = r.Tools
	}
	return fields
}

// objectText returns a call's arguments as the text of an object. Engines refuse any other,
// which would end a conversation at one call that was cut short.
func objectText(arguments json.RawMessage) string {
	text := string(arguments)
	_ = json.Unmarshal(arguments, &text) // unless it is a string, it stays as it is
	if json.Unmarshal([]byte(text), new(map[string]json.RawMessage)) == nil && text != "null" {
		return text
	}
	if text == "" || text == "null" {
		return "{}"
	}
	wrapped, _ := json.Marshal(map[string]string{"arguments": text})
	return string(wrapped)
}
