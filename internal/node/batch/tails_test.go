package batch

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/transfer/device"
)

// expectComputed wants a prompt to cost so many tokens, and the rest to count as cached.
func (l testLoop) expectComputed(t *testing.T, prompt []int32, want int) result {
	t.Helper()
	before := l.engine.tokens.Load()
	out := l.mustGenerate(t, prompt, 1)
	if got := int(l.engine.tokens.Load() - before); got != want || out.cached() != len(prompt)-want {
		t.Errorf("a prompt of %d computed %d tokens and counted %d as cached, want %d computed", len(prompt), got, out.cached(), want)
	}
	l.awaitWrites()
	return out
}

func TestARepeatComputesOneTokenAndANextTurnOnlyItsOwn(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 8, roomy)
		// Replies end in the prompt's last page, at the end of a page, and several windows on.
		for i, c := range [][2]int{{2, 3}, {7, 30}, {16, 1}, {17, 4}, {40, 9}, {64, 90}, {70, 90}} {
			prompt := text(c[0], int32(i))
			reply := l.mustGenerate(t, prompt, c[1]).reply
			l.awaitWrites()
			if out := l.expectComputed(t, prompt, 1); out.miss != miss.None {
				t.Errorf("a repeat of %d tokens missed for the reason %v", len(prompt), out.miss)
			}
			// No step has taken the reply's last token.
			l.expectComputed(t, slices.Concat(prompt, reply, text(5, 99)), 1+5)
		}
	})
}

func TestAPoolThatFitsOneSequenceReusesItsTail(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 1, Limits{Chunk: 2, SharedChunk: 2, Running: 2, Queued: 2})
		prompt := text(longest-4, 1)
		l.mustGenerate(t, prompt, 3)
		l.awaitWrites()
		l.expectComputed(t, prompt, 1)
		l.expectComputed(t, prompt, 1)
	})
}

func TestAForkReusesTheTokensBeforeIt(t *testing.T) {
	l := newLoop(t, newStore(t), 0, 8, roomy)
	first := text(75, 1, 75)
	l.mustGenerate(t, first, 1)
	for _, c := range []struct {
		fork, cached int
		why          miss.Reason
	}{{70, 70, miss.None}, {40, 40, miss.Diverged}, {17, 17, miss.Diverged}, {3, 0, miss.Cold}} {
		l.awaitWrites()
		if out := l.expectComputed(t, text(75, int32(c.fork), c.fork), 75-c.cached); out.miss != c.why {
			t.Errorf("a fork at %d missed for the reason %v", c.fork, out.miss)
		}
	}
	l.expectComputed(t, first, 1)

	short := text(6, 2)
	reply := l.mustGenerate(t, short, 2).reply
	if out := l.expectComputed(t, slices.Concat(short, reply, first), 1+75); out.miss != miss.NewSuffix {
		t.Errorf("the turn after a short one missed for the reason %v", out.miss)
	}
}

func TestTenantsAndSaltsShareNoTail(t *testing.T) {
	l := newLoop(t, newStore(t), 17, 8, roomy)
	for _, want := range []int{0, 8} {
		for _, job := range []Job{{}, {Tenant: "a"}, {Salt: "a"}} {
			job.Prompt = text(9, 1)
			job.MaxTokens = 1
			if out, err := l.run(t.Context(), job); err != nil || out.loaded != want {
				t.Errorf("tenant %q and salt %q loaded %d tokens, want %d: %v", job.Tenant, job.Salt, out.loaded, want, err)
			}
		}
	}
}

func TestARepeatCopiesFromAStreamThatIsStillRunning(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 4, roomy)
		l.engine.gate = make(chan struct{})
		prompt := text(36, 1)
		var outs [2]result
		var streams sync.WaitGroup
		for i := range outs {
			streams.Go(func() { outs[i], _ = l.generate(t.Context(), prompt, 40) })
			if i == 0 {
				l.engine.gate <- struct{}{} // the prompt's step
			}
			l.awaitStarted(t, i+1)
		}
		close(l.engine.gate)
		streams.Wait()
		want := wantReply(prompt, 40)
		if outs[1].cached() != 35 || !slices.Equal(outs[0].reply, want) || !slices.Equal(outs[1].reply, want) {
			t.Errorf("got %+v", outs)
		}
	})
}

