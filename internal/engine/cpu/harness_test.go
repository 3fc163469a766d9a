package cpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

type setup struct {
	class                    string
	threads, pageSize, chunk int
	// others is the number of unrelated sequences that share the steps.
	others int
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// logitsAt runs tokens through a model and returns the logits after each of the
// positions. Pages are scattered over memory that starts as NaNs, and those
// behind the window are poisoned again.
func logitsAt(t *testing.T, m *model.Model, s setup, tokens []int32, positions []int) [][]float32 {
	t.Helper()
	random := rand.New(rand.NewPCG(uint64(s.chunk), uint64(s.pageSize)))
	limits := engine.Limits{PageSize: s.pageSize, Tokens: s.chunk * (1 + s.others), Seqs: 1 + s.others}
	runner := must(must(cpu.New(s.class, s.threads)).Load(m.Program, limits))
	defer runner.Close()

	layout := m.Program.KV.Layout(s.pageSize)
	pages, perPage := layout.Pages(len(tokens)), 0
	for g := range layout.Groups {
		perPage += layout.PageBlocks(g)
	}
	free := random.Perm(pages * perPage * limits.Seqs)
	kv := must(device.Host{}.Alloc(len(free) * layout.BlockBytes()))
	defer kv.Free()
	poison := func(block int32) {
		b := kv.Host()[int(block)*layout.BlockBytes():][:layout.BlockBytes()]
		for n := copy(b, "\xff"); n < len(b); n *= 2 {
			copy(b[n:], b[:n])
		}
	}
	seqs := make([]engine.Seq, limits.Seqs)
	for i := range seqs {
		seqs[i].Blocks = make([][]int32, len(layout.Groups))
		for g := range layout.Groups {
			for range pages * layout.PageBlocks(g) {
				seqs[i].Blocks[g], free = append(seqs[i].Blocks[g], int32(free[0])), free[1:]
				poison(seqs[i].Blocks[g][len(seqs[i].Blocks[g])-1])
			}
		}
	}

	var out [][]float32
	main := &seqs[s.others/2]
	for len(out) < len(positions) {
		stop := positions[len(out)] + 1
		count := min(s.chunk, stop-main.Pos)
		for i := range seqs {
			seq := &seqs[i]
			seq.Tokens, seq.Sample, seq.Logits = tokens[:1+random.IntN(count)], nil, nil
			if seq != main && random.IntN(2) == 0 {
				seq.Sample = &sample.Request{}
			}
		}
		if main.Tokens = tokens[main.Pos:][:count]; main.Pos+count == stop {
			main.Sample, main.Logits = &sample.Request{}, make([]float32, m.Config.Vocab)
			out = append(out, main.Logits)
		}
		if _, err := runner.Step(kv, seqs); err != nil {
			t.Fatal(err)
		}
		for i := range seqs {
			seq := &seqs[i]
			for g := range layout.Groups {
				n := layout.PageBlocks(g)
				for _, block := range seq.Blocks[g][layout.FirstPage(g, seq.Pos)*n : layout.FirstPage(g, seq.Pos+len(seq.Tokens))*n] {
					poison(block)
				}
			}
			seq.Pos += len(seq.Tokens)
		}
	}
	return out
}
