package chat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
)

// This file writes tools, calls and results into ordinary messages, for templates that
// leave them out. Its own tags are control tokens, as a template's would be.

// The default listing of tools. docs/conversations.md shows it.
const (
	toolsIntro = "You can call these tools:"
	toolsUsage = "To call one, write the following, and wait for its result in " + resultOpen + " tags:\n" +
		parse.CallOpen + "\n" + `{"name": NAME, "arguments": OBJECT}` + "\n" + parse.CallClose
	resultOpen  = "<tool_response>"
	resultClose = "</tool_response>"
)

// spellTools ends the system prompt with a list of the tools.
func (t *Template) spellTools(messages []Message, tools []json.RawMessage) []Message {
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
	system := &messages[0]
	system.setMarked(Paragraphs(system.text(), strings.Join(lines, "\n"), t.guard.Mark(toolsUsage)))
	return messages
}

// spellCalls moves each message's calls to the end of its text.
func (t *Template) spellCalls(messages []Message) {
	for i := range messages {
		m := &messages[i]
		if len(m.ToolCalls) == 0 {
			continue
		}
		calls := make([]parse.WrittenCall, len(m.ToolCalls))
		for j, call := range m.ToolCalls {
			args, _ := arguments(call.Arguments) // the APIs have read them as JSON
			calls[j] = parse.WrittenCall{Name: render.ToJSON(text(call.Name)), Arguments: render.ToJSON(args)}
		}
		said := m.text()
		if said != "" {
			said += "\n"
		}
		m.setMarked(said + t.writeCalls(calls))
		m.ToolCalls = nil
		m.spelledCalls = true
	}
}

// writeCalls spells a reply's calls as the model is most likely to have.
func (t *Template) writeCalls(calls []parse.WrittenCall) string {
	if !t.traits.argumentsFirst {
		return t.traits.spelledCalls.Write(calls, t.guard.Mark)
	}
	objects := make([]string, len(calls))
	for i, call := range calls {
		objects[i] = `{"arguments": ` + call.Arguments + `, "name": ` + call.Name + "}"
	}
	return t.guard.Mark(parse.CallOpen) + "[" + strings.Join(objects, ", ") + "]"
}

// spellResults makes each tool result a user's message.
func (t *Template) spellResults(messages []Message) {
	before := t.guard.Mark(resultOpen + "\n")
	after := t.guard.Mark("\n" + resultClose)
	for i, m := range messages {
		if m.Role == "tool" {
			messages[i] = Message{Role: "user", joins: true}
			messages[i].setMarked(before + m.text() + after)
		}
	}
}

// Spell writes a tool as templates do, whatever its spacing, escapes and order of keys.
func Spell(tool json.RawMessage) string {
	v, _ := render.FromJSON(tool)
	return render.ToJSON(toolOrder{}.tool(v))
}
