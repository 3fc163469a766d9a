package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// indexOptions are the fields that describe a family's sparse attention.
type indexOptions struct {
	IndexHeads    int `json:"indexer_n_heads"`
	IndexKeyHeads int `json:"indexer_kv_heads"`
	IndexDim      int `json:"indexer_head_dim"`
	// Budget is how many positions a token attends to, apart from those after its last whole run.
	Budget int `json:"indexer_budget"`
	Ratio  int `json:"indexer_compress_ratio"`
}

func (o indexOptions) checkIndex(rotaryDims int) error {
	err := cmp.Or(
		checkSize("indexer_n_heads", o.IndexHeads, 1024),
		checkSize("indexer_kv_heads", o.IndexKeyHeads, 1),
		checkSize("indexer_head_dim", o.IndexDim, maxHeadDim),
		checkSize("indexer_budget", o.Budget, 1<<16),
		checkSize("indexer_compress_ratio", o.Ratio, maxConvTaps),
	)
	switch {
	case err != nil:
		return err
	case o.Budget%o.Ratio != 0:
		return fmt.Errorf("indexer_budget (%d) is not a multiple of indexer_compress_ratio (%d)", o.Budget, o.Ratio)
	case o.IndexDim%2 != 0 || o.IndexDim < rotaryDims:
		return fmt.Errorf("indexer_head_dim (%d) must be even, and hold the %d rotary dimensions", o.IndexDim, rotaryDims)
	}
	return nil
}

// indexer chooses the runs of positions that each token of an attention layer attends to.
type indexer struct {
	indexOptions
	// keyQueries makes a token's key, and then its queries.
	keyQueries   *engine.Matrix
	qNorm, kNorm []float32
	rope         *engine.Rope
}

// indexer reads a layer's self_attn.indexer.
func (r reader) indexer(o indexOptions, rotary partialRope, rope *engine.Rope) *indexer {
	r = r.in("self_attn.indexer")
	r.rounding = engine.BF16 // Like a router, an indexer is small and decides much.
	queries := o.IndexHeads * o.IndexDim
	rows := slices.Concat(rotary.order(queries, 1, o.IndexDim), rotary.order(0, o.IndexHeads, o.IndexDim))
	x := &indexer{indexOptions: o, rope: rope}
	x.keyQueries = r.linear(r.Hidden, false, projection{"index_qk_proj", len(rows)}).reordered(rows).weight
	x.qNorm = rotary.norm(gemmaNorm(r, "q_layernorm", o.IndexDim))
	x.kNorm = rotary.norm(gemmaNorm(r, "k_layernorm", o.IndexDim))
	return x
}

// queries returns the value in which write leaves them.
func (x *indexer) queries(b *builder) *engine.Value {
	return b.value("index queries", engine.Value{Width: x.IndexHeads * x.IndexDim, Operand: true})
}

// write stores the key of each run that ends among the normed rows.
func (x *indexer) write(b *builder, slot engine.Slot) {
	projected := b.value("index inputs", engine.Value{Width: x.keyQueries.Rows})
	mean := b.value("mean key", engine.Value{Width: x.IndexDim})
	b.emit(engine.Linear{Out: projected, In: b.normed, W: x.keyQueries})
	if x.Ratio == 1 {
		b.emit(engine.Slice{Out: mean, In: projected})
	} else {
		share := slices.Repeat([]float32{1 / float32(x.Ratio)}, x.IndexDim)
		b.convolve(engine.Conv{Out: mean, In: projected, Taps: slices.Repeat([][]float32{share}, x.Ratio), Dilation: 1})
	}
	b.emit(engine.WriteIndex{
		Q: x.queries(b), In: projected, FirstQuery: x.IndexDim, Key: mean,
		QNorm: x.qNorm, KNorm: x.kNorm, Eps: b.Eps, Rope: x.rope, Slot: slot,
	})
}

// choose returns the value with each token's runs.
func (x *indexer) choose(b *builder, slot engine.Slot) *engine.Value {
	runs := b.value("runs", engine.Value{Width: x.Budget / x.Ratio})
	b.emit(engine.ChooseRuns{Out: runs, Q: x.queries(b), Slot: slot})
	return runs
}
