package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/kvstore/server"
	"github.com/terrace-kv/terrace/transfer"
)

const smallStorePages = 80

func smallStore(t *testing.T) *teststore.Store {
	return teststore.Start(t, server.Config{RAMBytes: smallStorePages * storePage})
}

// flood has a store evict all that it readily would.
func flood(t *testing.T, store peers.Store) {
	t.Helper()
	pages := make([]kvstore.Page, smallStorePages)
	for i := range pages {
		pages[i] = kvstore.Page{Key: kvstore.Key{}.Next([]int32{int32(i)}), Data: transfer.Bytes(make([]byte, storePage))}
	}
	if stored, err := store.Put(t.Context(), pages); err != nil || slices.Contains(stored, false) {
		t.Fatalf("stored %v: %v", stored, err)
	}
}

// eachWindow has a model without a window, with one that needs no page, with one of three pages, and with state.
func eachWindow(t *testing.T, test func(*testing.T, int)) {
	for _, window := range []int{0, 1, 40, recurrent} {
		t.Run(fmt.Sprint("window=", window), func(t *testing.T) { test(t, window) })
	}
}

func hintedJob(prompt []int32, tokens int) Job {
	return Job{Prompt: prompt, MaxTokens: 2, Keep: []Keep{{Tokens: tokens, For: time.Hour}}}
}

// retained runs a job, through a prefill node if there is one, and returns the tokens that were granted.
func (l testLoop) retained(t *testing.T, job Job, prefill *testLoop) (tokens int) {
	t.Helper()
	lease, endLease := context.WithCancel(t.Context())
	defer endLease()
	var out result
	caller := out.caller()
	caller.Started = func(hit Hit) error {
		tokens = hit.RetainedTokens
		return nil
	}
	relayed := &relay{begin: func(_ Need, report func(Progress) error) (string, func() error) {
		return "", func() error { return prefill.Prefill(lease, job, report) }
	}}
	if prefill != nil {
		caller.RemotePrefillMin = 1
		caller.Prefiller = relayed
	}
	err := errors.Join(l.Generate(t.Context(), job, caller), relayed.wait())
	if err != nil || !slices.Equal(out.reply, wantReply(job.Prompt, 2)) {
		t.Fatalf("got the reply %v: %v", out.reply, err)
	}
	testproc.Eventually(t, "the request has left", func() bool { return l.Stats().Running == 0 })
	l.awaitWrites()
	return tokens
}

// expectStored checks how much of a prompt a new node finds.
func expectStored(t *testing.T, l testLoop, job Job, want int) {
	t.Helper()
	job.MaxTokens = 2
	out, err := l.run(t.Context(), job)
	if err != nil || out.cached() != want || !slices.Equal(out.reply, wantReply(job.Prompt, 2)) {
		t.Errorf("%d tokens were cached, want %d: %v", out.cached(), want, err)
	}
}

func TestAHintedPrefixIsUsableAfterAllElseIsEvicted(t *testing.T) {
	eachWindow(t, func(t *testing.T, window int) {
		for _, handOff := range []bool{false, true} {
			host := smallStore(t)
			store := host.Dial(kvstore.Options{})
			var prefill *testLoop
			if handOff {
				prefill = new(newLoop(t, store, window, 1, roomy))
			}
			if got := newLoop(t, store, window, 1, roomy).retained(t, hintedJob(text(150, 1), 70), prefill); got != 64 {
				t.Errorf("%d tokens were granted", got)
			}
			testproc.Eventually(t, "the hand-off's lease ends", func() bool { return host.Metric("bytes", "in_use") == 0 })
			flood(t, store)
			expectStored(t, newLoop(t, store, window, 1, roomy), Job{Prompt: text(150, 1)}, 64)
		}
	})
}

