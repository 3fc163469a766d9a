package model

import (
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

var gemma4Architecture = architecture{
	name: "Gemma4ForCausalLM", modelType: "gemma4_text", defaults: gemma4Defaults,
	unsupported: []string{"rope_scaling"}, perLayerConfig: true,
}

// gemma4UnifiedArchitecture has the same text model with other defaults, and without experts or per-layer inputs.
var gemma4UnifiedArchitecture = architecture{
	name: "Gemma4UnifiedForCausalLM", modelType: "gemma4_unified_text", defaults: gemma4UnifiedDefaults,
	unsupported: []string{"rope_scaling"}, perLayerConfig: true,
}

func (f *gemma4) network(r reader) *network {
	var inputs *layerInputs
	if f.InputWidth > 0 {
		inputs = r.in(findText(r.Config, r.weights).body).layerInputs(f.InputVocab, f.InputWidth)
	}
	// sources has, by window, the last layer so far with keys and values of its own.
	sources := map[int]*attention{}
	n := r.network(func(r reader, index int) layer {
		window := f.windows[index]
		var l layer
		if f.sharesKV(index) {
			l = f.layer(r, index, r.sharingAttention(sources[window]))
		} else {
			sources[window] = f.attention(r, window)
			l = f.layer(r, index, sources[window])
		}
		if inputs != nil {
			l.input = inputs.layer(r, index)
		}
		return l
	})
	n.layerInputs = inputs
	n.embeddingScale = float32(math.Sqrt(float64(f.Hidden)))
	n.logitCap = f.LogitCap
	return n
}

// attention has no scale, and normalises values too.
func (f *gemma4) attention(r reader, window int) *attention {
	options := f.full
	if window > 0 {
		options = f.sliding
		options.window = window
	}
	mixer := r.attention(options)
	mixer.scale = 1
	mixer.normValues = true
	mixer.readHeadNorms(r, "q_norm", "k_norm")
	return mixer
}

// layer has Gemma 3's four norms, though stored as they are used.
func (f *gemma4) layer(r reader, index int, mixer *attention) layer {
	width := f.Intermediate
	if f.DoubleWide && f.sharesKV(index) {
		width *= 2
	}
	dense := r.mlpOfWidth(width, false)

	l := layer{mixer: mixer, feedForward: dense}
	l.mixerNorm = r.norm("input_layernorm", f.Hidden)
	mixer.out.norm = r.norm("post_attention_layernorm", f.Hidden)
	l.feedForwardNorm = r.norm("pre_feedforward_layernorm", f.Hidden)
	dense.down.norm = r.norm("post_feedforward_layernorm", f.Hidden)
	l.residualScale = &r.vector("layer_scalar", 1, 1)[0]
	if f.HasExperts {
		l.feedForward = f.mixture(r, dense)
	}
	return l
}

// gemma4Mixture runs routed experts beside the dense feed-forward. Each result has a norm, and so has their sum.
type gemma4Mixture struct {
	dense                        *mlp
	experts                      *experts
	routerNorm, expertsNorm      []float32
	denseOutNorm, expertsOutNorm []float32
}

func (f *gemma4) mixture(r reader, dense *mlp) *gemma4Mixture {
	m := &gemma4Mixture{dense: dense}
	m.experts = r.anyExperts(f.expertShape(), "router.proj.weight")
	m.experts.scales = r.vector("router.per_expert_scale", f.Experts, 1)
	m.routerNorm = r.vector("router.scale", f.Hidden, 1)
	for i := range m.routerNorm {
		m.routerNorm[i] *= inverseRoot(float64(f.Hidden))
	}
	m.expertsNorm = r.norm("pre_feedforward_layernorm_2", f.Hidden)
	m.denseOutNorm = r.norm("post_feedforward_layernorm_1", f.Hidden)
	m.expertsOutNorm = r.norm("post_feedforward_layernorm_2", f.Hidden)
	return m
}

func (m *gemma4Mixture) forward(b *builder) {
	sum := b.value("sum", engine.Value{Width: b.Hidden})
	gated := m.dense.gate(b)
	b.emit(engine.Linear{Out: b.branch, In: gated, W: m.dense.down.weight})
	b.emit(engine.Norm{Out: sum, In: b.branch, Weight: m.denseOutNorm, Eps: b.Eps})

	routed := m.experts.operation(b)
	routed.Out = b.branch
	routed.Replace = true
	routed.RouterIn = b.value("router input", engine.Value{Width: b.Hidden, Operand: true})
	b.norm(routed.RouterIn, m.routerNorm)
	b.norm(routed.In, m.expertsNorm)
	b.emit(routed)
	b.emit(engine.Norm{Out: sum, In: b.branch, Weight: m.expertsOutNorm, Eps: b.Eps, Add: true})

	b.emit(engine.Norm{Out: b.residual, In: sum, Weight: m.dense.down.norm, Eps: b.Eps, Add: true})
}
