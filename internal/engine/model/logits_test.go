package model_test

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// tolerance is the most that a logit may differ from that of transformers in float32. Their spread is about 1.5.
const tolerance = 0.15

func open(t *testing.T, dir string, o model.Options) *model.Model {
	t.Helper()
	m, err := model.Open(dir, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func logits(t *testing.T, m *model.Model, ref testmodel.Reference, threads int, setup trial.Setup) [][]float32 {
	t.Helper()
	backend, err := cpu.New("auto", threads)
	if err != nil {
		t.Fatal(err)
	}
	got, err := trial.Logits(backend, m.Program, setup, ref.Tokens, ref.Positions)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// expectLogits also wants the same bits from other chunks, pages, threads and neighbours.
func expectLogits(t *testing.T, name string, m *model.Model, ref testmodel.Reference, tolerance float64) {
	t.Helper()
	got := logits(t, m, ref, 1, trial.Setup{PageSize: 32, Chunk: 100})
	if other := logits(t, m, ref, 2, trial.Setup{PageSize: 48, Chunk: 19, Others: 1}); !slices.EqualFunc(got, other, slices.Equal) {
		t.Errorf("%s: logits change with the batch", name)
	}
	worst := ref.Worst(got)
	t.Logf("%s: largest difference %.4f", name, worst)
	if !(worst <= tolerance) {
		t.Errorf("%s: a logit is off by %v, over the tolerance of %v", name, worst, tolerance)
	}
}

func TestGptOssAndGemma4MatchTransformers(t *testing.T) {
	for _, name := range []string{"gptoss", "gemma4", "gemma4moe", "gemma4shared"} {
		m, ref := testmodel.Open(t, name)
		expectLogits(t, name, m, ref, tolerance)
	}
	for _, name := range []string{"gptoss", "gemma4", "gemma4shared"} {
		for _, variant := range testmodel.Variants(t, name) {
			m := open(t, testmodel.WithOptions(t, name, variant.Options), model.Options{})
			expectLogits(t, name+" with "+string(variant.Options), m, variant.Reference, tolerance)
		}
	}
}
