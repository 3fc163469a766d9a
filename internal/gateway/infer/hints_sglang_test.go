package infer

import (
	"encoding/json"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

func TestAHintsPromptLeavesTheRunningRequestAlone(t *testing.T) {
	const schema = `{"type":"object","properties":{"b":{},"a":{}}}`
	running := &Request{
		Prompt: Prompt{Chat: &chat.Request{Messages: []chat.Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Hi"}}}},
		Tools:  Tools{All: []Tool{{Name: "save", Schema: json.RawMessage(schema), Strict: true}}},
	}
	prefix := prefixRequest(running, 1)
	(&Model{SortTools: true}).orderTools(prefix)
	if string(prefix.Tools.All[0].Schema) == schema || prefix.Prompt.Chat.Messages[1].Content != "." {
		t.Errorf("the hint's request has %s and %+v", prefix.Tools.All[0].Schema, prefix.Prompt.Chat.Messages)
	}
	if string(running.Tools.All[0].Schema) != schema || running.Prompt.Chat.Messages[1].Content != "Hi" {
		t.Errorf("the running request has %s and %+v", running.Tools.All[0].Schema, running.Prompt.Chat.Messages)
	}
}
