package model

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// drafter writes both halves of a DSpark draft. Its keys and values for the context
// come from the target's hidden states, so the target's pass writes them, into layers
// after its own. The draft's own pass attends to those, and to all of its block.
type drafter struct {
	reader
	config *DraftConfig
	layers []layer
	// firstLayer is where its layers start in the full group.
	firstLayer int
	// targetUnit is the residualUnit of the target's network.
	targetUnit float32

	fc      *engine.Matrix
	context *engine.Value
}

func newDrafter(c *DraftConfig, w weights) *drafter {
	d := &drafter{reader: reader{Config: c.Config, weights: w}, config: c, context: &engine.Value{Width: c.Hidden}}
	for i := range c.Layers {
		d.layers = append(d.layers, c.qwen3().layer(d.in(fmt.Sprint("layers.", i)), i))
	}
	d.fc = d.matrix("fc.weight", c.Hidden, len(c.Taps)*c.Hidden)
	return d
}

// attach puts the draft's layers at the end of the target's full group, and returns its pass.
func (d *drafter) attach(target *network, full *engine.Group) *engine.Draft {
	d.firstLayer = full.Layers
	d.targetUnit = target.residualUnit
	full.Layers += len(d.layers)
	return d.pass(target)
}

func (d *drafter) slot(layer int) engine.Slot { return engine.Slot{Layer: d.firstLayer + layer} }

// waits reports whether the draft, which may be nil, needs this layer's output or a later one's.
func (d *drafter) waits(layer int) bool { return d != nil && slices.Max(d.config.Taps) >= layer }

// tap follows a layer of the target. The projection of the taps side by side is a
// sum with a term for each, so no hidden state has to be kept.
func (d *drafter) tap(target *builder, layer int) {
	if !d.waits(layer) {
		return
	}
	at := slices.Index(d.config.Taps, layer)
	if at >= 0 {
		target.emit(engine.Cast{Out: target.normed, In: target.residual})
		target.emit(engine.Linear{Out: d.context, In: target.normed, W: columns(d.fc, at*d.Hidden, d.Hidden), Add: at > 0})
	}
	if !d.waits(layer + 1) {
		d.writeContext(target)
	}
}

// writeContext writes every draft layer's keys and values from the sum of the taps.
func (d *drafter) writeContext(target *builder) {
	queries := d.Heads * d.HeadDim
	kv := &engine.Value{Width: 2 * d.KVHeads * d.HeadDim}
	eps := d.Eps / (d.targetUnit * d.targetUnit)
	target.emit(engine.Norm{Out: target.normed, In: d.context, Weight: d.norm("hidden_norm", d.Hidden), Eps: eps})
	for i, l := range d.layers {
		a := l.attention()
		qkv := a.qkv
		project := engine.Linear{Out: kv, In: target.normed, W: &engine.Matrix{
			Rows: kv.Width, Cols: d.Hidden, Read: func(row int, dst []uint16) { qkv.weight.Read(queries+row, dst) },
		}}
		if qkv.bias != nil {
			project.Bias = qkv.bias[queries:]
		}
		target.emit(project)
		target.emit(engine.WriteKV{QKV: kv, KNorm: a.kNorm, Eps: d.Eps, Rope: a.rope, Slot: d.slot(i), PageScales: a.pageScales})
	}
}

// pass returns the draft's own pass. A checkpoint that has no embedding or output
// layer uses the target's.
func (d *drafter) pass(target *network) *engine.Draft {
	c := d.config
	b := newBuilder(c.Config)
	b.bidirectional = true
	embed := engine.Embed{Out: b.residual, Table: target.embedding, Scale: target.embeddingScale * target.residualUnit}
	if d.has("embed_tokens.weight") {
		embed.Table = d.matrix("embed_tokens.weight", c.Vocab, c.Hidden)
		embed.Scale = 1
	}
	head := target.head
	if d.has("lm_head.weight") {
		head = d.matrix("lm_head.weight", c.Vocab, c.Hidden)
	}
	out := &engine.Draft{Block: c.Block, Mask: c.Mask, Logits: &engine.Value{Width: c.Vocab}}
	b.emit(embed)
	for i, l := range d.layers {
		l.start(b, d.slot(i))
		l.finish(b, d.slot(i))
	}
	b.norm(b.normed, d.norm("norm", c.Hidden))
	b.emit(engine.Linear{Out: out.Logits, In: b.normed, W: head})

	latent := &engine.Value{Width: c.MarkovRank}
	operand := &engine.Value{Width: c.MarkovRank, Operand: true}
	if c.MarkovRank > 0 {
		out.Chain = []engine.Op{
			engine.Embed{Out: latent, Table: d.matrix("markov_head.markov_w1.weight", c.Vocab, c.MarkovRank), Scale: 1},
			engine.Cast{Out: operand, In: latent},
			engine.Linear{Out: out.Logits, In: operand, W: d.matrix("markov_head.markov_w2.weight", c.Vocab, c.MarkovRank), Add: true},
		}
	}
	if c.Confidence {
		inputs := c.Hidden
		if c.MarkovConfidence {
			inputs += c.MarkovRank
		}
		weight := d.matrix("confidence_head.proj.weight", 1, inputs)
		out.Confidence = &engine.Value{Width: 1}
		b.emit(engine.Linear{Out: out.Confidence, In: b.normed, W: columns(weight, 0, c.Hidden), Bias: d.vector("confidence_head.proj.bias", 1, 0)})
		if c.MarkovConfidence {
			out.Chain = append(out.Chain, engine.Linear{Out: out.Confidence, In: operand, W: columns(weight, c.Hidden, c.MarkovRank), Add: true})
		}
	}
	out.Ops = b.ops
	return out
}

func columns(m *engine.Matrix, first, n int) *engine.Matrix {
	return &engine.Matrix{Rows: m.Rows, Cols: n, Read: func(row int, dst []uint16) {
		whole := make([]uint16, m.Cols)
		m.Read(row, whole)
		copy(dst, whole[first:][:n])
	}}
}
