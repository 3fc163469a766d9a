package chat

import (
	"slices"
	"strings"
	"testing"
)

func TestAPrefixCoversTheToolsAndItsMessages(t *testing.T) {
	messages := []Message{
		{Role: "system", Content: "S1"}, {Role: "user", Content: " ls Q1\n"},
		{Role: "assistant", ToolCalls: []ToolCall{lsCall}}, {Role: "tool", Content: "O1"},
		{Role: "assistant", Content: "A2"}, {Role: "user", Content: "Q2"},
	}
	tools := append(slices.Clone(lsTools), probeTools...)
	for name, tokenizer := range map[string]string{"thinking": "qwen3", "dated": "smollm3", "list": "granite", "turns": "qwen3"} {
		tok := family(tokenizer)
		template := must(compile(sources{plain: source(name)}, tok, Options{}))
		plain := must(template.Prompt(t.Context(), Request{Messages: messages, Tools: tools}, ""))
		p := must(template.Prompt(t.Context(), Request{Messages: messages, Tools: tools, Prefixes: []int{4, 0, 2, 5, 6, -1}}, ""))
		if !slices.Equal(p.IDs, plain.IDs) || p.PrefixTokens[4] != len(p.IDs) || p.PrefixTokens[5] != len(p.IDs) {
			t.Errorf("%s: the prefixes are %v of %q", name, p.PrefixTokens, tok.Spell(p.IDs))
		}
		for i, c := range []struct{ has, lacks string }{{"O1", "A2"}, {"ProbeTool", "Q1"}, {"Q1", `"z"`}, {"A2", "Q2"}} {
			if text := tok.Spell(p.IDs[:p.PrefixTokens[i]]); !strings.Contains(text, c.has) || strings.Contains(text, c.lacks) {
				t.Errorf("%s: prefix %d should have %s and not %s: %q", name, i, c.has, c.lacks, text)
			}
		}
	}
}
