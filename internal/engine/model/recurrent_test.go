package model_test

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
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
