package clienttest_test

import (
	"encoding/json"
	"fmt"
	"strings"
)

// reply is what the scripted model says in one request.
type reply struct {
	reasoning, text string
	calls           []call
}

type call struct {
	name      string
	arguments []argument
}

type argument struct {
	name  string
	value any
}

// format is a chat template, and the way in which its model writes calls.
type format struct {
	template string
	spell    func(call) string
}

var formats = map[string]format{
	"hermes":      {"testdata/objects.jinja", spellAsJSON},
	"qwen3_coder": {"testdata/parameters.jinja", spellAsTags},
}

func spellAsJSON(c call) string {
	var members []string
	for _, a := range c.arguments {
		value, _ := json.Marshal(a.value)
		members = append(members, fmt.Sprintf("%q: %s", a.name, value))
	}
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": {%s}}\n</tool_call>", c.name, strings.Join(members, ", "))
}

func spellAsTags(c call) string {
	text := "<tool_call>\n<function=" + c.name + ">\n"
	for _, a := range c.arguments {
		text += fmt.Sprintf("<parameter=%s>\n%v\n</parameter>\n", a.name, a.value)
	}
	return text + "</function>\n</tool_call>"
}

// write returns a reply as the model would write it after a prompt, which may have opened or closed the reasoning.
func (f format) write(r reply, prompt string) string {
	var parts []string
	if r.text != "" {
		parts = append(parts, r.text)
	}
	for _, c := range r.calls {
		parts = append(parts, f.spell(c))
	}
	answer := strings.Join(parts, "\n")
	switch {
	case strings.HasSuffix(prompt, "</think>\n\n"):
		return answer
	case strings.HasSuffix(prompt, "<think>\n"):
		return r.reasoning + "\n</think>\n\n" + answer
	}
	return "<think>\n" + r.reasoning + "\n</think>\n\n" + answer
}
