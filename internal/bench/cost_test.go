package bench

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
)

func TestStepCostCountsOnlyWorkThatIsDone(t *testing.T) {
	w, q := &engine.Matrix{Rows: 10, Cols: 5}, &engine.Value{Width: 8}
	p := &engine.Program{
		KV:  engine.KVShape{Heads: 1, HeadDim: 4, Groups: []engine.Group{{Layers: 1}}},
		Ops: []engine.Op{engine.Linear{W: w}, engine.Attend{Q: q, Window: 4}, engine.Select{}, engine.Attend{Q: q}, engine.Gated{W: w}},
	}
	// Positions 2 to 4 see 3, 4 and 4 keys through the window, and 5 in all.
	before := cost{flops: 2*3*50 + 4*8*(3+4+4), bytes: 2*50 + 16*5}
	expectCost(t, p, false, before)
	expectCost(t, p, true, cost{before.flops + 4*8*5 + 2*50, before.bytes + 16*5 + 2*50})
}

// expectCost checks a step over positions 2 to 4.
func expectCost(t *testing.T, p *engine.Program, sampled bool, want cost) {
	t.Helper()
	got, err := stepCost(p, 2, 3, sampled)
	if got != want || err != nil {
		t.Errorf("sampled %v: got %+v and %v, want %+v", sampled, got, err, want)
	}
}

func TestStepCostCountsOnlyActiveExperts(t *testing.T) {
	const experts, active, hidden, width = 16, 2, 10, 7
	p := &engine.Program{Ops: []engine.Op{engine.Experts{
		Router: &engine.Matrix{Rows: experts, Cols: hidden},
		GateUp: &engine.Matrix{Rows: experts * 2 * width, Cols: hidden},
		Down:   &engine.Matrix{Rows: experts * hidden, Cols: width},
		Active: active,
	}}}
	const weights = experts*hidden + active*3*width*hidden
	expectCost(t, p, true, cost{flops: 2 * 3 * weights, bytes: 2 * weights})
}

func TestStepCostCountsStateAndOnlyChosenRuns(t *testing.T) {
	wide := func(n int) *engine.Value { return &engine.Value{Width: n} }
	recurrent := &engine.Program{Ops: []engine.Op{
		engine.Conv{Out: wide(10), Taps: make([][]float32, 4), Dilation: 2},
		engine.DeltaRule{DeltaShape: engine.DeltaShape{KeyHeads: 1, KeyDim: 5, ValueHeads: 2, ValueDim: 7}},
	}}
	expectCost(t, recurrent, true, cost{flops: 3 * (2*4*10 + 6*70), bytes: 2 * (2*6*10 + 4*70)})

	sparse := &engine.Program{
		KV:  engine.KVShape{Heads: 1, HeadDim: 4, Groups: []engine.Group{{Layers: 1}}, Index: engine.IndexShape{Dim: 6, Ratio: 2}},
		Ops: []engine.Op{engine.ChooseRuns{Out: wide(1), Q: wide(12)}, engine.Attend{Q: wide(8), Runs: wide(1)}},
	}
	// Positions 3 and 4 score two runs each. Positions 2 to 4 see 3, 2 and 3 keys.
	expectCost(t, sparse, true, cost{flops: 2*12*(2+2) + 4*8*(3+2+3), bytes: 2*6*2 + 16*3})
}

type convolve struct{ engine.Op }

func TestStepCostRefusesAnUnknownOperation(t *testing.T) {
	_, err := stepCost(&engine.Program{Ops: []engine.Op{convolve{}}}, 0, 1, true)
	if err == nil || !strings.Contains(err.Error(), "convolve") {
		t.Errorf("got %v", err)
	}
}
