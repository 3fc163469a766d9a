package model

import (
	"cmp"
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

// kvHeads are a layer's heads of keys and values. Its query heads have the same size.
type kvHeads struct {
	Count int `json:"num_key_value_heads"`
	Dim   int `json:"head_dim"`
}

// attention is the mixer that attends over pages of keys and values.
type attention struct {
	attentionOptions
	qkv          linear
	qNorm, kNorm []float32 // may be nil
	normValues   bool
	scale        float32
	sinks        []float32 // may be nil
	pageScales   engine.KVScales
	out          output
	// source, if set, is the earlier layer whose pages this one reads. Its qkv then makes only queries.
	source *attention
	// indexer is nil unless the attention is sparse.
	indexer *indexer
}

type attentionOptions struct {
	qkvBias, outBias bool
	rope             *engine.Rope
	window           int     // zero for full attention
	heads            kvHeads // zero for those of the Config
	// valuesFromKeys says that the layer has no v_proj.
	valuesFromKeys bool
	// gated says that q_proj also makes a gate for each output. The family must move those rows to the end of qkv.
	gated bool
}

// attention reads a layer's self_attn, and gives it the usual scale.
func (r reader) attention(o attentionOptions) *attention {
	r = r.in("self_attn")
	o.heads = cmp.Or(o.heads, kvHeads{r.KVHeads, r.HeadDim})
	qWidth := r.Heads * o.heads.Dim
	kvWidth := o.heads.Count * o.heads.Dim
	projections := []projection{{"q_proj", qWidth}, {"k_proj", kvWidth}}
	if o.gated {
		projections[0].rows *= 2
	}
	if !o.valuesFromKeys {
		projections = append(projections, projection{"v_proj", kvWidth})
	}
	a := &attention{attentionOptions: o, scale: inverseRoot(float64(o.heads.Dim))}
	a.qkv = r.linear(r.Hidden, o.qkvBias, projections...)
	a.out.linear = r.linear(qWidth, o.outBias, projection{"o_proj", r.Hidden})
	a.pageScales.Key = r.pageScale("k_scale", "k_proj.k_scale", "attn.k_scale", "k_proj.output_scale", "kv_scale")
	a.pageScales.Value = r.pageScale("v_scale", "v_proj.v_scale", "attn.v_scale", "v_proj.output_scale", "kv_scale")
	return a
}

// sharingAttention reads the self_attn of a layer that is like an earlier one, but attends to that one's keys and values.
func (r reader) sharingAttention(source *attention) *attention {
	r = r.in("self_attn")
	qWidth := r.Heads * source.heads.Dim
	a := &attention{attentionOptions: source.attentionOptions, scale: source.scale, pageScales: source.pageScales, source: source}
	a.valuesFromKeys = false
	a.qkv = r.linear(r.Hidden, a.qkvBias, projection{"q_proj", qWidth})
	a.out.linear = r.linear(qWidth, a.outBias, projection{"o_proj", r.Hidden})
	if source.qNorm != nil {
		a.qNorm = r.norm("q_norm", a.heads.Dim)
	}
	// Checkpoints may still have the layer's own, which transformers drops too.
	r.skip("k_proj", "v_proj", "k_norm", "v_norm", "k_scale", "v_scale", "kv_scale", "attn.k_scale", "attn.v_scale")
	return a
}

// pageScale reads a scale for FP8 pages under the first of its names that is there. Without any, it returns zero.
func (r reader) pageScale(names ...string) float32 {
	for _, name := range names {
		if r.has(name) {
			return r.weights.pageScale(r.prefix + name)
		}
	}
	return 0
}

func inverseRoot(x float64) float32 { return float32(1 / math.Sqrt(x)) }

// readHeadNorms reads the norms of queries and keys from a layer's self_attn.
func (a *attention) readHeadNorms(r reader, query, key string) {
	r = r.in("self_attn")
	a.qNorm = r.norm(query, a.heads.Dim)
	a.kNorm = r.norm(key, a.heads.Dim)
}

// queries returns the value in which write leaves them.
func (a *attention) queries(b *builder) *engine.Value {
	return b.value("queries", engine.Value{Width: b.Heads * a.heads.Dim, Operand: true})
}

// projected returns the value in which write leaves the result of qkv.
func (a *attention) projected(b *builder) *engine.Value {
	return b.value("qkv", engine.Value{Width: a.qkv.weight.Rows})
}

// write appends the keys and values of the normed rows to the pages, if the layer has its own, and keeps their queries.
func (a *attention) write(b *builder, slot engine.Slot) []*engine.Value {
	qkv := a.projected(b)
	b.emit(engine.Linear{Out: qkv, In: b.normed, W: a.qkv.weight, Bias: a.qkv.bias})
	b.emit(engine.WriteKV{
		Q: a.queries(b), QKV: qkv, QNorm: a.qNorm, KNorm: a.kNorm, Eps: b.Eps, Rope: a.rope, Slot: slot,
		ValuesFromKeys: a.valuesFromKeys, NormValues: a.normValues, QueriesOnly: a.source != nil, PageScales: a.pageScales,
	})
	kept := []*engine.Value{a.queries(b)}
	if a.gated {
		kept = append(kept, qkv)
	}
	if a.indexer != nil {
		a.indexer.write(b, slot)
		kept = append(kept, a.indexer.queries(b))
	}
	return kept
}

// read adds the result of those queries to the residual.
func (a *attention) read(b *builder, slot engine.Slot) {
	queries := a.queries(b)
	attended := b.value("attended", *queries)
	var runs *engine.Value
	if a.indexer != nil {
		runs = a.indexer.choose(b, slot)
	}
	b.emit(engine.Attend{
		Out: attended, Q: queries, Scale: a.scale, Window: a.window, Whole: b.bidirectional, Slot: slot,
		Sinks: a.sinks, PageScales: a.pageScales, Runs: runs,
	})
	if a.gated {
		qkv := a.projected(b)
		b.emit(engine.Gate{Out: attended, Gates: qkv, Up: attended, Act: engine.Sigmoid, First: qkv.Width - attended.Width})
	}
	a.out.addToResidual(b, attended)
}
