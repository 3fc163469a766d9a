package anthropic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func edits(items ...string) string { return `"context_management":{"edits":` + list(items...) + `}` }

// toolLoop is a question and calls of these tools, each with the arguments argN and a result that starts with resultN.
func toolLoop(names ...string) string {
	history := []string{user(`"hi"`)}
	for i, name := range names {
		history = append(history,
			assistant(fmt.Sprintf(`[{"type":"tool_use","id":"%d","name":%q,"input":{"a":"arg%[1]d"}}]`, i, name)),
			user(fmt.Sprintf(`[{"type":"tool_result","tool_use_id":"%d","content":"result%[1]d%s"}]`, i, strings.Repeat(".", 100))))
	}
	return messages(history...)
}

func TestOldToolResultsAreClearedPastTheTriggerAndReported(t *testing.T) {
	loop := toolLoop("ls", "cat", "ls", "ls", "ls")
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		whole := promptTokens(send(twoTools, loop).Expect("context_management", "null"))
		past := func(tokens int) string { return fmt.Sprintf(`,"trigger":{"type":"input_tokens","value":%d}`, tokens) }
		for _, c := range []struct {
			options string
			gone    []string
		}{
			{"", nil},
			{past(whole), nil},
			{past(whole - 1), []string{"result0", "result1"}},
			{`,"trigger":{"type":"tool_uses","value":5}`, nil},
			{`,"trigger":{"type":"tool_uses","value":4},"keep":{"type":"tool_uses","value":4}`, []string{"result0"}},
			{past(1) + `,"exclude_tools":["ls"],"clear_tool_inputs":true`, []string{"result1", "arg1"}},
			{past(1) + `,"clear_tool_inputs":["ls"]`, []string{"result0", "result1", "arg0"}},
			{past(1) + `,"clear_tool_inputs":true,"clear_at_least":{"type":"input_tokens","value":1000}`, nil},
		} {
			edit := edits(`{"type":"clear_tool_uses_20250919"` + c.options + `}`)
			reply := send(twoTools, loop, edit)
			prompt := s.Prompt()
			expectNotIn(t, prompt, c.gone...)
			if left := strings.Count(prompt, "\nresult") + strings.Count(prompt, `: "arg`); left != 10-len(c.gone) {
				t.Errorf("%s leaves\n%s", c.options, prompt)
			}
			s.Post(countRoute, twoTools, loop, edit).Expect(
				"input_tokens", fmt.Sprint(promptTokens(reply)), "context_management.original_input_tokens", fmt.Sprint(whole))
			if c.gone == nil {
				reply.Expect("context_management.applied_edits", "[]")
				continue
			}
			reply.Expect("context_management.applied_edits", fmt.Sprintf(`[{"cleared_input_tokens":%d,"cleared_tool_uses":%d,"type":"clear_tool_uses_20250919"}]`,
				whole-promptTokens(reply), strings.Count(strings.Join(c.gone, ""), "result")))
		}
	})
}

func TestOldThinkingIsClearedByTurnsAndReported(t *testing.T) {
	s := start(t)
	thought := func(n int, then string) string {
		return assistant(list(fmt.Sprintf(`{"type":"thinking","thinking":"thought%d"}`, n), then))
	}
	history := messages(user(`"a"`), thought(0, text("A")), user(`"b"`), thought(1, text("B")), user(`"c"`),
		thought(2, `{"type":"tool_use","id":"1","name":"ls","input":{}}`), user(`[{"type":"tool_result","tool_use_id":"1"}]`), thought(3, text("C")), user(`"d"`))
	whole := promptTokens(s.Post(route, twoTools, history))
	for keep, turns := range map[string]int{`"all"`: 0, `{"type":"all"}`: 0, `null`: 2, `{"type":"thinking_turns","value":2}`: 1, `{"type":"thinking_turns","value":3}`: 0} {
		reply := s.Post(route, twoTools, history, edits(`{"type":"clear_thinking_20251015","keep":`+keep+`}`))
		const report = "context_management.applied_edits.0."
		if reply.Number(report+"cleared_thinking_turns") != turns || reply.Number(report+"cleared_input_tokens") != whole-promptTokens(reply) {
			t.Errorf("with %s, got %s", keep, reply.Body)
		}
		for n := range 4 {
			if strings.Contains(s.Prompt(), fmt.Sprint("thought", n)) != (n >= turns) {
				t.Errorf("with %s, thought %d is wrong in\n%s", keep, n, s.Prompt())
			}
		}
	}
}
