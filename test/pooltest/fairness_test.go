package pooltest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestShortRequestsPassAHugePrefillWhichStillFinishes(t *testing.T) {
	model := endless(t, "gemma3")
	// This is what the context needs, and leaves no room for a short prompt beside the huge one.
	tight := []string{"--context-length=12288", "--device-cache=3376KiB"}
	for _, c := range []struct {
		name, worker string
		flags        []string
	}{
		{"on a prefill node", "prefill-a", nil},
		{"on a prefill node that it fills", "prefill-a", tight},
		{"on a decode node", "decode-a", nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			names := []string{"store-a", "decode-a", "gateway"}
			if c.worker == "prefill-a" {
				names = append(names, c.worker)
			}
			p := newPool(t, model, names...).with(c.worker, c.flags...).start()
			huge := p.send(request{Prompt: tokens(12200, 0), MaxTokens: 1})
			eventually(t, "the huge prefill is under way", func() bool { return p.sum(computed, c.worker) > 0 })

			// Two are always waiting, so a scheduler that only favours short work would never finish the huge one.
			sent, passed, remote := 0, 0, 0
			next := func() *stream {
				sent++
				return p.send(request{Prompt: tokens(600, sent), MaxTokens: 1})
			}
			waiting := []*stream{next(), next()}
			eventually(t, "the huge request finishes", func() bool {
				waiting = append(waiting, next())
				short := p.finish(waiting[0])
				waiting = waiting[1:]
				if closed(huge.done) {
					return true
				}
				passed++
				if short.origin.PrefillNode != "" {
					remote++
				}
				return false
			})
			p.finish(huge)
			t.Logf("%d requests passed it, %d of them on the prefill node", passed, remote)
			// Three might overtake it at the very end, even if they had waited for it.
			if passed <= 3 {
				t.Errorf("only %d requests passed it", passed)
			}
			for _, s := range waiting {
				p.finish(s)
			}
			p.awaitIdle()
		})
	}
}

func TestATenantThatKeepsTheQueueFullShutsNoOtherOut(t *testing.T) {
	const running, queue = 2, 3
	keys := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(keys, []byte("batch batch-key\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := newPool(t, endless(t, "gemma3"), "store-a", "decode-a", "gateway").
		with("decode", "--max-running-requests=2", "--max-queued-requests=3").with("gateway", "--api-key-file="+keys).start()
	short := request{Prompt: tokens(20, 99), MaxTokens: 4}
	want := p.ask(short)

	var batch []*stream
	for i := range running + queue {
		// The first in the queue is the least urgent.
		r := request{Prompt: tokens(10, i), MaxTokens: forever, Key: "batch-key", Priority: -i}
		batch = append(batch, p.send(r))
		if i < running {
			p.awaitToken(batch[i])
		}
		eventually(t, "the request is on the node", func() bool { return p.sum(queued, "decode") == max(i+1-running, 0) })
	}
	expectRefusal := func(s *stream, why string) {
		t.Helper()
		eventually(t, "the request ends", func() bool { return closed(s.done) })
		// A stream that has had a keep-alive gets the error as an event.
		if got := fmt.Sprint(s.err); !strings.Contains(got, `"overloaded"`) || !strings.Contains(got, why) {
			t.Errorf("got %s", got)
		}
	}
	expectRefusal(p.send(request{Prompt: tokens(10, 50), MaxTokens: 1, Key: "batch-key"}), "this tenant has the most requests waiting")

	if got := p.ask(short); got.answer != want.answer {
		t.Errorf("got %v, want %v", got.answer, want.answer)
	}
	expectRefusal(batch[running], "gave way to a tenant with fewer waiting")
	if n := p.sum("terrace_node_share_preemptions_total", "decode"); n != 1 {
		t.Errorf("%d replies were preempted for it", n)
	}
	// The free slot goes to the batch's most urgent request.
	p.awaitToken(batch[len(batch)-1])
	for _, s := range batch {
		s.disconnect()
	}
	p.awaitIdle()
}
