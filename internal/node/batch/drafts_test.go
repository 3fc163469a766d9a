package batch

import (
	"fmt"
	"slices"
	"sync"
	"testing"
)

func TestRejectedDraftsNeverReachTheStore(t *testing.T) {
	for _, window := range []int{0, 17, recurrent} {
		t.Run(fmt.Sprint("drafting,window=", window), func(t *testing.T) {
			store := newStore(t)
			drafted, accepted := 0, 0
			for theme := range int32(8) {
				first, prompt := newLoop(t, store, window, 1, roomy), text(5+int(theme), theme)
				out := first.mustGenerate(t, prompt, 170)
				drafted, accepted = drafted+out.drafted, accepted+out.accepted
				first.awaitWrites()
				// Another node has only the store's pages, and its engine checks each token in them.
				next := slices.Concat(prompt, out.reply)
				if got := newLoop(t, store, window, 1, roomy).mustGenerate(t, next, 10); got.loaded != (len(next)-1)/pageSize*pageSize {
					t.Errorf("loaded %d of %d tokens", got.loaded, len(next))
				}
			}
			if accepted == 0 || accepted >= drafted {
				t.Errorf("%d of %d drafts were accepted", accepted, drafted)
			}
		})
	}
}

func TestStreamsOnOnePromptShareItsPagesInAStep(t *testing.T) {
	for _, unshared := range []bool{false, true} {
		l := newLoop(t, newStore(t), 0, 8, roomy)
		l.update(func() { l.mu.sched.unshared = unshared })
		prompts := [][]int32{text(100, 1), text(100, 2), text(100, 1), text(100, 2), text(100, 3, 200)}
		for _, prompt := range prompts {
			l.mustGenerate(t, prompt, 1)
		}
		l.engine.gate = make(chan struct{})
		var streams sync.WaitGroup
		for i, prompt := range prompts {
			streams.Go(func() {
				if out, err := l.generate(t.Context(), prompt, 11); err != nil || !slices.Equal(out.reply, wantReply(prompt, 11)) {
					t.Errorf("a stream went wrong: %v", err)
				}
			})
			l.awaitStarted(t, i+1) // so that sharers do not arrive side by side
		}
		close(l.engine.gate)
		streams.Wait()
		// Two pairs share six pages, in all but their first steps.
		if shared := l.engine.shared.Load(); unshared && shared != 0 || !unshared && shared < 2*96*8 {
			t.Errorf("unshared is %v, and %d positions were shared", unshared, shared)
		}
	}
}
