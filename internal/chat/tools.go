package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/chat/parse"
	"github.com/terrace-kv/terrace/internal/chat/render"
)

// The default form of tools, for templates that have none. docs/tools.md shows it.
const (
	toolsIntro = "You can call these tools:"
	toolsUsage = "To call one, write the following, and wait for its result in <tool_response> tags:\n" +
		parse.CallOpen + "\n" + `{"name": NAME, "arguments": OBJECT}` + "\n" + parse.CallClose
)

// spellTools turns tools, calls and results into the text of ordinary messages.
func spellTools(messages []Message, tools []json.RawMessage) []Message {
	for i := range messages {
		m := &messages[i]
		if m.Role == "tool" {
			*m = Message{Role: "user", Content: "<tool_response>\n" + m.Content + "\n</tool_response>", joins: true}
		}
		if len(m.ToolCalls) == 0 {
			continue
		}
		lines := slices.DeleteFunc([]string{m.Content}, func(text string) bool { return text == "" })
		for _, call := range m.ToolCalls {
			args, _ := arguments(call.Arguments) // the APIs have read them as JSON
			lines = append(lines, parse.CallOpen, `{"name": `+render.ToJSON(text(call.Name))+`, "arguments": `+render.ToJSON(args)+"}", parse.CallClose)
		}
		m.Content, m.ToolCalls = strings.Join(lines, "\n"), nil
	}
	if len(tools) == 0 {
		return messages
	}
	lines := []string{toolsIntro}
	for _, tool := range tools {
		lines = append(lines, Spell(tool))
	}
	if len(messages) == 0 || messages[0].Role != "system" {
		messages = slices.Insert(messages, 0, Message{Role: "system"})
	}
	messages[0].Content = Paragraphs(messages[0].Content, strings.Join(lines, "\n"), toolsUsage)
	return messages
}

// Spell writes valid JSON as templates do, whatever its spacing and escapes.
func Spell(value json.RawMessage) string {
	v, _ := render.FromJSON(value)
	return render.ToJSON(v)
}
