package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// isRecurrent reports whether a small checkpoint's folder is that of a model with recurrent state.
func isRecurrent(model string) bool {
	return slices.Contains([]string{"qwen35", "qwen35moe", "qwen4", "qwen4moe"}, filepath.Base(model))
}

func TestStateGivesTheSameAnswerOnEveryPath(t *testing.T) {
	t.Parallel()
	t.Run("qwen35", func(t *testing.T) { everyPath(t, testmodel.Dir("qwen35"), tokens(700, 1), 256) })
	t.Run("qwen4moe", func(t *testing.T) {
		everyPath(t, testmodel.Dir("qwen4moe"), tokens(528, 1), 48, append([]string{"--transport=tcp"}, ngram...)...)
	})
}

func TestStateOutlivesItsDecodeNode(t *testing.T) {
	t.Parallel()
	failOver(t, "qwen35", 2000)
}

// The device has room to admit all three requests, but not for their replies.
func TestPreemptionAndDraftsChangeNoState(t *testing.T) {
	t.Parallel()
	for name, deviceCache := range map[string]string{"qwen35": "380KiB", "qwen4": "320KiB"} {
		t.Run(name, func(t *testing.T) {
			// The bias leaves few tokens, so that replies repeat themselves and give NGRAM something to draft.
			ask := func(p *process, i int) completion {
				return p.complete(tokens(20+i, i), fmt.Sprintf(`"max_tokens": 200, "temperature": %d, "seed": 7, "logit_bias": {"20": 30, "21": 28, "22": 26}`, i%2))
			}
			var want [3]completion
			alone := serve(t, testmodel.Dir(name), t.TempDir(), "--prefill=0", "--page-size=1024")
			for i := range want {
				want[i] = ask(alone, i)
			}
			alone.Stop()

			p := serve(t, testmodel.Dir(name), t.TempDir(), "--prefill=0", "--page-size=16", "--context-length=240", "--device-cache="+deviceCache, ngram[0])
			// A busy machine may start the requests too far apart for one round to fill the device.
			eventually(t, "a request is preempted and a draft token accepted", func() bool {
				var streams sync.WaitGroup
				for i := range want {
					streams.Go(func() {
						if !bytes.Equal(ask(p, i).Choices, want[i].Choices) {
							t.Errorf("the answer to prompt %d changed", i)
						}
					})
				}
				streams.Wait()
				return p.metric("decode-0", "terrace_node_parked_total") > 0 && p.metric("gateway", "terrace_gateway_draft_accept_rate") > 0
			})
		})
	}
}

func TestTheCacheCommandsShowAndPinSnapshots(t *testing.T) {
	t.Parallel()
	p := serve(t, testmodel.Dir("qwen35"), t.TempDir(), "--prefill=0", "--page-size=64")
	p.await(`(snapshot=56KiB most_running=64)`)
	file := func(prompt []int) string {
		path := filepath.Join(t.TempDir(), "body.json")
		write(t, path, string(must(json.Marshal(map[string]any{"prompt": prompt}))))
		return path
	}
	expect := func(want string, args ...string) {
		t.Helper()
		out, code := run(t, append(args, "--addr", p.url)...)
		if code != 0 || !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("%s: exit code %d, and no %s in\n%s", strings.Join(args, " "), code, want, out)
		}
	}
	prompt := tokens(360, 1)
	p.complete(prompt, `"max_tokens": 2`)
	p.awaitWritten("decode-0")

	expect(`decode-0 +device +window:state +320-361`, "cache", "ls", "--group=window")
	expect(`store-0 +ram\S* +window:state +256-320`, "cache", "ls")
	expect(`window:state +ram`, "cache", "stats")
	expect(`0-320 .* ram 5 +320 `, "cache", "tree")
	expect(`Every whole page is a hit. The last 40 tokens`, "cache", "explain", file(prompt))
	expect(`The 128 matching tokens from token 0 on are of no use, since no whole window or state snapshot`,
		"cache", "explain", file(slices.Concat(prompt[:130], tokens(70, 2))))
	expect(`Pinned 5 pages and a state snapshot`, "cache", "pin", file(prompt))
	expect(`Pinned pages stay`, "cache", "evict", "--all")
	if got := p.complete(prompt).Terrace; got.Cached.RAM+got.Cached.Disk != 320 {
		t.Errorf("the pinned prompt had the path %s", got)
	}
}
