package apitest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestTruncationAutoDropsTheOldestItems(t *testing.T) {
	s := testapi.Start(t, teststack.Options{Context: 512})
	var items []string
	for turn := range 12 {
		items = append(items, fmt.Sprintf(`{"role": "user", "content": "Question %d, which takes some room."}, {"role": "assistant", "content": "ok"}`, turn))
	}
	long := inputOf(append(items, userHi)...) + `, "instructions": "Rules."`
	s.Post(responsesPath, long).Expect("error.code", "context_length_exceeded")
	a := s.Post(responsesPath, long, `"truncation": "auto"`).Expect("status", "completed", "truncation", "auto")
	testapi.ExpectIn(t, s.Prompt(), "Rules.", "Question 11,")
	if strings.Contains(s.Prompt(), "Question 0,") {
		t.Errorf("got\n%s", s.Prompt())
	}
	s.Post(responsesPath+"/input_tokens", long, `"truncation": "auto"`).Expect("input_tokens", a.At("usage.input_tokens"))
}

func TestResponsesUsageReportsWhatItsCacheHintsKeep(t *testing.T) {
	const page = 16
	s := testapi.Start(t, teststack.Options{})
	for i, c := range []struct {
		hint, breakpoint string
		// low and high bound the tokens that are kept. The first message has 200 of about 450.
		low, high int
	}{
		{hint: `"prompt_cache_retention": "in_memory"`},
		{hint: `"prompt_cache_options": {"mode": "explicit"}`},
		{hint: `"prompt_cache_retention": "24h"`, low: 400, high: 500},
		{hint: `"prompt_cache_options": {"ttl": "12h"}`, low: 400, high: 500},
		{hint: `"prompt_cache_options": {"mode": "explicit"}`, breakpoint: `, "prompt_cache_breakpoint": {"mode": "explicit"}`, low: 200 - page, high: 240},
	} {
		text := strings.Repeat(fmt.Sprint(i), 200)
		a := s.Post(responsesPath, c.hint, inputOf(
			`{"role": "developer", "content": [{"type": "input_text", "text": "`+text+`"`+c.breakpoint+`}]}`, `{"role": "user", "content": "`+text+`"}`))
		details := testapi.Parse(t, a.At("usage.input_tokens_details"))
		kept := details.Number("retained_tokens")
		if kept < c.low || kept > c.high || details.Number("cache_write_tokens") != max(kept-details.Number("cached_tokens"), 0) {
			t.Errorf("%s%s gave %s", c.hint, c.breakpoint, details.Body)
		}
	}
	expectRefusalOf(t, s.Post(responsesPath, inputOf(userHi), `"prompt_cache_retention": "1h"`), "prompt_cache_retention")
	expectRefusalOf(t, s.Post(responsesPath, inputOf(userHi), `"prompt_cache_options": {"ttl": "1h"}`), "prompt_cache_options.ttl")
}

func TestPrewarmCachesThePromptAndGeneratesNothing(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	instructions := `"instructions": "` + strings.Repeat("Rules. ", 40) + `"`
	s.Post(responsesPath, instructions, inputOf(userHi), `"prompt_cache_options": {"prewarm": true}`).
		Expect("status", "completed", "output", "[]", "usage.output_tokens", "0")
	if a := s.Post(responsesPath, instructions, inputOf(userHi)); a.Number("usage.input_tokens_details.cached_tokens") < 280 {
		t.Errorf("got %s", a.At("usage"))
	}
}
