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
	*builder
	config *DraftConfig
	layers []layer
	// firstLayer is where its layers start in the full group.
	firstLayer int

	fc      *engine.Matrix
	context *engine.Value
}

func newDrafter(c *DraftConfig, w weights) *drafter {
	d := &drafter{builder: newBuilder(c.Config, w), config: c, context: &engine.Value{Width: c.Hidden}}
	for i := range c.Layers {
		d.layers = append(d.layers, d.readLayer(fmt.Sprintf("layers.%d.", i)))
	}
	d.fc = w.matrix("fc.weight", c.Hidden, len(c.Taps)*c.Hidden)
	return d
}

// waits reports whether the draft, which may be nil, needs this layer's output or a later one's.
func (d *drafter) waits(layer int) bool { return d != nil && slices.Max(d.config.Taps) >= layer }

// tap follows a layer of the target. The projection of the taps side by side is a
// sum with a term for each, so no hidden state has to be kept.
func (d *drafter) tap(target *builder, layer int) {
	if !d.waits(layer) {
		return
	}
	if at := slices.Index(d.config.Taps, layer); at >= 0 {
		target.emit(engine.Cast{Out: target.normed, In: target.residual},
			engine.Linear{Out: d.context, In: target.normed, W: columns(d.fc, at*d.Hidden, d.Hidden), Add: at > 0})
	}
	if d.waits(layer + 1) {
		return
	}
	queries := d.Heads * d.HeadDim
	kv := &engine.Value{Width: 2 * d.KVHeads * d.HeadDim}
	target.emit(engine.Norm{Out: target.normed, In: d.context, Weight: d.norm("hidden_norm", d.Hidden), Eps: d.Eps})
	rope := d.ropes[fullLayer].rope(d.HeadDim)
	for i, l := range d.layers {
		project := engine.Linear{Out: kv, In: target.normed, W: &engine.Matrix{
			Rows: kv.Width, Cols: d.Hidden, Read: func(row int, dst []uint16) { l.qkv.Read(queries+row, dst) },
		}}
		if l.qkvBias != nil {
			project.Bias = l.qkvBias[queries:]
		}
		target.emit(project, engine.WriteKV{QKV: kv, KNorm: l.kNorm, Eps: d.Eps, Rope: rope, Slot: engine.Slot{Layer: d.firstLayer + i}})
	}
}

// pass returns the draft's own pass. A checkpoint that has no embedding or output
// layer uses the target's.
func (d *drafter) pass(embed engine.Embed, head *engine.Matrix) *engine.Draft {
	c, w := d.config, d.w
	if embed.Out = d.residual; w.has("embed_tokens.weight") {
		embed.Table, embed.Scale = w.matrix("embed_tokens.weight", c.Vocab, c.Hidden), 1
	}
	if w.has("lm_head.weight") {
		head = w.matrix("lm_head.weight", c.Vocab, c.Hidden)
	}
	out := &engine.Draft{Block: c.Block, Mask: c.Mask, Logits: &engine.Value{Width: c.Vocab}}
	d.emit(embed)
	for i, l := range d.layers {
		attend := d.writeKV(l, 0, engine.Slot{Layer: d.firstLayer + i})
		attend.Whole = true
		d.finishLayer(l, attend)
	}
	d.emit(engine.Norm{Out: d.normed, In: d.residual, Weight: d.norm("norm", c.Hidden), Eps: c.Eps},
		engine.Linear{Out: out.Logits, In: d.normed, W: head})

	latent, operand := &engine.Value{Width: c.MarkovRank}, &engine.Value{Width: c.MarkovRank, Operand: true}
	if c.MarkovRank > 0 {
		out.Chain = []engine.Op{
			engine.Embed{Out: latent, Table: w.matrix("markov_head.markov_w1.weight", c.Vocab, c.MarkovRank), Scale: 1},
			engine.Cast{Out: operand, In: latent},
			engine.Linear{Out: out.Logits, In: operand, W: w.matrix("markov_head.markov_w2.weight", c.Vocab, c.MarkovRank), Add: true},
		}
	}
	if c.Confidence {
		inputs := c.Hidden
		if c.MarkovConfidence {
			inputs += c.MarkovRank
		}
		weight := w.matrix("confidence_head.proj.weight", 1, inputs)
		out.Confidence = &engine.Value{Width: 1}
		d.emit(engine.Linear{Out: out.Confidence, In: d.normed, W: columns(weight, 0, c.Hidden), Bias: w.vector("confidence_head.proj.bias", 1, 0)})
		if c.MarkovConfidence {
			out.Chain = append(out.Chain, engine.Linear{Out: out.Confidence, In: operand, W: columns(weight, c.Hidden, c.MarkovRank), Add: true})
		}
	}
	out.Ops = d.p.Ops
	return out
}

func columns(m *engine.Matrix, first, n int) *engine.Matrix {
	return &engine.Matrix{Rows: m.Rows, Cols: n, Read: func(row int, dst []uint16) {
		whole := make([]uint16, m.Cols)
		m.Read(row, whole)
		copy(dst, whole[first:][:n])
	}}
}
