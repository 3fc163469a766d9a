package turntest

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// argument is one value of a call, in each way that models write it.
type argument struct{ key, spaced, compact, odd, raw, python, gemma string }

var arguments = []argument{
	{"path", `"é/a \"b\""`, `"é/a \"b\""`, `"\u00e9\/a \"b\""`, `é/a "b"`, `é/a "b"`, `<|"|>é/a "b"<|"|>`},
	{"depth", "2", "2", "2.0", "2", "2", "2"},
	{"all", "true", "true", "true", "true", "True", "true"},
	{"skip", `["x", "y"]`, `["x","y"]`, "[\n  \"x\",\n  \"y\"\n]", `["x", "y"]`, `['x', 'y']`, `[<|"|>x<|"|>,<|"|>y<|"|>]`},
}

// model makes up replies in a template's forms.
type model struct {
	*rand.Rand
	template *chat.Template
	// reversed says that it writes Granite 3.1's calls.
	reversed bool
	// odd lets it stray from the usual spelling.
	odd bool
}

// spell returns the usual spelling, or perhaps another.
func (m model) spell(usual string, others ...string) string {
	if m.odd && m.IntN(2) == 0 {
		return others[m.IntN(len(others))]
	}
	return usual
}

func (m model) sentence() string {
	return fmt.Sprintf([]string{"It is %d.", "Größe: %d\n\n- a < b", "Run `ls %d`"}[m.IntN(3)], m.IntN(1000))
}

// reply returns what follows a prompt, with up to so many calls.
func (m model) reply(prompt string, thinking bool, mostCalls int) string {
	format := m.template.Calls
	if format == parse.Llama || format.Layout.Single {
		mostCalls = min(mostCalls, 1)
	}
	calls := make([]string, m.IntN(mostCalls+1))
	for i := range calls {
		calls[i] = m.call([]string{"find", "count"}[m.IntN(2)])
	}
	text := ""
	if len(calls) == 0 || format != parse.Llama && m.IntN(2) == 0 {
		text = m.sentence()
	}
	switch m.template.Protocol {
	case parse.Harmony:
		return m.harmony(text, calls)
	case parse.Gemma4:
		return m.gemmaThought(prompt, thinking) + text + strings.Join(calls, m.spell("", "\n"))
	}
	return m.thought(prompt, thinking) + m.answer(text, calls)
}

func (m model) thought(prompt string, thinking bool) string {
	after := "\n\n"
	if strings.Contains(prompt, "Today Date") || strings.HasPrefix(prompt, "<|im_start|>system\nIt is ") { // as SmolLM3
		after = "\n"
	}
	rest := m.sentence() + m.spell("\n", "", "\n\n") + parse.ThinkClose + m.spell(after, "", "\n", "\n\n")
	switch end := strings.TrimSpace(prompt); {
	case strings.HasSuffix(end, parse.ThinkOpen):
		return rest
	case m.template.Thinks && thinking && !strings.HasSuffix(end, parse.ThinkClose):
		return parse.ThinkOpen + m.spell("\n", " ") + rest
	}
	return ""
}

func (m model) answer(text string, calls []string) string {
	if len(calls) == 0 {
		return text + m.spell("", "\n")
	}
	if text != "" && m.template.Calls == parse.Qwen3Coder {
		text += m.spell("\n\n", "\n", " ")
	} else if text != "" {
		text += m.spell("\n", "\n\n", "")
	}
	if m.template.Calls != parse.Granite {
		return text + strings.Join(calls, m.spell("\n", "", "\n\n"))
	}
	tag := "<|tool_call|>"
	if m.reversed {
		tag = parse.CallOpen
	}
	return text + m.spell(tag, parse.CallOpen+"\n") + "[" + strings.Join(calls, m.spell(", ", ",")) + "]"
}

func (m model) harmony(text string, calls []string) string {
	const next = "<|end|><|start|>assistant"
	thought := "<|channel|>analysis<|message|>" + m.sentence() + m.spell("", "\n") + next
	switch {
	case len(calls) == 0:
		return thought + "<|channel|>final<|message|>" + text
	case text != "":
		thought += "<|channel|>commentary<|message|>" + text + next
	}
	return thought + calls[0]
}

func (m model) gemmaThought(prompt string, thinking bool) string {
	gemma := parse.Gemma4
	rest := m.sentence() + m.spell("", "\n") + gemma.ThoughtClose
	switch {
	case strings.HasSuffix(prompt, gemma.ThoughtOpen):
		return rest
	case thinking:
		return gemma.ThoughtOpen + rest
	}
	return ""
}

// members writes some arguments, in any order.
func (m model) members(between string, write func(argument) string) string {
	var members []string
	for _, i := range m.Perm(len(arguments))[:m.IntN(len(arguments)+1)] {
		members = append(members, write(arguments[i]))
	}
	return strings.Join(members, between)
}

func (m model) call(name string) string {
	switch m.template.Calls {
	case parse.Qwen3Coder:
		return "<tool_call>\n<function=" + name + ">\n" + m.members("", func(a argument) string {
			return "<parameter=" + a.key + ">\n" + m.spell(a.raw, a.python) + "\n</parameter>" + m.spell("\n", "")
		}) + "</function>\n</tool_call>"
	case parse.Gemma4.Calls:
		return "<|tool_call>call:" + name + "{" + m.members(m.spell(",", ", "), func(a argument) string { return a.key + ":" + a.gemma }) + "}<tool_call|>"
	case parse.Harmony.Calls:
		header := m.spell("<|channel|>commentary to=functions."+name+" <|constrain|>json", " to=functions."+name+"<|channel|>commentary json")
		return header + "<|message|>{" + m.members(m.spell(",", ", "), func(a argument) string { return `"` + a.key + `":` + m.spell(a.compact, a.odd) }) + "}"
	}
	colon, comma := m.spell(": ", ":"), m.spell(", ", ",", ",\n  ")
	values := m.members(comma, func(a argument) string { return `"` + a.key + `"` + colon + m.spell(a.spaced, a.compact, a.odd) })
	first, second := `"name"`+colon+`"`+name+`"`, `"`+m.template.Calls.Layout.ArgumentsKey+`"`+colon+"{"+values+"}"
	if m.reversed != (m.spell("", "swapped") != "") {
		first, second = second, first
	}
	call := "{" + first + comma + second + "}"
	if m.template.Calls != parse.Hermes {
		return call
	}
	return parse.CallOpen + m.spell("\n", "") + call + m.spell("\n", "") + parse.CallClose
}
