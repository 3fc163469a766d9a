package apitest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestResponsesToolChoiceLimitsCallsAndLeavesThePromptAlone(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(callOf("ls", "{}"))
	s.Post(responsesPath, lsAndCat, inputOf(userHi)).Expect("output.0.name", "ls")
	before := s.Prompt()
	allowed := func(mode, tool string) string {
		return fmt.Sprintf(`{"type": "allowed_tools", "mode": %q, "tools": [%s]}`, mode, tool)
	}
	const cat = `{"type": "function", "name": "cat"}`
	for _, choice := range []string{`"none"`, allowed("none", cat), allowed("auto", cat), allowed("auto", `{"type": "web_search"}`)} {
		a := s.Post(responsesPath, lsAndCat, inputOf(userHi), `"max_output_tokens": 60, "tool_choice": `+choice)
		cached := a.Number("usage.input_tokens_details.cached_tokens")
		if !strings.HasPrefix(s.Prompt(), before) || cached < int(testapi.TokensOf(before))-16 || strings.Contains(a.At("output"), `"name":"ls"`) {
			t.Errorf("with %s, got %s", choice, a.Body)
		}
	}
	s.Say("No call.")
	s.Post(responsesPath, lsAndCat, inputOf(userHi), `"tool_choice": `+allowed("auto", cat)).Expect("output.0.content.0.text", "No call.")
}

func TestACustomToolsInputFollowsItsGrammar(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(callOf("roll", `{"input": "seven"}`))
	roll := func(syntax, definition string) testapi.Answer {
		return s.Post(responsesPath, inputOf(userHi), fmt.Sprintf(`"max_output_tokens": 150, "tools": [{"type": "custom", "name": "roll",
			"format": {"type": "grammar", "syntax": %q, "definition": %q}}]`, syntax, definition))
	}
	roll("regex", "six").Expect("output.0.input", "six")
	roll("lark", `start: "s" "ix"`).Expect("output.0.input", "six")
	roll("regex", "[a-z]+").Expect("output.0.input", "seven")
	expectRefusalOf(t, roll("lark", "start: MISSING"), "tools[0].format")
	expectRefusalOf(t, roll("peg", "a"), "tools[0].format.syntax")
}
