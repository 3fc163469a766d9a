package model

import (
	"fmt"
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// weights hands out tensors by their checkpoint names.
type weights interface {
	// has reports whether a tensor that may be left out is there.
	has(name string) bool
	matrix(name string, rows, cols int) *engine.Matrix
	// vector returns the values of a norm or a bias, which a random model draws
	// around neutral.
	vector(name string, n int, neutral float32) []float32
}

// layer holds one layer's weights, which a looped model uses more than once.
type layer struct {
	attentionNorm, mlpNorm   []float32
	afterAttention, afterMLP []float32 // Gemma's
	qNorm, kNorm             []float32
	qkv, out, gateUp, down   *engine.Matrix
	qkvBias, outBias         []float32
	gateUpBias, downBias     []float32
}

// builder writes the forward pass that every architecture shares.
type builder struct {
	*Config
	w weights
	p engine.Program

	residual, normed, qkv, q, attended, gated, branch *engine.Value
	rotations                                         map[ropeConfig]*engine.Rope
}

func newBuilder(c *Config, w weights) *builder {
	return &builder{
		Config: c, w: w, rotations: map[ropeConfig]*engine.Rope{},
		residual: &engine.Value{Width: c.Hidden},
		branch:   &engine.Value{Width: c.Hidden},
		normed:   &engine.Value{Width: c.Hidden, Operand: true},
		qkv:      &engine.Value{Width: (c.Heads + 2*c.KVHeads) * c.HeadDim},
		q:        &engine.Value{Width: c.Heads * c.HeadDim, Operand: true},
		attended: &engine.Value{Width: c.Heads * c.HeadDim, Operand: true},
		gated:    &engine.Value{Width: c.Intermediate, Operand: true},
	}
}

// program builds the forward pass, for a draft too unless that is nil.
func (c *Config) program(w weights, draft *drafter) *engine.Program {
	b := newBuilder(c, w)
	b.p.Logits = &engine.Value{Width: c.Vocab}
	b.p.KV = engine.KVShape{Heads: c.KVHeads, HeadDim: c.HeadDim, Groups: []engine.Group{{}}}

	embed := engine.Embed{Out: b.residual, Table: w.matrix("model.embed_tokens.weight", c.Vocab, c.Hidden), Scale: 1}
	if c.arch.gemma {
		embed.Scale = float32(math.Sqrt(float64(c.Hidden)))
	}
	layers := make([]layer, c.Layers)
	for i := range layers {
		layers[i] = b.readLayer(fmt.Sprintf("model.layers.%d.", i))
	}
	finalNorm, head := b.norm("model.norm", c.Hidden), embed.Table
	if !c.Tied {
		head = w.matrix("lm_head.weight", c.Vocab, c.Hidden)
	}

	var slots []engine.Slot
	for i := range c.Loops * c.Layers {
		slots = append(slots, b.slot(c.windows[i%c.Layers]))
	}
	if full := &b.p.KV.Groups[0]; draft != nil {
		draft.firstLayer, full.Layers = full.Layers, full.Layers+draft.Layers
		b.p.Draft = draft.pass(embed, head)
	}

	b.emit(embed)
	draft.tap(b, -1)
	for i, slot := range slots {
		l := layers[i%c.Layers]
		attend := b.writeKV(l, c.windows[i%c.Layers], slot)
		if i == len(slots)-1 && !draft.waits(i) {
			b.emit(engine.Select{Values: []*engine.Value{b.residual, b.q}})
		}
		b.finishLayer(l, attend)
		if next := i + 1; next < len(slots) && next%c.Layers == 0 && !c.SkipLoopNorm {
			b.emit(engine.Norm{Out: b.residual, In: b.residual, Weight: finalNorm, Eps: c.Eps})
		}
		draft.tap(b, i)
	}
	if draft.waits(len(slots) - 1) {
		b.emit(engine.Select{Values: []*engine.Value{b.residual}})
	}
	b.emit(engine.Norm{Out: b.normed, In: b.residual, Weight: finalNorm, Eps: c.Eps},
		engine.Linear{Out: b.p.Logits, In: b.normed, W: head})
	return &b.p
}

func (b *builder) emit(ops ...engine.Op) { b.p.Ops = append(b.p.Ops, ops...) }

// writeKV starts a layer, and returns the attention that comes next.
func (b *builder) writeKV(l layer, window int, slot engine.Slot) engine.Attend {
	rope, scalar := b.ropes[fullLayer], float64(b.HeadDim)
	if window > 0 {
		rope = b.ropes[slidingLayer]
	}
	if b.rotations[rope] == nil {
		b.rotations[rope] = rope.rope(b.HeadDim)
	}
	if b.arch.gemma {
		scalar = b.QueryScalar
	}
	b.emit(engine.Norm{Out: b.normed, In: b.residual, Weight: l.attentionNorm, Eps: b.Eps},
		engine.Linear{Out: b.qkv, In: b.normed, W: l.qkv, Bias: l.qkvBias},
		engine.WriteKV{Q: b.q, QKV: b.qkv, QNorm: l.qNorm, KNorm: l.kNorm, Eps: b.Eps, Rope: b.rotations[rope], Slot: slot})
	return engine.Attend{Out: b.attended, Q: b.q, Scale: float32(1 / math.Sqrt(scalar)), Window: window, Slot: slot}
}

func (b *builder) finishLayer(l layer, attend engine.Attend) {
	b.emit(attend)
	b.project(b.attended, l.out, l.outBias, l.afterAttention)
	b.emit(engine.Norm{Out: b.normed, In: b.residual, Weight: l.mlpNorm, Eps: b.Eps},
		engine.Gated{Out: b.gated, In: b.normed, W: l.gateUp, Bias: l.gateUpBias, Act: activations[b.Act]})
	b.project(b.gated, l.down, l.downBias, l.afterMLP)
}

// slot gives a layer its place in a page group. Prefixes are matched along the
// full group, so a model in which every layer slides keeps them all there.
func (b *builder) slot(window int) engine.Slot {
	group := 0
	if window > 0 && slices.Contains(b.windows, 0) {
		if group = 1; len(b.p.KV.Groups) == 1 {
			b.p.KV.Groups = append(b.p.KV.Groups, engine.Group{Window: window})
		}
	}
	b.p.KV.Groups[group].Layers++
	return engine.Slot{Group: group, Layer: b.p.KV.Groups[group].Layers - 1}
}

// project adds a branch's output to the residual, through a norm if there is one.
func (b *builder) project(in *engine.Value, w *engine.Matrix, bias, norm []float32) {
	if norm == nil {
		b.emit(engine.Linear{Out: b.residual, In: in, W: w, Bias: bias, Add: true})
		return
	}
	b.emit(engine.Linear{Out: b.branch, In: in, W: w, Bias: bias},
		engine.Norm{Out: b.residual, In: b.branch, Weight: norm, Eps: b.Eps, Add: true})
}

func (b *builder) readLayer(prefix string) (l layer) {
	attn, mlp := prefix+"self_attn.", prefix+"mlp."
	qWidth, kvWidth := b.Heads*b.HeadDim, b.KVHeads*b.HeadDim
	l.qkv, l.qkvBias = b.stack(b.Hidden, b.arch.qkvBias || b.AttentionBias,
		part{attn + "q_proj", qWidth}, part{attn + "k_proj", kvWidth}, part{attn + "v_proj", kvWidth})
	l.out, l.outBias = b.stack(qWidth, !b.arch.qkvBias && b.AttentionBias, part{attn + "o_proj", b.Hidden})
	l.gateUp, l.gateUpBias = b.stack(b.Hidden, b.MLPBias, part{mlp + "gate_proj", b.Intermediate}, part{mlp + "up_proj", b.Intermediate})
	l.down, l.downBias = b.stack(b.Intermediate, b.MLPBias, part{mlp + "down_proj", b.Hidden})

	l.attentionNorm = b.norm(prefix+"input_layernorm", b.Hidden)
	l.mlpNorm = b.norm(prefix+"post_attention_layernorm", b.Hidden)
	if b.arch.gemma {
		l.afterAttention = l.mlpNorm
		l.mlpNorm = b.norm(prefix+"pre_feedforward_layernorm", b.Hidden)
		l.afterMLP = b.norm(prefix+"post_feedforward_layernorm", b.Hidden)
	}
	if b.arch.qkNorms {
		l.qNorm, l.kNorm = b.norm(attn+"q_norm", b.HeadDim), b.norm(attn+"k_norm", b.HeadDim)
	} else if b.NanbeigeQKNorms {
		l.qNorm, l.kNorm = b.norm(attn+"q_layernorm", b.HeadDim), b.norm(attn+"k_layernorm", b.HeadDim)
	}
	return l
}

func (b *builder) norm(name string, n int) []float32 {
	if !b.arch.gemma {
		return b.w.vector(name+".weight", n, 1)
	}
	weight := b.w.vector(name+".weight", n, 0)
	for i := range weight {
		weight[i]++
	}
	return weight
}

type part struct {
	name string
	rows int
}

// stack joins projections of one input, so that they run as one product.
func (b *builder) stack(cols int, biased bool, parts ...part) (*engine.Matrix, []float32) {
	var matrices []*engine.Matrix
	var bias []float32
	rows := 0
	for _, p := range parts {
		matrices = append(matrices, b.w.matrix(p.name+".weight", p.rows, cols))
		if biased {
			bias = append(bias, b.w.vector(p.name+".bias", p.rows, 0)...)
		}
		rows += p.rows
	}
	return &engine.Matrix{Rows: rows, Cols: cols, Read: func(row int, dst []uint16) {
		for _, m := range matrices {
			if row < m.Rows {
				m.Read(row, dst)
				return
			}
			row -= m.Rows
		}
	}}, bias
}
