package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// traits records what a template supports. They are found by rendering probe conversations.
type traits struct {
	system, alternates bool

	// toolsVariable is the name under which it takes tools. If that is empty, Terrace lists them.
	toolsVariable string
	// spelledCalls is the format in which Terrace writes earlier calls, or nil if the template does.
	spelledCalls *parse.Format
	// argumentsFirst says that the model writes calls as Granite 3.1 does, which is not as its
	// template asks: after <tool_call>, and with the name last.
	argumentsFirst bool
	// results says that it renders tool results, and parallelCalls that it takes several calls a turn.
	results, parallelCalls bool
	// textArguments says that it takes arguments that are not an object, as a model may write.
	textArguments bool

	keepsReasoning, choosesThinking bool
	// emptyThoughts says that while thinking is off, it starts earlier replies with an empty thought.
	emptyThoughts bool
	// finalThought says that it starts a last message of the assistant's with an empty thought.
	finalThought bool
	// opening is the marked text that opens a reply, up to any think tag. It is empty if that is not known.
	opening string
	// fallback says why Terrace lists the tools in a form of its own, if it does.
	fallback string
}

// toolsVariables are the names under which templates take tools. SmolLM3's has the second.
var toolsVariables = []string{"tools", "xml_tools"}

// afterLastQuestion is the test by which templates drop the reasoning of earlier turns.
var afterLastQuestion = regexp.MustCompile(`loop\.index0\s*>\s*\w+\.\w+`)

// offerPreserving gives the preserveThinking variable to a template that lacks it.
func offerPreserving(source string) string {
	if !strings.Contains(source, parse.ThinkClose) {
		return source
	}
	return afterLastQuestion.ReplaceAllString(source, "("+preserveThinking+" is true or $0)")
}

var (
	probeQuestion = Message{Role: "user", Content: "q"}
	probeCall     = ToolCall{ID: "call_1", Name: parse.ProbeCall, Arguments: []byte(`{"a": "b"}`)}
	probeTools    = []json.RawMessage{[]byte(`{"type": "function", "function": {"name": "ProbeTool", "description": "ProbeTool",
		"parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "d"}}}}}`)}
)

// try returns a prompt, which is empty if the template refuses the conversation.
func (t *Template) try(r Request) string {
	text, _ := t.render(context.Background(), r)
	return tokenizer.Unmark(text)
}

func (t *Template) probe(source string, o Options) error {
	withSystem := t.try(Request{Messages: []Message{{Role: "system", Content: "ProbeSystem"}, probeQuestion}})
	t.traits.system = strings.Contains(withSystem, "ProbeSystem")
	t.traits.alternates = t.try(Request{Messages: []Message{probeQuestion, probeQuestion}}) == ""
	protocol, err := t.findProtocol(source, o)
	if err != nil {
		return err
	}
	if protocol != nil {
		t.Protocol = protocol
		t.probeProtocol(o)
		return nil
	}
	t.probeReasoning(source, o.Thinks)
	t.probeTools(o.Calls)
	// Granite's templates have had the first of these options since 3.1, and the second since 3.2.
	t.traits.argumentsFirst = t.traits.spelledCalls == parse.Granite && strings.Contains(source, "hallucinations") && !strings.Contains(source, "thinking")
	return nil
}

func (t *Template) probeReasoning(source string, thinks *bool) {
	t.Thinks = strings.Contains(source, parse.ThinkOpen) || strings.Contains(source, parse.ThinkClose)
	t.traits.choosesThinking = t.Thinks && strings.Contains(source, EnableThinking)
	if thinks != nil {
		t.Thinks = *thinks
		t.traits.choosesThinking = *thinks
	}
	t.traits.keepsReasoning = strings.Contains(t.try(Request{
		Messages: []Message{probeQuestion, {Role: "assistant", Content: "a", Reasoning: "ProbeThought"}, probeQuestion},
		Kwargs:   preserving,
	}), "ProbeThought")

	// A template that switches thinking off with an empty thought shows what follows one.
	off := Request{Messages: []Message{probeQuestion, {Role: "assistant", Content: "ProbeReply"}, probeQuestion}}
	off.Default(EnableThinking, false)
	prompt := t.try(off)
	t.afterThought = "\n\n"
	if strings.HasSuffix(prompt, parse.ThinkClose+"\n") {
		t.afterThought = "\n"
	}
	t.traits.emptyThoughts = t.Thinks && strings.Contains(prompt, parse.ThinkClose+t.afterThought+"ProbeReply")

	final := Request{Messages: off.Messages[:2]}
	final.Default(addGenerationPrompt, false)
	t.traits.finalThought = t.Thinks && strings.Contains(t.try(final), tokenizer.Unmark(t.emptyThought())+"ProbeReply")
	t.probeOpening()
}

