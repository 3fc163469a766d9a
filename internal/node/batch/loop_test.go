package batch

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/kvstore/server"
)

var roomy = Limits{Chunk: 40, SharedChunk: 8, Scored: checkerLimits.Scored, Running: 8, Queued: 64}

func newStore(t *testing.T) *kvstore.Client {
	return teststore.Start(t, server.Config{RAMBytes: 8 << 20}).Dial(kvstore.Options{})
}

func eachShape(t *testing.T, test func(t *testing.T, window int)) {
	eachOf(t, []int{0, 1, 17, 40, recurrent}, test)
}

// eachKVShape leaves out recurrent state, for tests of hits that end wherever a prompt does.
func eachKVShape(t *testing.T, test func(t *testing.T, window int)) {
	eachOf(t, []int{0, 1, 17, 40}, test)
}

func eachOf(t *testing.T, windows []int, test func(t *testing.T, window int)) {
	for _, window := range windows {
		kinds := []string{"plain", "pipelined", "drafting", "drafting,pipelined"}
		if window == recurrent { // both of these run plain steps too
			kinds = []string{"pipelined", "drafting"}
		}
		for _, kind := range kinds {
			t.Run(fmt.Sprintf("window=%d,%s", window, kind), func(t *testing.T) { test(t, window) })
		}
	}
}

func (l testLoop) mustGenerate(t *testing.T, prompt []int32, n int) result {
	t.Helper()
	out, err := l.generate(t.Context(), prompt, n)
	if err != nil || !slices.Equal(out.reply, wantReply(prompt, n)) {
		t.Fatalf("reply to %d tokens is %v, with error %v", len(prompt), out.reply, err)
	}
	return out
}

func TestAHandOffLeavesOneTokenToCompute(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		store := newStore(t)
		prefill, decode := newLoop(t, store, window, 1, roomy), newLoop(t, store, window, 1, roomy)
		for _, n := range []int{1, 2, 16, 17, 18, 96, 97, 150} {
			prompt := text(n, int32(n))
			before := decode.engine.tokens.Load()
			out, err := decode.handOff(t.Context(), prefill, prompt, 1)
			if err != nil || !slices.Equal(out.reply, wantReply(prompt, 1)) {
				t.Fatalf("reply to %d tokens is %v, with error %v", n, out.reply, err)
			}
			if out.loaded != n-1 || decode.engine.tokens.Load() != before+1 {
				t.Errorf("a prompt of %d loaded %d", n, out.loaded)
			}
		}
	})
}

func TestReuseAndItsReasons(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 4, roomy)
		expect := func(prompt []int32, loaded int, miss miss.Reason) []int32 {
			t.Helper()
			out := l.mustGenerate(t, prompt, 30)
			if out.loaded != loaded || out.miss != miss {
				t.Errorf("loaded %d for reason %d, want %d for %d", out.loaded, out.miss, loaded, miss)
			}
			l.awaitWrites()
			return out.reply
		}
		first := text(96, 1, 50)
		reply := expect(first, 0, miss.Cold)
		expect(first, 95, miss.None)
		expect(slices.Concat(first, reply, text(30, 2)), 125, miss.NewSuffix)
		// The first fork finds no window there, and leaves one for the next.
		if window > 1 {
			expect(text(96, 2, 50), 0, miss.Diverged)
		} else if window == 1 { // which needs no earlier page
			expect(text(96, 2, 50), 48, miss.Diverged)
		}
		expect(text(96, 3, 50), 50, miss.Diverged)
	})
}

func TestEqualPromptsAreComputedOnce(t *testing.T) {
	eachKVShape(t, func(t *testing.T, window int) {
		store := newStore(t)
		for _, n := range []int{9, 161, 170, 176} {
			l := newLoop(t, store, window, 8, roomy)
			var streams sync.WaitGroup
			for range 6 {
				streams.Go(func() {
					if _, err := l.generate(t.Context(), text(n, int32(n)), 1); err != nil {
						t.Error(err)
					}
				})
			}
			streams.Wait()
			if got := l.engine.tokens.Load(); got != int64(n-1+6) {
				t.Errorf("prompts of %d computed %d tokens", n, got)
			}
		}
	})
}

