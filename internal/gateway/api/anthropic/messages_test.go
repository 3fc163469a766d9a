package anthropic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestAPastedImageOrPDFBecomesAPlaceholderAndTheConversationGoesOn(t *testing.T) {
	s := start(t)
	for _, c := range []struct{ block, kind string }{
		{`{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AA=="}}`, "image"},
		{`{"type":"image","source":{"type":"file","file_id":"f"}}`, "image"},
		{`{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"AA=="}}`, "document"},
		{`{"type":"document","source":{"type":"url","url":"https://example.com/a.pdf"}}`, "document"},
		{`{"type":"container_upload","file_id":"f"}`, "file"},
	} {
		pasted := user(list(c.block, text("What is this?")))
		first := s.Post(route, messages(pasted))
		testapi.ExpectIn(t, s.Prompt(), infer.Omitted(c.kind)+"\n\nWhat is this?")
		expectHit(t, s.Post(route, messages(pasted, assistant(`"ok"`), user(`"Go on."`))), promptTokens(first))

		result := user(list(`{"type":"tool_result","tool_use_id":"1","content":` + list(c.block) + `}`))
		prompt := s.Render(route, `"system":`+list(c.block), messages(user(`"hi"`), assistant(list(c.block)), result))
		if n := strings.Count(prompt, infer.Omitted(c.kind)); n != 3 {
			t.Errorf("%d placeholders in %s", n, prompt)
		}
	}
}

func TestADocumentIsRenderedWithItsTitleAndContext(t *testing.T) {
	s := start(t)
	for source, want := range map[string]string{
		`{"type":"text","media_type":"text/plain","data":"Body."}`:                  "Body.",
		`{"type":"content","content":"Body."}`:                                      "Body.",
		`{"type":"content","content":` + list(text("A."), `{"type":"image"}`) + `}`: "A.\n\n" + infer.Omitted("image"),
		`{"type":"base64","media_type":"application/pdf","data":"AA=="}`:            infer.Omitted("document"),
	} {
		document := `{"type":"document","title":"Report","context":"A draft","citations":{"enabled":false},"source":` + source + `}`
		want = "Title: Report\n\nContext: A draft\n\n" + want
		testapi.ExpectIn(t, s.Render(route, messages(user(list(document)))), want)
		testapi.ExpectIn(t, s.Render(route, messages(user(list(`{"type":"tool_result","content":`+list(document)+`}`)))), want)
	}
}

func TestThinkingIsSignedAndComesBackHoweverItIsDisplayed(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		s.Say(testapi.Thoughtful)
		for display, shown := range map[string]string{"": "Hm é.", "summarized": "Hm é.", "omitted": "", "updates": ""} {
			thinking := fmt.Sprintf(`"thinking":{"type":"adaptive","display":%q}`, display)
			question := user(`"Look, ` + display + `."`)
			reply := send(thinking, twoTools, messages(question)).Expect("content.0.thinking", shown, "content.1.text", "Looking.")
			if reply.At("content.0.signature") == "" {
				t.Errorf("no signature in %s", reply.Body)
			}
			before := s.Prompt()
			next := send(thinking, twoTools, messages(question, sentBack(t, reply), user(`"Go on."`)))
			testapi.ExpectIn(t, s.Prompt(), before+testapi.Thoughtful+"<|im_end|>")
			expectHit(t, next, promptTokens(reply)+reply.Number("usage.output_tokens"))
		}
	})
}

func TestAnotherServersOrADamagedSignatureEndsNoConversation(t *testing.T) {
	for _, signature := range []string{"EqQBCgIYAh==", "VGVycmFjZTE6!!"} {
		thought := `{"type":"thinking","thinking":"","signature":"` + signature + `"}`
		m := parse(t, messages(user(`"hi"`), assistant(list(thought, text("Yes."))), user(`"And?"`))).Prompt.Chat.Messages[1]
		if m.Reasoning != "" || m.Content != "Yes." {
			t.Errorf("got %+v", m)
		}
	}
}

func TestOnlyABudgetThatCanBindIsPassedOn(t *testing.T) {
	const thinking = `"thinking":{"type":"enabled","budget_tokens":1024}`
	if budget := parse(t, hello, thinking, `"max_tokens":2000`).Params.ThinkingBudget; budget == nil || *budget != 1024 {
		t.Errorf("got %v", budget)
	}
	if budget := parse(t, hello, thinking, `"max_tokens":1025`).Params.ThinkingBudget; budget != nil {
		t.Errorf("got %d", *budget)
	}
}

