package chat

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/terrace-kv/terrace/internal/chat/parse"
	"github.com/terrace-kv/terrace/internal/tokenizer"
)

// traits is what a template does with conversations, found by trying some.
type traits struct {
	system, alternates bool
	// textArguments says that it takes arguments that are not an object, as a model may write.
	textArguments bool
	// tools says that it renders tools, calls and results, in a form that is parsed.
	tools, parallelCalls            bool
	keepsReasoning, choosesThinking bool
}

// afterLastQuestion is the test by which templates drop the reasoning of earlier turns.
var afterLastQuestion = regexp.MustCompile(`loop\.index0\s*>\s*\w+\.\w+`)

// offerPreserving gives the preserveThinking variable to a template that lacks it.
func offerPreserving(source string) string {
	if !strings.Contains(source, parse.ThinkClose) {
		return source
	}
	return afterLastQuestion.ReplaceAllString(source, "("+preserveThinking+" is true or $0)")
}

// callForms finds how a template has written the call in probe's conversation.
var callForms = map[parse.Form]*regexp.Regexp{
	parse.Parameters: regexp.MustCompile(`<function=ProbeCall`),
	parse.Hermes:     regexp.MustCompile(`<tool_call>\s*\{[^<]*"ProbeCall"`),
	parse.Llama:      regexp.MustCompile(`\{"name": "ProbeCall", "parameters"`),
}

func (t *Template) probe(source string, o Options) {
	try := func(r Request) string {
		text, _ := t.render(r)
		return tokenizer.Unmark(text)
	}
	question := Message{Role: "user", Content: "q"}
	t.traits.system = strings.Contains(try(Request{Messages: []Message{{Role: "system", Content: "ProbeSystem"}, question}}), "ProbeSystem")
	t.traits.alternates = try(Request{Messages: []Message{question, question}}) == ""

	t.Thinks = strings.Contains(source, parse.ThinkOpen) || strings.Contains(source, parse.ThinkClose)
	t.traits.choosesThinking = t.Thinks && strings.Contains(source, EnableThinking)
	if o.Thinks != nil {
		t.Thinks, t.traits.choosesThinking = *o.Thinks, *o.Thinks
	}
	t.traits.keepsReasoning = strings.Contains(try(Request{
		Messages: []Message{question, {Role: "assistant", Content: "a", Reasoning: "ProbeThought"}, question},
		Kwargs:   preserving,
	}), "ProbeThought")

	call := ToolCall{ID: "call_1", Name: "ProbeCall", Arguments: []byte(`{"a": "b"}`)}
	calling := func(calls ...ToolCall) string {
		return try(Request{
			Messages: []Message{question, {Role: "assistant", ToolCalls: calls}, {Role: "tool", Content: "ProbeResult", ToolCallID: call.ID}},
			Tools: []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "ProbeTool", "description": "ProbeTool",
				"parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "d"}}}}}`)},
		})
	}
	text := calling(call)
	for _, form := range []parse.Form{parse.Llama, parse.Hermes, parse.Parameters} {
		if callForms[form].MatchString(text) {
			t.Calls = form
		}
	}
	rendered := strings.Contains(text, "ProbeTool") && strings.Contains(text, call.Name) && strings.Contains(text, "ProbeResult")
	t.traits.tools = rendered && (t.Calls != parse.NoCalls || o.Calls != nil)
	t.traits.parallelCalls = strings.Count(calling(call, call), call.Name) > strings.Count(text, call.Name)
	t.traits.textArguments = calling(ToolCall{Name: call.Name, Arguments: []byte(`"{"`)}) != ""
	if o.Calls != nil && (t.traits.tools || *o.Calls == parse.NoCalls) {
		t.Calls = *o.Calls
	} else if !t.traits.tools {
		t.Calls = parse.Hermes
	}
}
