package cpu_test

import (
	"fmt"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/transfer/device"
)

// BenchmarkStep times single steps over made-up KV, for profiling. Speed beside
// the machine's limits comes from terrace bench engine.
func BenchmarkStep(b *testing.B) {
	m := must(model.Open(testmodel.Real(b), model.Options{}))
	defer m.Close()
	runner := must(must(cpu.New("auto", machine.Cores())).Load(m.Program, engine.Limits{PageSize: 256, Tokens: 512, Seqs: 1, Context: 8192}))
	defer runner.Close()
	layout := m.Program.KV.Layout(256)
	table := make([]int32, 32)
	for i := range table {
		table[i] = int32(i)
	}
	kv := must(device.Host{}.Alloc(len(table) * layout.BlockBytes()))
	defer kv.Free()
	elements := device.View[uint16](kv.Host())
	for i := range elements {
		elements[i] = 0x3c00 + uint16(i*7%512)
	}
	for _, c := range [][2]int{{1, 16}, {1, 2100}, {1, 7700}, {20, 7680}, {512, 768}} {
		b.Run(fmt.Sprintf("tokens=%d/at=%d", c[0], c[1]), func(b *testing.B) {
			seq := engine.Seq{Tokens: make([]int32, c[0]), Pos: c[1], Blocks: [][]int32{table}, Sample: &sample.Request{}}
			for b.Loop() {
				must(runner.Step(kv, []engine.Seq{seq}))
			}
		})
	}
}