func TestRepliesThatOutgrowThePoolTakeTurns(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		sequences := 1
		if window == recurrent { // or the three states alone would not fit
			sequences = 2
		}
		l := newLoop(t, newStore(t), window, sequences, roomy)
		l.engine.gate = make(chan struct{})
		var streams sync.WaitGroup
		for i := range int32(3) {
			streams.Go(func() {
				if out, err := l.generate(t.Context(), text(10, i), 180); err != nil || !slices.Equal(out.reply, wantReply(text(10, i), 180)) {
					t.Errorf("stream %d went wrong: %v", i, err)
				}
			})
		}
		l.awaitStarted(t, 3)
		close(l.engine.gate)
		streams.Wait()
		if l.Stats().Preempted == 0 {
			t.Error("nothing was preempted")
		}
	})
}

func TestSeededWorkloadOnAFlakyStore(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		store := &flaky{Store: newStore(t)}
		prefill := newLoop(t, store, window, 1, Limits{Chunk: 33, SharedChunk: 33, Running: 4, Queued: 64})
		decode := newLoop(t, store, window, 1, Limits{Chunk: 16, SharedChunk: 3, Running: 5, Queued: 64})
		var clients sync.WaitGroup
		for client := range uint64(8) {
			random := rand.New(rand.NewPCG(client, 1))
			clients.Go(func() {
				for range 40 {
					prompt, n := text(1+random.IntN(130), random.Int32N(6), 20*random.IntN(5)), 1+random.IntN(60)
					ctx, cancel := context.WithCancel(t.Context())
					if random.IntN(5) == 0 {
						time.AfterFunc(time.Duration(random.IntN(3000))*time.Microsecond, cancel)
					}
					var out result
					var err error
					if random.IntN(2) == 0 {
						out, err = decode.handOff(ctx, prefill, prompt, n)
					} else {
						out, err = decode.generate(ctx, prompt, n)
					}
					if !errors.Is(err, context.Canceled) && (err != nil || !slices.Equal(out.reply, wantReply(prompt, n))) {
						t.Errorf("reply to %d tokens is wrong: %v", len(prompt), err)
					}
					cancel()
				}
			})
		}
		clients.Wait()
	})
}

func TestAStreamThatStopsDisturbsNoOther(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 4, roomy)
		var streams sync.WaitGroup
		for i := range 4 {
			streams.Go(func() {
				for round := range 10 {
					prompt := text(5+round, int32(i))
					want := wantReply(prompt, 20+7*i+round)
					stop := want[len(want)-1]
					want = want[:slices.Index(want, stop)+1]
					out, err := l.run(t.Context(), Job{Prompt: prompt, MaxTokens: 100, StopTokens: []int32{stop}})
					if !slices.Equal(out.reply, want) {
						t.Errorf("got %v, want %v: %v", out.reply, want, err)
					}
				}
			})
		}
		streams.Wait()
		if p, ok := l.config.Runner.(*pipelined); ok && p.repeats.Load() == 0 && l.config.Speculation.Block == 0 {
			t.Error("no step was queued ahead")
		}
	})
}

func TestBadJobsAndAFullQueueAreRefused(t *testing.T) {
	l := newLoop(t, newStore(t), 0, 4, Limits{Chunk: 8, SharedChunk: 8, Running: 1, Queued: 1})
	greedy := &sample.Params{}
	for _, job := range []Job{
		{}, {Prompt: text(200, 1)}, {Prompt: []int32{vocab}}, {Prompt: []int32{1}, Sampling: greedy},
		{Prompt: []int32{1}, MaxTokens: 1, Sampling: &sample.Params{Bias: map[int32]float32{-1: 1}}},
	} {
		if _, err := l.submit(job); !errors.Is(err, ErrInvalid) {
			t.Errorf("%+v: got %v", job, err)
		}
	}
	for i, want := range []error{nil, nil, ErrBusy} {
		r, err := l.submit(Job{Prompt: []int32{1}})
		if !errors.Is(err, want) {
			t.Fatalf("request %d: got %v", i, err)
		}
		if err == nil {
			defer r.close()
		}
	}
}
