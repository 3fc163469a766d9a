package bench

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
)

func TestStepCostCountsOnlyWorkThatIsDone(t *testing.T) {
	w, q := &engine.Matrix{Rows: 10, Cols: 5}, &engine.Value{Width: 8}
	p := &engine.Program{
		KV:  engine.KVShape{Heads: 1, HeadDim: 4},
		Ops: []engine.Op{engine.Linear{W: w}, engine.Attend{Q: q, Window: 4}, engine.Select{}, engine.Attend{Q: q}, engine.Gated{W: w}},
	}
	// Positions 2 to 4 see 3, 4 and 4 keys through the window, and 5 in all.
	before := cost{flops: 2*3*50 + 4*8*(3+4+4), bytes: 2*50 + 16*5}
	if got := stepCost(p, 2, 3, false); got != before {
		t.Errorf("without a sample: got %+v, want %+v", got, before)
	}
	if got, want := stepCost(p, 2, 3, true), (cost{before.flops + 4*8*5 + 2*50, before.bytes + 16*5 + 2*50}); got != want {
		t.Errorf("with a sample: got %+v, want %+v", got, want)
	}
}
