package chat

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

func TestARememberedReplyIsOnlyItsTenants(t *testing.T) {
	tok := family("qwen3")
	template := must(compile(sources{plain: source("thinking")}, tok, Options{}))
	const generated = "<think>T</think>A \n"
	first := must(template.Prompt(t.Context(), Request{Tenant: "a", Messages: []Message{probeQuestion}}, ""))
	template.Remember(first, Reply{IDs: tok.Encode(generated), Parts: []parse.Part{{Kind: parse.Reasoning, Text: "T"}, {Kind: parse.Text, Text: "A \n"}}})
	for tenant, want := range map[string]bool{"a": true, "b": false} {
		r := Request{Tenant: tenant, Messages: []Message{probeQuestion, {Role: "assistant", Reasoning: "T", Content: "A"}, probeQuestion}}
		text := tok.Spell(must(template.Prompt(t.Context(), r, "")).IDs)
		if strings.HasPrefix(text, tok.Spell(first.IDs)+generated+"<|im_end|>") != want {
			t.Errorf("tenant %s gets %q", tenant, text)
		}
	}
}
