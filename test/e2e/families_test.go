package e2e_test

import (
	"bytes"
	"fmt"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// Streams that share a step also share the matmuls of their experts, and draft tokens add rows to those.
func TestOtherStreamsAndDraftsChangeNoAnswer(t *testing.T) {
	for _, name := range []string{"smollm3", "granitemoe", "qwen3moe", "qwen35moe"} {
		t.Run(name, func(t *testing.T) {
			// The bias leaves few tokens, so that replies repeat themselves and give NGRAM something to draft.
			ask := func(p *process, i int) completion {
				prompt := append(tokens(150*(i%3), 1), tokens(30+40*i, i)...)
				return p.complete(prompt, fmt.Sprintf(`"max_tokens": 100, "temperature": %d, "seed": 7, "logit_bias": {"20": 30, "21": 28, "22": 26}`, i%2))
			}
			var want [6]completion
			alone := serve(t, testmodel.Dir(name), t.TempDir(), "--prefill=0", "--cpu-threads=1", "--page-size=1024")
			for i := range want {
				want[i] = ask(alone, i)
			}
			alone.Stop()

			p := serve(t, testmodel.Dir(name), t.TempDir(),
				"--speculative-algorithm=ngram", "--cpu-threads=3", "--page-size=16", "--chunked-prefill-size=37", "--remote-prefill-min=200")
			var streams sync.WaitGroup
			for i := range want {
				streams.Go(func() {
					if !bytes.Equal(ask(p, i).Choices, want[i].Choices) {
						t.Errorf("the answer to prompt %d changed", i)
					}
				})
			}
			streams.Wait()
			if p.metric("gateway", "terrace_gateway_draft_accept_rate") == 0 {
				t.Error("no draft token was accepted")
			}
		})
	}
}
