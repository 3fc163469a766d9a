package model_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

var recurrentModels = []string{"qwen35", "qwen35moe", "qwen4", "qwen4moe"}

func TestStateIsWrittenInItsOwnPartsBeforeSelect(t *testing.T) {
	for _, name := range recurrentModels {
		m, _ := testmodel.Open(t, name)
		if !m.Program.KV.HasState() {
			t.Fatalf("%s has no state group", name)
		}
		state := m.Program.KV.Groups[engine.StateGroup]
		selectAt := slices.IndexFunc(m.Program.Ops, func(op engine.Op) bool {
			_, is := op.(engine.Select)
			return is
		})
		next := 0
		for _, op := range m.Program.Ops[:selectAt] {
			first, count := next, 0
			switch op := op.(type) {
			case engine.Conv:
				first, count = op.Part, op.Parts(state.PartBytes)
			case engine.DeltaRule:
				first, count = op.Part, op.ValueHeads
			}
			if first != next {
				t.Errorf("%s: a %T starts at part %d, want %d", name, op, first, next)
			}
			next += count
		}
		if next != state.Layers {
			t.Errorf("%s writes %d of %d parts before Select", name, next, state.Layers)
		}
	}
}

func TestRecurrentModelsMatchTransformers(t *testing.T) {
	for _, name := range recurrentModels {
		tolerance := tolerance
		if strings.HasPrefix(name, "qwen4") { // whose logits have half the usual spread
			tolerance /= 2
		}
		m, ref := testmodel.Open(t, name)
		expectLogits(t, name, m, ref, tolerance)
		if name != "qwen35moe" && name != "qwen4" {
			continue
		}
		for _, variant := range testmodel.Variants(t, name) {
			m := open(t, testmodel.WithOptions(t, name, variant.Options), model.Options{})
			expectLogits(t, name+" with "+string(variant.Options), m, variant.Reference, tolerance)
		}
	}
}

func TestQwen35MatchesTransformersAtItsRealWidth(t *testing.T) {
	dir := os.Getenv("TERRACE_TEST_REAL_WIDTH")
	if dir == "" {
		t.Skip("needs TERRACE_TEST_REAL_WIDTH, a folder that scripts/make_recurrent_fixtures.py --real-width has written")
	}
	m, ref := testmodel.OpenDir(t, dir)
	expectLogits(t, "Qwen3.5-27B's width", m, ref, tolerance)
}
