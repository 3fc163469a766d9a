package model

import (
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

// attention is the mixer that attends over pages of keys and values.
type attention struct {
	qkv          linear
	qNorm, kNorm []float32 // may be nil
	rope         *engine.Rope
	scale        float32
	window       int // zero for full attention
	out          output
}

type attentionOptions struct {
	qkvBias, outBias bool
	rope             *engine.Rope
	window           int
}

// attention reads a layer's self_attn, and gives it the usual scale.
func (r reader) attention(o attentionOptions) *attention {
	r = r.in("self_attn")
	qWidth := r.Heads * r.HeadDim
	kvWidth := r.KVHeads * r.HeadDim
	a := &attention{rope: o.rope, window: o.window, scale: inverseRoot(float64(r.HeadDim))}
	a.qkv = r.linear(r.Hidden, o.qkvBias, projection{"q_proj", qWidth}, projection{"k_proj", kvWidth}, projection{"v_proj", kvWidth})
	a.out.linear = r.linear(qWidth, o.outBias, projection{"o_proj", r.Hidden})
	return a
}

func inverseRoot(x float64) float32 { return float32(1 / math.Sqrt(x)) }

// readHeadNorms reads the norms of queries and keys from a layer's self_attn.
func (a *attention) readHeadNorms(r reader, query, key string) {
	r = r.in("self_attn")
	a.qNorm = r.norm(query, r.HeadDim)
	a.kNorm = r.norm(key, r.HeadDim)
}

// writeKV appends the keys and values of the normed rows to the pages, and keeps their queries.
func (a *attention) writeKV(b *builder, slot engine.Slot) {
	b.emit(engine.Linear{Out: b.qkv, In: b.normed, W: a.qkv.weight, Bias: a.qkv.bias})
	b.emit(engine.WriteKV{Q: b.q, QKV: b.qkv, QNorm: a.qNorm, KNorm: a.kNorm, Eps: b.Eps, Rope: a.rope, Slot: slot})
}

// attend adds the result of those queries to the residual.
func (a *attention) attend(b *builder, slot engine.Slot) {
	b.emit(engine.Attend{Out: b.attended, Q: b.q, Scale: a.scale, Window: a.window, Whole: b.bidirectional, Slot: slot})
	a.out.addToResidual(b, b.attended)
}
