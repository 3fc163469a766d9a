package anthropic_test

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

var longRules = `"system":"` + strings.Repeat("Be brief. ", 20) + `"`

func TestMaxTokensZeroCachesThePromptAndSaysNothing(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, _ testapi.Stack, send sender) {
		warming := send(longRules, hello, `"max_tokens":0`).Expect("content", "[]", "stop_reason", "max_tokens", "usage.output_tokens", "0")
		expectHit(t, send(longRules, hello).Expect("content.0.text", "ok"), promptTokens(warming)-1)
	})
}

func TestAReplyThatFillsTheContextSaysSo(t *testing.T) {
	bothWays(t, teststack.Options{Context: 128}, func(_ *testing.T, s testapi.Stack, send sender) {
		s.Say(strings.Repeat("a", 200))
		send(hello, `"max_tokens":1000`).Expect("stop_reason", "model_context_window_exceeded")
		send(hello, `"max_tokens":10`).Expect("stop_reason", "max_tokens")
	})
}

func TestThinkingEndsAtItsBudgetAndTheAnswerFollows(t *testing.T) {
	s := start(t)
	s.Say("<think>\n" + strings.Repeat("a", 200) + "\n</think>\nDone.")
	reply := s.Post(route, hello, `"thinking":{"type":"enabled","budget_tokens":20}`).Expect("content.1.type", "text")
	if thought := reply.At("content.0.thinking"); thought == "" || len(thought) > 20 {
		t.Errorf("got %s", reply.Body)
	}
}

func TestAnHoursHintIsReportedInUsage(t *testing.T) {
	bothWays(t, teststack.Options{}, func(t *testing.T, s testapi.Stack, send sender) {
		tokens := s.Post(countRoute, longRules, hello).Number("input_tokens")
		reply := send(longRules, hello, anHour)
		if kept := reply.Number("usage.cache_creation.ephemeral_1h_input_tokens"); kept < tokens-pageSize || promptTokens(reply) != tokens {
			t.Errorf("of %d tokens, got %s", tokens, reply.Body)
		}
		expectHit(t, send(longRules, hello, anHour).Expect("usage.cache_creation_input_tokens", "0"), tokens-1)
	})
}

func TestToolChoiceNoneKeepsTheToolsInThePromptAndBarsCalls(t *testing.T) {
	s := start(t)
	s.Say(callOf("ls", "{}"))
	first := s.Post(route, hello, twoTools).Expect("stop_reason", "tool_use")
	before := s.Prompt()
	barred := s.Post(route, hello, twoTools, `"tool_choice":{"type":"none"}`, `"max_tokens":100`)
	expectHit(t, barred, promptTokens(first)-1)
	expectNotIn(t, barred.Body, `"tool_use"`)
	if s.Prompt() != before {
		t.Errorf("the prompt became\n%s", s.Prompt())
	}
}

func TestARemovedToolCannotBeCalled(t *testing.T) {
	s := start(t)
	s.Say(callOf("ls", "{}"))
	for _, removals := range [][]string{{toolChange("removal", "ls")}, {toolChange("removal", "ls"), toolChange("removal", "cat")}} {
		reply := s.Post(route, twoTools, `"max_tokens":200`, messages(append([]string{user(`"hi"`)}, removals...)...)).Expect("type", "message")
		expectNotIn(t, reply.Body, `"name":"ls"`)
	}
}

func TestAStrictToolsCallFitsItsSchema(t *testing.T) {
	s := start(t)
	s.Say(callOf("go", `{"to": "Mars"}`))
	const schema = `{"type":"object","properties":{"to":{"enum":["Oslo"]}},"required":["to"],"additionalProperties":false}`
	s.Post(route, hello, `"tools":[{"name":"go","strict":true,"input_schema":`+schema+`}]`).Expect("content.0.input.to", "Oslo")
}
