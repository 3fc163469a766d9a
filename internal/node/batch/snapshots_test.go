package batch

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/kvstore/server"
)

// wholePrompts lets any prompt go in one step.
var wholePrompts = Limits{Chunk: longest, SharedChunk: longest, Running: 8, Queued: 64}

func eachRecurrent(t *testing.T, test func(t *testing.T)) {
	eachOf(t, []int{recurrent}, func(t *testing.T, _ int) { test(t) })
}

// awaitIdle waits until every request has left, which a queued step can delay, and its pages are written.
func (l testLoop) awaitIdle(t *testing.T) {
	t.Helper()
	testproc.Eventually(t, "the loop is idle", func() bool { return l.Stats().Running == 0 })
	l.awaitWrites()
}

// stopAfter generates until the token at an index of the reply, as its stop token.
func (l testLoop) stopAfter(t *testing.T, prompt []int32, index int) []int32 {
	t.Helper()
	want := wantReply(prompt, index+1)
	stop := want[index]
	want = want[:slices.Index(want, stop)+1]
	out, err := l.run(t.Context(), Job{Prompt: prompt, MaxTokens: longest, StopTokens: []int32{stop}})
	if err != nil || !slices.Equal(out.reply, want) {
		t.Errorf("got %v, want %v: %v", out.reply, want, err)
	}
	return want
}

func TestStateHitsAtItsSecondSightingFromEveryTier(t *testing.T) {
	for _, length := range []int{96, 97, 110} {
		s := teststore.Start(t, server.Config{RAMBytes: 1 << 20, DiskBytes: 1 << 20})
		node := func() testLoop { return newLoop(t, s.Dial(kvstore.Options{}), recurrent, 2, wholePrompts) }
		prompt := text(length, 1)
		pages := (length - 1) / pageSize
		expect := func(l testLoop, tier kvstore.Tier) {
			t.Helper()
			out := l.mustGenerate(t, prompt, 40)
			l.awaitWrites()
			if out.loaded != pages*pageSize || out.miss != miss.None || out.origin[pages-1] != tier {
				t.Errorf("a prompt of %d loaded %d from %v, want %v", length, out.loaded, out.origin, tier)
			}
		}
		first := node()
		first.mustGenerate(t, prompt, 40)
		first.awaitWrites()
		expect(first, kvstore.Device)
		expect(node(), kvstore.RAM)
		s.Restart()
		expect(node(), kvstore.Disk)
	}
}

// A device that fits one sequence has no room to borrow, and so ends its steps at the snapshots.
func TestAForkHitsFromItsSecondVisitAndSpoilsNoLongerHit(t *testing.T) {
	for _, sequences := range []int{1, 8} {
		store := newStore(t)
		l := newLoop(t, store, recurrent, sequences, wholePrompts)
		trunk := text(190, 1, 190)
		l.expectComputed(t, trunk, 190)
		if out := l.mustGenerate(t, text(190, 2, 70), 1); out.miss != miss.Diverged {
			t.Errorf("the first branch missed for the reason %v", out.miss)
		}
		l.awaitWrites()
		for theme, node := range []testLoop{l, newLoop(t, store, recurrent, sequences, wholePrompts)} {
			node.expectComputed(t, text(190, int32(3+theme), 70), 190-64)
			node.expectComputed(t, text(191, 9+int32(theme), 180), 191-176)
		}
	}
}

func TestAStateTailServesOnlyAllOfItsTokens(t *testing.T) {
	eachRecurrent(t, func(t *testing.T) {
		l := newLoop(t, newStore(t), recurrent, 8, roomy)
		for i, c := range [][2]int{{2, 3}, {7, 30}, {16, 1}, {17, 4}, {40, 9}, {64, 90}, {70, 90}} {
			prompt := text(c[0], int32(i))
			turn := slices.Concat(prompt, l.mustGenerate(t, prompt, c[1]).reply)
			l.awaitWrites()
			computed := len(turn) - 1
			if inPage := computed % pageSize; inPage > 1 {
				// This parts from the tail at its last token. Its own tail must not replace that one.
				l.expectComputed(t, slices.Concat(turn[:computed-1], text(3, 98)), inPage-1+3)
			}
			l.expectComputed(t, slices.Concat(turn, text(5, 99)), 1+5)
		}
	})
}

// The stop token comes among right drafts, before a step that is already queued, and at a page's end.
func TestTheTurnAfterAStopTokenComputesOnlyItsOwn(t *testing.T) {
	eachRecurrent(t, func(t *testing.T) {
		l := newLoop(t, newStore(t), recurrent, 8, roomy)
		for index := range 2 * pageSize {
			prompt := text(20, int32(index))
			next := slices.Concat(prompt, l.stopAfter(t, prompt, index), text(5, 99))
			l.awaitIdle(t)
			if out := l.mustGenerate(t, next, 3); out.loaded < len(next)-1-5 {
				t.Errorf("after a reply of %d tokens, %d of %d were loaded", index+1, out.loaded, len(next))
			}
		}
	})
}