func TestABrokenCallComesBackAsTheModelWroteIt(t *testing.T) {
	const broken = `{"path": }`
	call := fmt.Sprintf(`{"type":"tool_use","id":"1","name":"ls","input":%s}`, infer.Object(broken))
	got := parse(t, messages(user(`"hi"`), assistant(list(call)))).Prompt.Chat.Messages[1].ToolCalls[0].Arguments
	if string(got) != fmt.Sprintf("%q", broken) {
		t.Errorf("got %s", got)
	}
}

func TestASystemMessageCanBeClearedOrSetTheEffort(t *testing.T) {
	s := start(t)
	note := `{"role":"system","content":"Hurry.","clear_at":"next_user_message"}`
	testapi.ExpectIn(t, s.Render(route, messages(user(`"hi"`), note)), "Hurry.")
	expectNotIn(t, s.Render(route, messages(user(`"hi"`), note, assistant(`"ok"`), user(`"And?"`))), "Hurry.")

	req := parse(t, `"output_config":{"effort":"high"}`, messages(user(`"hi"`), `{"role":"system","output_config":{"effort":"low"}}`))
	if conversation := req.Prompt.Chat; conversation.Effort != "low" || len(conversation.Messages) != 1 {
		t.Errorf("got %+v", conversation)
	}
}

func TestWrongValuesAreRefusedByName(t *testing.T) {
	s := start(t)
	edit := func(fields string) string { return hello + `,"context_management":{"edits":[{` + fields + `}]}` }
	change := func(kind, tool string) string {
		return messages(user(`"hi"`), system(list(`{"type":"`+kind+`","tool":`+tool+`}`)))
	}
	nested := `{"type":"document","source":{"type":"content","content":[{"type":"document"}]}}`
	toolset := `{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"computer_toolset_20260801","configs":{"fly":{}}}}}`
	for _, c := range []struct{ name, fields string }{
		{"max_tokens", hello + `,"max_tokens":-1`},
		{"thinking.type", hello + `,"thinking":{"type":"deep"}`},
		{"thinking.display", hello + `,"thinking":{"type":"adaptive","display":"loud"}`},
		{"thinking.budget_tokens", hello + `,"thinking":{"type":"enabled","budget_tokens":-5}`},
		{"cache_control.ttl", hello + `,"cache_control":{"ttl":"2h"}`},
		{"messages[0].content[0].cache_control.ttl", messages(user(`[{"type":"text","cache_control":{"ttl":"2h"}}]`))},
		{"messages[0].content[0] has type \"hologram\"", messages(user(`[{"type":"hologram"}]`))},
		{"messages[0].content[0].source.content[0]", messages(user(list(nested)))},
		{"messages[0].clear_at", messages(`{"role":"user","content":"hi","clear_at":"never"}`)},
		{"tools[0].type", hello + `,"tools":[{"type":"robot_20300101","name":"robot"}]`},
		{"only Anthropic's servers", hello + `,"tools":[{"type":"web_search_20250305","name":"w"}],"tool_choice":{"type":"tool","name":"w"}`},
		{"messages[1].content[0].tool.name", change("tool_removal", `{"type":"tool_reference","name":"ghost"}`)},
		{"messages[1].content[0].tool.definition", change("tool_addition", `{"type":"tool_definition","definition":5}`)},
		{"messages[0].content[0].tool.definition.configs", messages(user(list(toolset)))},
		{"edits[0].type", edit(`"type":"clear_all"`)},
		{"edits[0].keep", edit(`"type":"clear_thinking_20251015","keep":{"type":"thinking_turns","value":0}`)},
		{"edits[0].trigger", edit(`"type":"clear_tool_uses_20250919","trigger":{"type":"days","value":1}`)},
		{"edits[0].clear_tool_inputs", edit(`"type":"clear_tool_uses_20250919","clear_tool_inputs":"ls"`)},
		{"compaction cannot", edit(`"type":"compact_20260112"`) + `,"compaction":{"type":"summarize"}`},
		{"compaction.type", hello + `,"compaction":{"type":"shrink"}`},
		{"the limit is 8", hello + `,"context_management":{"edits":[` + strings.Repeat(`{},`, 8) + `{}]}`},
	} {
		expectRefusal(t, s.Post(route, c.fields), c.name)
	}
}
