package openai

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

func TestCacheHintsBecomePrefixesToKeep(t *testing.T) {
	messages := func(first, last string) string {
		return `"messages": [{"role": "system", "content": [{"type": "text", "text": "a"` + first + `}]}, {"role": "user", "content": "b"` + last + `}]`
	}
	const hour = `, "cache_control": {"type": "ephemeral", "ttl": "1h"}`
	for fields, want := range map[string]string{
		messages(hour, hour): "[{1 1h0m0s} {-1 1h0m0s}]",
		messages(`, "cache_control": {"type": "ephemeral"}`, "") + `, "prompt_cache_retention": "in_memory"`: "[]",
		messages("", "") + `, "prompt_cache_retention": "24h"`:                                               "[{-1 24h0m0s}]",
		messages(`, "prompt_cache_breakpoint": {"ttl": "12h"}`, "") + `, "prompt_cache_options": {}`:         "[{1 12h0m0s} {-1 30m0s}]",
		messages(`, "prompt_cache_breakpoint": {}`, "") + `, "prompt_cache_options": {"mode": "explicit"}`:   "[{1 30m0s}]",
		messages("", "") + `, "tools": [{"type": "function", "function": {"name": "ls"}` + hour + `}]`:       "[{0 1h0m0s}]",
		messages(`, "cache_control": {"ttl": "soon"}`, ""):                                                   "cache_control.ttl",
		messages("", "") + `, "prompt_cache_retention": "1y"`:                                                "prompt_cache_retention",
	} {
		req, _, err := ParseChat([]byte("{"+fields+"}"), infer.Caller{Model: &infer.Model{}})
		if err != nil {
			if infer.AsError(err).Param != want {
				t.Errorf("%s: %v", fields, err)
			}
			continue
		}
		if got := fmt.Sprint(req.Keep); got != want {
			t.Errorf("%s keeps %s, want %s", fields, got, want)
		}
		if tools := fmt.Sprintf("%s", req.Prompt.Chat.Tools); strings.Contains(tools, "cache_control") {
			t.Errorf("the hint is in the prompt: %s", tools)
		}
	}
	if got := newUsage(infer.Usage{Prompt: 100, Cached: 32, Retained: 96}).PromptDetails; got.Retained != 96 || got.Written != 64 {
		t.Errorf("usage has %+v", got)
	}
}