// probeTools finds which of tools, calls and results the template renders, and the format
// of calls. chosen is the format that the operator asked for, or nil.
func (t *Template) probeTools(chosen *parse.Format) {
	listing := t.probeListing()
	calling := func(calls ...ToolCall) string {
		return t.try(Request{Tools: probeTools, Messages: []Message{
			probeQuestion, {Role: "assistant", ToolCalls: calls}, {Role: "tool", Content: "ProbeResult", ToolCallID: probeCall.ID},
		}})
	}
	called := calling(probeCall)
	rendersCalls := strings.Contains(called, probeCall.Name)
	rendersResults := strings.Contains(called, "ProbeResult")
	shown := cmp.Or(chosen, parse.FormatOfExample(called))
	asked := parse.FormatOfInstruction(listing)
	if chosen != parse.NoCalls {
		asked = cmp.Or(chosen, asked)
	}

	switch {
	case listing != "" && rendersCalls && rendersResults && shown != nil:
		t.Calls = shown
		t.traits.results = true
		t.traits.parallelCalls = strings.Count(calling(probeCall, probeCall), probeCall.Name) > strings.Count(called, probeCall.Name)
		t.traits.textArguments = calling(ToolCall{Name: probeCall.Name, Arguments: []byte(`"{"`)}) != ""
	case listing != "" && !rendersCalls && asked != nil:
		t.Calls = asked
		t.traits.spelledCalls = asked
		t.traits.results = rendersResults
	default:
		t.Calls = parse.Hermes
		t.traits.spelledCalls = parse.Hermes
		t.traits.toolsVariable = ""
		t.traits.fallback = "the chat template's form of tool calls is not one that Terrace parses"
		if listing == "" {
			t.traits.fallback = "the chat template does not list tools"
		}
	}
	if chosen == parse.NoCalls {
		t.Calls = parse.NoCalls
	}
}

// probeListing sets toolsVariable, and returns a prompt that lists a tool, or nothing.
func (t *Template) probeListing() string {
	for _, name := range toolsVariables {
		t.traits.toolsVariable = name
		prompt := t.try(Request{Messages: []Message{probeQuestion}, Tools: probeTools})
		if strings.Contains(prompt, "ProbeTool") {
			return prompt
		}
	}
	t.traits.toolsVariable = ""
	return ""
}

// Fallback says why the model is asked for calls in a form that it may not have been trained on.
// It is empty if the form is the template's own, or if calls are not parsed.
func (t *Template) Fallback() string {
	if t.Calls == parse.NoCalls {
		return ""
	}
	return t.traits.fallback
}

// Describe returns the formats in use, as the keys and values of a log line.
func (t *Template) Describe() []any {
	writer := func(template bool) string {
		if template {
			return "template"
		}
		return "terrace"
	}
	reasoning := "none"
	if t.Thinks && t.Protocol != nil {
		reasoning = t.Protocol.Calls.Name
	} else if t.Thinks {
		reasoning = "think"
	}
	return []any{
		"tool_call_parser", t.Calls.Name, "reasoning_parser", reasoning,
		"tools_written_by", writer(t.traits.toolsVariable != ""),
		"earlier_calls_written_by", writer(t.traits.spelledCalls == nil && t.Protocol == nil),
		"results_written_by", writer(t.traits.results && t.Protocol == nil),
		"remembers_replies", t.replies != nil,
	}
}
