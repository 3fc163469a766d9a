package anthropic_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

var longTalk = []string{user(`"old question` + strings.Repeat(".", 400) + `"`), assistant(`"old answer"`), user(`"old request"`)}

func compactPast(tokens int, options string) string {
	return edits(fmt.Sprintf(`{"type":"compact_20260112","trigger":{"type":"input_tokens","value":%d}%s}`, tokens, options))
}

// summarizeAs has the model give this summary when it is asked for one, and otherwise say "ok".
func summarizeAs(s testapi.Stack, summary string) {
	s.Script(func(prompt string) string {
		if strings.Contains(prompt, "Write a summary") {
			return summary
		}
		return "ok"
	})
}

func TestACompactionBlockReplacesAllBeforeIt(t *testing.T) {
	s := start(t)
	const rules = `"system":"Be brief."`
	block := func(content string) string { return `{"type":"compaction","content":` + content + `}` }
	history := append(slices.Clip(longTalk), assistant(list(block(`"First."`))), user(`"old too"`), assistant(list(text("old text"), block(`"Gist."`))))
	first := s.Render(route, rules, messages(history...))
	testapi.ExpectIn(t, first, "Be brief.", "Gist.<|im_end|>\n<|im_start|>assistant\n")
	expectNotIn(t, first, "old", "First.")

	// A client may drop what the block replaces, and a failed compaction replaces nothing.
	next := s.Render(route, rules, messages(assistant(list(block(`"Gist."`), text("ok"))), user(`"And?"`), assistant(list(block("null"), text("So."))), user(`"Why?"`)))
	testapi.ExpectIn(t, next, first+"ok<|im_end|>", "And?", "So.")
}

func TestAConversationPastItsTriggerIsSummarisedAndThenAnswered(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		summarizeAs(s, "Gist.")
		whole := promptTokens(send(messages(longTalk...)))
		send(messages(longTalk...), compactPast(whole, "")).Expect("content.0.type", "text", "usage.iterations", "null")

		edit := compactPast(whole-1, `,"instructions":"Keep the dots."`)
		s.Post(countRoute, messages(longTalk...), edit).Expect("input_tokens", fmt.Sprint(whole))
		reply := send(messages(longTalk...), edit).Expect(
			"content.0.type", "compaction", "content.0.content", "Gist.", "content.1.text", "ok", "stop_reason", "end_turn",
			"usage.iterations.0.type", "compaction", "usage.iterations.0.output_tokens", "6", "usage.iterations.1.type", "message", "usage.output_tokens", "3")
		prompts := s.Prompts()
		testapi.ExpectIn(t, prompts[len(prompts)-2], "old request", "Keep the dots.")
		expectNotIn(t, s.Prompt(), "old")
		if cached := reply.Number("usage.iterations.0.cache_read_input_tokens"); cached < whole-2*pageSize {
			t.Errorf("the summary found %d of %d tokens", cached, whole)
		}

		next := send(messages(append(slices.Clip(longTalk), sentBack(t, reply), user(`"And?"`))...), edit).Expect("content.0.type", "text")
		testapi.ExpectIn(t, s.Prompt(), prompts[len(prompts)-1]+"ok<|im_end|>")
		expectHit(t, next, promptTokens(reply))
	})
}

func TestASummaryCanBeTheWholeResponse(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		s.Say("Gist.")
		for _, asked := range []string{compactPast(1, `,"pause_after_compaction":true`), `"compaction":{"type":"summarize"}`} {
			send(messages(longTalk...), asked, `"stop_sequences":["st"]`).Expect(
				"content.0.content", "Gist.", "content.1", "", "stop_reason", "compaction", "usage.output_tokens", "0", "usage.iterations.0.output_tokens", "6")
			testapi.ExpectIn(t, s.Prompt(), "Write a summary")
		}
		send(messages(longTalk...), `"compaction":{"type":"summarize","instructions":"One word."}`)
		testapi.ExpectIn(t, s.Prompt(), "One word.")
		expectNotIn(t, s.Prompt(), "Write a summary")
	})
}

func TestASummaryThatIsCutShortReplacesNothing(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		summarizeAs(s, "A long summary.")
		send(messages(longTalk...), `"max_tokens":5`, `"compaction":{"type":"summarize"}`).Expect("content.0.content", "null", "stop_reason", "max_tokens")
		send(messages(longTalk...), `"max_tokens":5`, compactPast(1, "")).Expect("content.0.content", "null", "content.1.text", "ok")
		testapi.ExpectIn(t, s.Prompt(), "old question")
	})
}

func TestAFailureAfterTheSummaryEndsTheStreamWithAnError(t *testing.T) {
	s := start(t)
	summarizeAs(s, "Gist.")
	// Only the reply has this format, so only the reply is refused.
	fields := []string{messages(longTalk...), compactPast(1, ""), `"output_config":{"format":{"type":"json_schema","schema":{"$ref":"#/nowhere"}}}`}
	expectRefusal(t, s.Post(route, fields...), "output_config.format")
	s.Post(route, append(fields, `"stream":true`)...).Last().Expect("type", "error", "error.type", "invalid_request_error")
}

func TestChangesToToolsOutliveACompaction(t *testing.T) {
	const tools = `"tools":[{"name":"ls","input_schema":{}},{"name":"cat","description":"Prints.","input_schema":{},"defer_loading":true}]`
	found := user(`[{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"cat"},{"type":"tool_reference","tool_name":"ls"}]}]`)
	history := append(slices.Clip(longTalk), system(list(inlineTool)), found, toolChange("removal", "ls"))
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		summarizeAs(s, "Gist.")
		reply := send(tools, messages(history...), compactPast(1, ""))
		resumed := s.Prompt()
		testapi.ExpectIn(t, resumed, "Deletes.", "Prints.", "no longer call the tool ls")
		for _, next := range [][]string{
			{sentBack(t, reply)},
			append(slices.Clip(history), sentBack(t, reply)),
			append(slices.Clip(history), assistant(list(`{"type":"compaction","content":"Gist."}`, text("ok")))),
		} {
			conversation := messages(append(next, user(`"And?"`))...)
			testapi.ExpectIn(t, s.Render(route, tools, conversation), resumed+"ok")
			if only := parse(t, tools, conversation).Tools.Only; !slices.Equal(only, []string{"cat", "rm"}) {
				t.Errorf("only %q may be called", only)
			}
		}
	})
}
