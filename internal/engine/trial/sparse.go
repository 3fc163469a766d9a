package trial

import (
	"github.com/terrace-kv/terrace/internal/engine"
)

// ChooseRuns emits the index of a layer in the full group, and returns the choice of so many
// runs, which has yet to be emitted. The index reads embeddings and no matmul, so that
// rounding does not make backends choose different runs.
func (b *Builder) ChooseRuns(heads, runs, layer int) engine.ChooseRuns {
	const firstQuery = 5
	dim := b.program.KV.Index.Dim
	write := engine.WriteIndex{
		Q: &engine.Value{Width: heads * dim, Operand: true}, In: b.Lookup(firstQuery + heads*dim), FirstQuery: firstQuery,
		Key: b.Lookup(dim), QNorm: b.Vector(dim, 1), KNorm: b.Vector(dim, 1), Eps: 1e-5,
		Rope: newRope(dim), Slot: engine.Slot{Layer: layer},
	}
	b.Emit(write)
	return engine.ChooseRuns{Out: &engine.Value{Width: runs}, Q: write.Q, Slot: write.Slot}
}

// SparseAttention is Attention over the chosen runs. It emits the choice.
func (b *Builder) SparseAttention(heads int, choice engine.ChooseRuns) engine.Attend {
	attend := b.AttentionWith(heads, choice.Slot, AttentionOptions{})
	attend.Runs = choice.Out
	b.Emit(choice)
	return attend
}
