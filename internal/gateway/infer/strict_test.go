package infer

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

func TestAnEnginesReplyThatBreaksAStrictSchemaFails(t *testing.T) {
	schema := []byte(`{"properties":{"n":{"multipleOf":5}}}`)
	req := &Request{Format: &Format{Field: "format", Schema: schema, Strict: true}, Tools: Tools{All: []Tool{{Name: "pay", Schema: schema, Strict: true}}}}
	for text, valid := range map[string]bool{`{"n": 5}`: true, `{"n": 6}`: false, `{"n": 5`: false} {
		for _, event := range []Event{
			{Finish: StopToken, Parts: []parse.Part{{Kind: parse.Text, Text: text}}},
			{Finish: ToolCalls, Parts: []parse.Part{{Kind: parse.Call, Text: "pay"}, {Kind: parse.Arguments, Text: text}}},
		} {
			if err := newEngineGuard(req).check(&event); (err == nil) != valid || valid && event.Parts[len(event.Parts)-1].Text != text {
				t.Errorf("%s gave %v and %v", text, event.Parts, err)
			}
		}
	}
}

func TestAnEnginesCallThatTheRequestRulesOutFails(t *testing.T) {
	all := []Tool{{Name: "ls"}, {Name: "run", Input: &Format{Syntax: Regex, Source: "a+"}}}
	for _, c := range []struct {
		tools           Tools
		arguments, code string
	}{
		{Tools{All: all}, `{"input": "aa"}`, ""},
		{Tools{All: all}, `{"input": "ab"}`, "schema_not_satisfied"},
		{Tools{All: all, Only: []string{"ls"}}, `{"input": "aa"}`, "tool_not_allowed"},
		{Tools{All: all, Barred: true}, `{"input": "aa"}`, "tool_not_allowed"},
	} {
		event := Event{Finish: ToolCalls, Parts: []parse.Part{{Kind: parse.Call, Text: "run"}, {Kind: parse.Arguments, Text: c.arguments}}}
		code := ""
		if err := newEngineGuard(&Request{Tools: c.tools}).check(&event); err != nil {
			code = AsError(err).Code
		}
		if code != c.code {
			t.Errorf("%+v gave %q", c, code)
		}
	}
}