func TestATailFollowsPagesFromTheStore(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 2, roomy)
		prompt := text(75, 1)
		l.expectComputed(t, prompt, 75)
		l.Inspect(func(c devicetier.Catalog) {
			pages, _ := c.Scan(nil, 0, l.config.Blocks+1)
			for _, page := range pages {
				if page.TailTokens == 0 && c.Evict(page.ID, false) != catalog.Removed {
					t.Errorf("page %d stayed", page.Depth)
				}
			}
		})
		if out := l.expectComputed(t, prompt, 1); !slices.Equal(out.origin, slices.Repeat([]kvstore.Tier{kvstore.RAM}, 4)) {
			t.Errorf("the pages came from %v", out.origin)
		}
	})
}

func TestAPrefillNodeGoesOnFromTheDecodeNodesTail(t *testing.T) {
	for _, window := range []int{0, 17, recurrent} {
		for _, hostCount := range []int{1, 2} {
			t.Run(fmt.Sprintf("window=%d,hosts=%d", window, hostCount), func(t *testing.T) {
				stores, addresses := hosts(t, hostCount)
				decode := nodeOn(t, stores[0], window)
				prefill := nodeOn(t, stores[hostCount-1], window)
				first := text(40, 1)
				next := slices.Concat(first, decode.mustGenerate(t, first, 20).reply, text(50, 2))
				decode.awaitWrites()
				before := decode.engine.tokens.Load()

				var out result
				caller := out.caller()
				caller.RemotePrefillMin = 30
				prefiller := &relay{begin: func(need Need, report func(Progress) error) (string, func() error) {
					job := Job{Prompt: next, HeldTokens: need.HeldTokens, LentTokens: need.LentTokens, PeerStores: addresses[:hostCount-1]}
					return []string{"", addresses[hostCount-1]}[hostCount-1], func() error { return prefill.Prefill(t.Context(), job, report) }
				}}
				caller.Prefiller = prefiller
				err := decode.Generate(t.Context(), Job{Prompt: next, MaxTokens: 1}, caller)
				if err := errors.Join(err, prefiller.wait()); err != nil || !slices.Equal(out.reply, wantReply(next, 1)) {
					t.Fatalf("got %v: %v", out.reply, err)
				}
				computed := prefill.engine.tokens.Load() + decode.engine.tokens.Load() - before
				if computed != 1+50 || out.cached() != 59 {
					t.Errorf("computed %d tokens, and counted %d as cached", computed, out.cached())
				}
			})
		}
	}
}

// heldCopies runs a device's own copies only when they are waited for, after a test's function.
type heldCopies struct {
	device.Stream
	queued    [][2]device.Span
	meanwhile func() error
}

func (s *heldCopies) Copy(dst, src device.Span) {
	s.queued = append(s.queued, [2]device.Span{dst, src})
}

func (s *heldCopies) Record() device.Event { return s }

func (s *heldCopies) Wait() error {
	if err := s.meanwhile(); err != nil {
		return err
	}
	for _, c := range s.queued {
		s.Stream.Copy(c[0], c[1])
	}
	return nil
}

func TestACopysSourceOutlastsAFloodOfOtherPrompts(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 1, roomy)
		prompt := text(9, 1)
		l.mustGenerate(t, prompt, 3)
		flooded := false
		l.copies = &heldCopies{Stream: l.copies, meanwhile: func() error {
			for i := range int32(l.config.Blocks) {
				l.mustGenerate(t, []int32{(prompt[0] + 1 + i) % vocab, 0}, 1)
			}
			flooded = true
			return nil
		}}
		if out := l.mustGenerate(t, prompt, 3); out.loaded != 8 || !flooded {
			t.Errorf("loaded %d tokens", out.loaded)
		}
	})
}

func TestAFailedCopyCostsOnlyARecompute(t *testing.T) {
	l := newLoop(t, newStore(t), 17, 2, roomy)
	prompt := text(40, 1)
	l.mustGenerate(t, prompt, 3)
	l.copies = &heldCopies{Stream: l.copies, meanwhile: func() error { return errors.New("the copy failed") }}
	l.expectComputed(t, prompt, 8)
}

func TestAPreemptedStreamResumesInsideItsPage(t *testing.T) {
	for _, window := range []int{0, 17, recurrent} {
		l := newLoop(t, newStore(t), window, 2, roomy)
		l.update(func() {
			check := l.mu.afterChange
			l.mu.afterChange = func(sc *scheduler) {
				if len(sc.active) == 1 && sc.preemptions == 0 && !sc.active[0].stepping && sc.active[0].kv.computed == 45 {
					sc.preempt(sc.active[0])
				}
				check(sc)
			}
		})
		l.mustGenerate(t, text(40, 1), 20)
		if computed := l.engine.tokens.Load(); computed != 40+19 || l.Stats().Preempted != 1 {
			t.Errorf("computed %d tokens, with %d preemptions", computed, l.Stats().Preempted)
		}
	}
}
