package bench

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// draftingPlan has random weights, and a sliding window in its second layer.
func draftingPlan(t *testing.T, fp8 bool) *node.Plan {
	dir := testmodel.WithOptions(t, "qwen3", []byte(`{"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 40}`))
	m, err := model.Open(dir, model.Options{Draft: testmodel.Dir("qwen3-dspark"), Random: true})
	if err != nil {
		t.Fatal(err)
	}
	plan, err := node.NewPlan(m, node.Options{PageSize: 16, CPUThreads: 1, FP8: fp8})
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestStreamsShareThePromptAndWriteToPagesOfTheirOwn(t *testing.T) {
	plan := draftingPlan(t, false)
	l := plan.Layout
	cell := Cell{Context: 110, Streams: 3} // its block crosses into another page
	var written []int32
	for i, seq := range cell.sequences(plan) {
		if want := min(i, 1) * 96; seq.Shared != want {
			t.Errorf("stream %d shares %d positions, want %d", i, seq.Shared, want)
		}
		for g, table := range seq.Blocks {
			written = append(written, table[96/l.PageSize*l.PageBlocks(g):]...)
		}
	}
	slices.Sort(written)
	want := cell.Streams * 2 * (l.PageBlocks(0) + l.PageBlocks(1))
	if len(slices.Compact(written)) != want || int64(slices.Max(written)+1)*int64(l.BlockBytes()) > cell.bytes(plan) {
		t.Errorf("the streams write to the blocks %v, want %d within %d bytes", written, want, cell.bytes(plan))
	}
}

func TestCellsOverALimitAreSkippedAndTheNextRuns(t *testing.T) {
	for _, fp8 := range []bool{false, true} {
		plan := draftingPlan(t, fp8)
		o := Options{Cells: []Cell{{Context: 110, Streams: 3}}, Progress: io.Discard}
		if err := Fit(plan, o); err != nil {
			t.Fatal(err)
		}
		config, err := plan.Load()
		if err != nil {
			t.Fatal(err)
		}
		defer config.Runner.Close()
		o.Cells = slices.Insert(o.Cells, 0, Cell{Context: 110, Streams: 8}, Cell{Context: 1, Streams: 10})
		var steps []SpeculativeStep
		for step, err := range SpeculativeSteps(t.Context(), plan, config, o) {
			if err != nil {
				t.Fatal(err)
			}
			steps = append(steps, step)
		}
		if len(steps) != 3 || !strings.Contains(steps[0].Skipped, "do not fit") || !strings.Contains(steps[1].Skipped, "at most 9 streams") {
			t.Fatalf("got %#v", steps)
		}
		if times := steps[2].StepTimes; times.MostTokens != 8 || times.Seconds <= times.VerifySeconds {
			t.Errorf("got %+v", times)
		}
	}
}

func TestParseCell(t *testing.T) {
	if got, err := ParseCell("64KX16"); err != nil || got != (Cell{Context: 65536, Streams: 16}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "8k", "x4", "8kx0", "8kx-1", "8kx1x1", "8kx9999", "9Mx1"} {
		if _, err := ParseCell(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
