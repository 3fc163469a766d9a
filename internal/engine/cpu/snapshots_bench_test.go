package cpu_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// BenchmarkSnapshots reports what snapshots add to a chunk of prefill, with the copy of each that a
// store takes. Chunks with and without them take turns, and the best time of each counts. A snapshot every 16
// tokens is far more than a node takes, and makes the cost stand out from the noise.
func BenchmarkSnapshots(b *testing.B) {
	const pageSize, chunk = 16, 512
	intervals := []int{math.MaxInt, 256, pageSize}
	for _, name := range []string{"qwen3.5-27b", "qwen3.5-35b-a3b"} {
		b.Run(name, func(b *testing.B) {
			m := must(model.Open("../../bench/testdata/"+name+"-4-layers", model.Options{Random: true}))
			defer m.Close()
			limits := engine.Limits{PageSize: pageSize, Tokens: chunk, Seqs: 1, Context: chunk}
			rig := must(trial.New(must(cpu.New("auto", machine.Cores())), m.Program, limits))
			defer rig.Close()
			layout := m.Program.KV.Layout(pageSize)
			n := layout.PageBlocks(engine.StateGroup)
			stored := slices.Repeat([]byte{1}, len(rig.KV.Host()))
			tokens := make([]int32, chunk)
			for i := range tokens {
				tokens[i] = int32(i * 7 % m.Config.Vocab)
			}

			prefill := func(interval int) float64 {
				table := slices.Clone(rig.Seqs[0].Blocks[engine.StateGroup])
				var snapshots []int32
				for end := pageSize; end <= chunk; end += pageSize {
					page := table[(end/pageSize-1)*n:][:n]
					if end%interval == 0 {
						snapshots = append(snapshots, page...)
					} else if end < chunk {
						page[0] = engine.NoPage
					}
				}
				start := time.Now()
				must(rig.Runner.Step(rig.KV, []engine.Seq{{Tokens: tokens, Blocks: [][]int32{rig.Seqs[0].Blocks[0], table}}}))
				for _, block := range snapshots {
					at := int(block) * layout.BlockBytes()
					copy(stored[at:], rig.KV.Host()[at:][:layout.BlockBytes()])
				}
				return time.Since(start).Seconds()
			}
			best := slices.Repeat([]float64{math.Inf(1)}, len(intervals))
			for b.Loop() {
				for i, interval := range intervals {
					best[i] = min(best[i], prefill(interval))
				}
			}
			b.ReportMetric(chunk/best[0], "tokens/s")
			for i := 1; i < len(intervals); i++ {
				b.ReportMetric(100*(best[i]/best[0]-1), fmt.Sprintf("%%every-%d", intervals[i]))
			}
		})
	}
}
