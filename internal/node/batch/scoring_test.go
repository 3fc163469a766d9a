package batch

import (
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func scored(prompt []int32, replyTokens int) Job {
	return Job{Prompt: prompt, MaxTokens: replyTokens, PromptLogprobs: new(0)}
}

func (out result) expectScored(t *testing.T, job Job, err error) {
	t.Helper()
	var want []sample.Score
	var h int32
	for i, token := range job.Prompt[1:] {
		h = prefixHash(h, job.Prompt[i])
		want = append(want, scoreOf(h, token))
	}
	if err != nil || !reflect.DeepEqual(out.scores, want) || !slices.Equal(out.reply, wantReply(job.Prompt, job.MaxTokens)) {
		t.Errorf("a prompt of %d got %d scores and the reply %v, or wrong ones: %v", len(job.Prompt), len(out.scores), out.reply, err)
	}
}

func TestAScoredPromptIsComputedEvenIfCachedAndIsCachedAfterwards(t *testing.T) {
	eachOf(t, []int{17, recurrent}, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 3, roomy)
		for _, n := range []int{1, 2, 13, 14, 17, 49} {
			job := scored(text(n, int32(n)), 1)
			for range 2 {
				// It must not ask for a prefill node, and has none.
				var out result
				caller := out.caller()
				caller.RemotePrefillMin = 1
				err := l.Generate(t.Context(), job, caller)
				out.expectScored(t, job, err)
				if out.loaded != 0 || n > 1 && out.miss != pb.MissReason_MISS_REASON_PROMPT_LOGPROBS {
					t.Errorf("a prompt of %d loaded %d, for the reason %v", n, out.loaded, out.miss)
				}
			}
			if out := l.mustGenerate(t, append(job.Prompt, 7), 1); out.loaded != n {
				t.Errorf("a prompt that extends one of %d loaded %d", n, out.loaded)
			}
		}
	})
}

func TestScoredPromptsShareStepsAndAFullDeviceWithStreams(t *testing.T) {
	eachOf(t, []int{40, recurrent}, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 1, roomy)
		var requests sync.WaitGroup
		for theme := range int32(3) {
			requests.Go(func() {
				job := scored(text(70, theme, 35), 20)
				out, err := l.run(t.Context(), job)
				out.expectScored(t, job, err)
			})
			requests.Go(func() {
				prompt := text(40, theme, 35)
				out, err := l.generate(t.Context(), prompt, 50)
				if err != nil || !slices.Equal(out.reply, wantReply(prompt, 50)) {
					t.Errorf("a stream got %v: %v", out.reply, err)
				}
			})
		}
		requests.Wait()
	})
}

func TestAPreemptedPromptGivesEachScoreOnce(t *testing.T) {
	for _, window := range []int{0, 17, recurrent} {
		for _, evicted := range []bool{false, true} {
			l := newLoop(t, newStore(t), window, 2, roomy)
			job := scored(text(100, 1), 2)
			l.mustGenerate(t, job.Prompt, 1) // so the cache has more than the prompt may take
			before := l.engine.tokens.Load()

			// The hook runs under the lock, so it sees the prompt between two steps.
			preempted := false
			l.update(func() {
				check := l.mu.afterChange
				l.mu.afterChange = func(sc *scheduler) {
					for _, s := range sc.active {
						if !preempted && s.scoring != nil && s.scoring.done >= 36 && !s.stepping {
							preempted = true
							sc.preempt(s)
							if evicted { // to this sequence, other keys are the same as lost pages
								s.rekey()
							}
							sc.admitWaiting()
							break
						}
					}
					check(sc)
				}
			})
			out, err := l.run(t.Context(), job)
			out.expectScored(t, job, err)
			want := int64(101)
			if evicted {
				want += 36
			}
			testproc.Eventually(t, "the request leaves", func() bool { return l.Stats().Running == 0 })
			if computed := l.engine.tokens.Load() - before; !preempted || computed != want {
				t.Errorf("window %d, evicted %t: computed %d tokens, want %d", window, evicted, computed, want)
			}
		}
	}
}

// rekey gives a waiting sequence chains that no cache has.
func (s *seq) rekey() {
	for g := range s.kv.chains {
		s.kv.chains[g].root[0]++
		s.kv.chains[g].keys = nil
	}
	s.extendKeys()
}
