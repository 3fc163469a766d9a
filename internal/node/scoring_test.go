package node

import (
	"context"
	"reflect"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// generate returns a job's scores, and how many of its tokens were cached.
func generate(t *testing.T, loop *batch.Loop, job batch.Job) (scores []sample.Score, cached int) {
	err := loop.Generate(t.Context(), job, batch.Caller{
		Started: func(hit batch.Hit) error {
			cached = hit.LoadedTokens
			return nil
		},
		Scores: func(more []sample.Score) error {
			scores = append(scores, more...)
			return nil
		},
		Tokens: func([]batch.Token, batch.Delays) error { return nil },
	})
	if err != nil {
		t.Error(err)
	}
	return scores, cached
}

// The reference takes one token a step, so its logits do not come from scored rows.
func TestPromptLogprobsAreBitIdenticalColdCachedAndBesideAStream(t *testing.T) {
	const length, alternatives = 70, 3
	store := teststore.Start(t, server.Config{RAMBytes: 64 << 20}).Dial(kvstore.Options{})
	for name, draft := range map[string]string{"qwen3": testmodel.Dir("qwen3-dspark"), "gemma4shared": "", "qwen35": "", "qwen4moe": ""} {
		t.Run(name, func(t *testing.T) {
			plain, reference := testmodel.Open(t, name)
			prompt := reference.Tokens[:length]
			m := must(model.Open(testmodel.Dir(name), model.Options{Draft: draft}))
			defer m.Close()
			limits := batch.Limits{Chunk: 27, SharedChunk: 11, Running: 4}
			plan := must(NewPlan(m, Options{PageSize: 16, Context: 128, CPUThreads: 1, Ngram: true, Limits: limits}))
			if err := plan.Fit(4 * plan.CacheBytes(128)); err != nil {
				t.Fatal(err)
			}
			config := must(plan.Load())
			defer config.Runner.Close()
			config.Store = store
			loop := must(batch.New(config))
			defer loop.Close(context.Background())

			var positions []int
			for position := range length - 1 {
				positions = append(positions, position)
			}
			var want []sample.Score
			for i, logits := range must(trial.Logits(plan.Backend, plain.Program, trial.Setup{PageSize: 64, Chunk: 1}, prompt, positions)) {
				want = append(want, sample.NewScore(logits, prompt[i+1], alternatives))
			}

			job := batch.Job{Prompt: prompt, MaxTokens: 1, PromptLogprobs: new(alternatives)}
			if got, _ := generate(t, loop, job); !reflect.DeepEqual(got, want) {
				t.Error("the cold scores differ")
			}
			var stream sync.WaitGroup
			defer stream.Wait()
			stream.Go(func() {
				_, cached := generate(t, loop, batch.Job{Prompt: reference.Tokens[:length+1], MaxTokens: 12})
				if cached != length {
					t.Errorf("a longer prompt found %d tokens cached", cached)
				}
			})
			if got, _ := generate(t, loop, job); !reflect.DeepEqual(got, want) {
				t.Error("the scores of a cached prompt differ")
			}
		})
	}
}