func TestSeededConversationsWithState(t *testing.T) {
	eachRecurrent(t, func(t *testing.T) {
		store := &flaky{Store: newStore(t)}
		prefill := newLoop(t, store, recurrent, 1, wholePrompts)
		decode := newLoop(t, store, recurrent, 2, Limits{Chunk: 70, SharedChunk: 21, Running: 5, Queued: 64})
		var clients sync.WaitGroup
		for client := range uint64(4) {
			random := rand.New(rand.NewPCG(client, 2))
			clients.Go(func() {
				var history []int32
				for range 15 {
					if len(history) > 130 {
						history = history[:random.IntN(60)]
					}
					history = slices.Concat(history, text(1+random.IntN(3)*11, random.Int32N(2)))
					if random.IntN(2) == 0 {
						history = append(history, decode.stopAfter(t, history, random.IntN(3)*9)...)
						continue
					}
					out, err := decode.handOff(context.Background(), prefill, history, 4)
					if err != nil || !slices.Equal(out.reply, wantReply(history, 4)) {
						t.Errorf("reply to %d tokens is wrong: %v", len(history), err)
					}
					history = append(history, out.reply...)
				}
			})
		}
		clients.Wait()
	})
}

// All but the first arrive during its step, which has skipped the snapshot where they fork.
func TestABurstComputesItsSharedPrefixAtMostTwice(t *testing.T) {
	l := newLoop(t, newStore(t), recurrent, 8, wholePrompts)
	l.engine.gate = make(chan struct{})
	var streams sync.WaitGroup
	for theme := range int32(6) {
		streams.Go(func() {
			prompt := text(150, theme, 64)
			if out, err := l.generate(t.Context(), prompt, 1); err != nil || !slices.Equal(out.reply, wantReply(prompt, 1)) {
				t.Errorf("got %v: %v", out.reply, err)
			}
		})
		testproc.Eventually(t, "the request waits for the first step", func() (ready bool) {
			l.read(func() {
				sc := &l.mu.sched
				ready = len(sc.active) == 1 && sc.active[0].stepping && sc.queued == int(theme)
			})
			return ready
		})
	}
	close(l.engine.gate)
	streams.Wait()
	if got := l.engine.tokens.Load(); got > 2*150+4*(150-64) {
		t.Errorf("computed %d tokens", got)
	}
}

// newRecurrent returns a scheduler for a test to step by hand, with one sequence running.
func newRecurrent(t *testing.T, blocks int, job Job) (*prefiller, *seq) {
	p := &prefiller{newScheduler(new(shape(recurrent)), wholePrompts, blocks), t}
	s := newSeq(p.layout, kvstore.Namespace{}, job)
	if err := p.submit(s); err != nil {
		t.Fatal(err)
	}
	p.admitWaiting()
	p.start(s)
	return p, s
}

func TestAStepTakesOnlyWantedSnapshotsAndNoRoomThatIsOwed(t *testing.T) {
	job := Job{Prompt: text(190, 1)}
	owed := Blocks(new(shape(recurrent)), 190, longest)
	for _, c := range []struct{ blocks, tokens, statePages int }{{owed, 96, 2}, {owed + 3, 144, 3}, {1000, 189, 0}} {
		p, s := newRecurrent(t, c.blocks, job)
		for _, fork := range []int{3, 6, 9} {
			s.kv.checkpoints.Add(fork)
		}
		tokens := p.plan()[0].tokens
		state := &s.kv.chains[windowGroup]
		if tokens != c.tokens || c.statePages > 0 && state.held != c.statePages || state.page(3) != nil || p.room() < 0 {
			t.Errorf("with %d blocks, a step of %d tokens holds %d state pages and leaves room for %d blocks", c.blocks, tokens, state.held, p.room())
		}
	}
}

func TestAFailedStepLeavesNoStateTail(t *testing.T) {
	stop := []sample.Token{{Choice: sample.Choice{ID: 7}}}
	for _, queuedAhead := range []bool{false, true} {
		p, s := newRecurrent(t, 100, Job{Prompt: text(20, 1), Sampling: &sample.Params{}, MaxTokens: 9, StopTokens: []int32{7}})
		p.commit(p.plan(), make([]sample.Token, 1), nil, false)
		parts := p.plan()
		if queuedAhead {
			p.commit(parts, stop, nil, true)
		}
		p.commit(parts, nil, errors.New("the step failed"), false)
		next := newSeq(p.layout, kvstore.Namespace{}, Job{Prompt: slices.Concat(s.tokens, text(3, 2))})
		held := p.tailOf(next, 1).Tokens
		p.leave(s)
		if cached := p.tailOf(next, 1).Tokens; held+cached > 0 || !p.pool.Has(next.kv.chains[windowGroup].keys[0]) {
			t.Errorf("queued ahead is %v, and tails of %d and %d tokens match", queuedAhead, held, cached)
		}
	}
}

func TestAnUnrepeatableProgramQueuesNoStepAhead(t *testing.T) {
	runner := &pipelined{checker: newChecker(shape(recurrent))}
	config := newLoop(t, newStore(t), recurrent, 1, roomy).Config()
	config.Runner = runner
	config.Unrepeatable = true
	l, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close(t.Context())
	testLoop{l, runner.checker}.mustGenerate(t, text(5, 1), 30)
	if repeats := runner.repeats.Load(); repeats > 0 {
		t.Errorf("%d steps were repeated", repeats)
	}
}