func TestAHintedPromptServesItsRepeatAndATurnThatRewritesItsEnd(t *testing.T) {
	eachWindow(t, func(t *testing.T, window int) {
		store := smallStore(t).Dial(kvstore.Options{})
		prompt := text(5*pageSize+2, 1)
		if got := newLoop(t, store, window, 1, roomy).retained(t, hintedJob(prompt, len(prompt)), nil); got != 5*pageSize {
			t.Errorf("%d tokens were granted", got)
		}
		flood(t, store)
		expectStored(t, newLoop(t, store, window, 1, roomy), Job{Prompt: prompt}, 5*pageSize)
		expectStored(t, newLoop(t, store, window, 1, roomy), Job{Prompt: slices.Concat(prompt[:len(prompt)-5], text(20, 2))}, 4*pageSize)
	})
}

func TestAHintIsNotGrantedWhereACachedPrefixHasNoSnapshot(t *testing.T) {
	store := smallStore(t).Dial(kvstore.Options{})
	l, prompt := newLoop(t, store, recurrent, 1, roomy), text(150, 1)
	l.retained(t, Job{Prompt: prompt, MaxTokens: 2}, nil)
	if got := l.retained(t, hintedJob(prompt, 70), nil); got != 0 {
		t.Errorf("%d tokens were granted", got)
	}
}

func TestAHintStoresWhatOnlyTheDeviceHas(t *testing.T) {
	eachWindow(t, func(t *testing.T, window int) {
		store := smallStore(t).Dial(kvstore.Options{})
		l := newLoop(t, store, window, 2, roomy)
		// The second prompt leaves a window at the fork.
		for _, prompt := range [][]int32{slices.Concat(text(70, 1), text(30, 3)), text(150, 1)} {
			l.retained(t, Job{Prompt: prompt, MaxTokens: 2}, nil)
		}
		flood(t, store)
		if got := l.retained(t, hintedJob(text(150, 1), 70), nil); got != 64 {
			t.Errorf("%d tokens were granted", got)
		}
		expectStored(t, newLoop(t, store, window, 1, roomy), Job{Prompt: slices.Concat(text(70, 1), text(30, 2))}, 64)
	})
}

func TestAHintReachesEveryHostThatHasAPartOfThePrefix(t *testing.T) {
	eachWindow(t, func(t *testing.T, window int) {
		first, second := smallStore(t), smallStore(t)
		nodeOn(t, first, window).retained(t, Job{Prompt: text(50, 1), MaxTokens: 2}, nil)
		job := hintedJob(text(150, 1), 100)
		job.PeerStores = []string{first.Addr}
		if got := nodeOn(t, second, window).retained(t, job, nil); got != 96 {
			t.Errorf("%d tokens were granted", got)
		}
		flood(t, first.Dial(kvstore.Options{}))
		flood(t, second.Dial(kvstore.Options{}))
		expectStored(t, nodeOn(t, second, window), Job{Prompt: text(100, 1), PeerStores: job.PeerStores}, 96)
	})
}

// failingKeeper fails each hint, but only after a page has been written.
type failingKeeper struct {
	*hooked
	written chan struct{}
}

func (k failingKeeper) Keep(context.Context, kvstore.Hint) ([]bool, error) {
	<-k.written
	return nil, errFlaky
}

func TestAHintHoldsUpNoStepAndItsFailureGrantsNothing(t *testing.T) {
	client := newStore(t)
	store := failingKeeper{hook(client), make(chan struct{})}
	wrote := sync.OnceFunc(func() { close(store.written) })
	store.put = func(ctx context.Context, pages []kvstore.Page) ([]bool, error) {
		wrote()
		return client.Put(ctx, pages)
	}
	l := newLoop(t, store, 0, 1, roomy)
	var out result
	caller := out.caller()
	caller.Started = func(hit Hit) error {
		select {
		case <-store.written:
		default:
			t.Error("the engine waited for the hint's answer")
		}
		if hit.RetainedTokens != 0 {
			t.Errorf("%d tokens were granted", hit.RetainedTokens)
		}
		return nil
	}
	if err := l.Generate(t.Context(), hintedJob(text(100, 1), 100), caller); err != nil {
		t.Error(err)
	}
}
