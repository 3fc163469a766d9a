package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

var qwen35Architecture = architecture{
	name: "Qwen3_5ForCausalLM", modelType: "qwen3_5_text", partialRope: true,
	defaults: func() family { return new(qwen35Defaults()) },
}

var qwen35MoeArchitecture = architecture{
	name: "Qwen3_5MoeForCausalLM", modelType: "qwen3_5_moe_text", partialRope: true,
	defaults: qwen35MoeDefaults, unsupported: []string{"mlp_only_layers"},
}

// qwen35 is Qwen3.5 and its successors of the same type. Most of its layers are Gated DeltaNet.
// The others have attention with a gate on its output, and a partial rotary embedding.
type qwen35 struct {
	Config
	ropeOptions
	deltaOptions
	sharedExpertOptions
	LayerTypes    []string `json:"layer_types"`
	Interval      int      `json:"full_attention_interval"`
	RotaryShare   *float64 `json:"partial_rotary_factor"`
	AttentionBias bool     `json:"attention_bias"`
	AttentionGate bool     `json:"attn_output_gate"`
	DeltaGate     string   `json:"output_gate_type"`

	hasExperts bool
	// attends says of each layer whether it has attention.
	attends []bool
	rotary  partialRope
}

func qwen35Defaults() qwen35 {
	f := qwen35{Config: defaultConfig(32768), Interval: 4, RotaryShare: new(0.25), AttentionGate: true}
	f.Vocab = 248320
	f.Heads = 16
	f.KVHeads = 4
	f.HeadDim = 256
	f.Theta = 1e4
	f.deltaOptions = deltaOptions{ConvTaps: 4, KeyHeads: 16, KeyDim: 128, ValueHeads: 32, ValueDim: 128}
	return f
}

func qwen35MoeDefaults() family {
	f := qwen35Defaults()
	f.KVHeads = 2
	f.hasExperts = true
	f.sharedExpertOptions = sharedExpertOptions{Experts: 256, Active: 8, ExpertWidth: 512, SharedWidth: 512}
	return &f
}

func (f *qwen35) resolve() error {
	if !isSiLU(cmp.Or(f.DeltaGate, "silu")) {
		return fmt.Errorf("output_gate_type %q is not supported in %s; swish is", f.DeltaGate, f.architecture)
	}
	return f.resolveHybrid("full_attention")
}

func isSiLU(name string) bool { return name == "silu" || name == "swish" }

// resolveHybrid checks what Qwen4 has too. It takes the names that layer_types may have for attention.
func (f *qwen35) resolveHybrid(attentionTypes ...string) (err error) {
	if f.hasExperts {
		if err := f.checkExperts(); err != nil {
			return err
		}
		f.Intermediate = f.SharedWidth
	}
	if err := cmp.Or(f.resolveShape(), f.checkDelta()); err != nil {
		return err
	}
	if !isSiLU(f.Act) {
		return fmt.Errorf("hidden_act %q is not supported in %s; silu is", f.Act, f.architecture)
	}
	if !f.AttentionGate {
		return errors.New("attn_output_gate is false, which is not supported")
	}
	// To transformers, a share of null is the whole head.
	f.rotary, err = f.resolvePartialRope(&f.Config, *cmp.Or(f.RotaryShare, new(1.0)))
	if err != nil {
		return err
	}
	f.rope = f.rotary.rope(f.HeadDim)
	return f.resolveLayerTypes(attentionTypes)
}

func (f *qwen35) resolveLayerTypes(attentionTypes []string) error {
	if f.LayerTypes != nil && len(f.LayerTypes) != f.Layers {
		return fmt.Errorf("layer_types has %d entries for %d layers", len(f.LayerTypes), f.Layers)
	}
	f.attends = make([]bool, f.Layers)
	for i := range f.attends {
		switch {
		case f.LayerTypes == nil:
			f.attends[i] = f.Interval > 0 && (i+1)%f.Interval == 0
		case slices.Contains(attentionTypes, f.LayerTypes[i]):
			f.attends[i] = true
		case f.LayerTypes[i] != "linear_attention":
			return fmt.Errorf("layer type %q is not supported", f.LayerTypes[i])
		}
	}
	// Prefixes are matched along the pages of keys and values.
	if !slices.Contains(f.attends, true) {
		return errors.New("layer_types or full_attention_interval leaves no full_attention layer, and Terrace needs at least one")
	}
	return nil
}

func (f *qwen35) network(r reader) *network {
	n := r.networkWithNorm(gemmaNorm, f.layer)
	n.partBytes = f.deltaShape().StateBytes()
	n.folded = f.rotary.folded()
	return n
}

func (f *qwen35) layer(r reader, index int) layer {
	var l layer
	if f.attends[index] {
		l.mixer = f.attention(r)
	} else {
		l.mixer = r.deltaNet(f.deltaOptions, engine.SiLU)
	}
	l.feedForward = f.feedForward(r, true)
	l.mixerNorm = gemmaNorm(r, "input_layernorm", f.Hidden)
	l.feedForwardNorm = gemmaNorm(r, "post_attention_layernorm", f.Hidden)
	return l
}

func (f *qwen35) feedForward(r reader, normalizeExperts bool) feedForward {
	if f.hasExperts {
		return r.sharedMixture(f.sharedExpertOptions, normalizeExperts)
	}
	return r.mlp(false)
}

func (f *qwen35) attention(r reader) *attention {
	a := r.attention(attentionOptions{qkvBias: f.AttentionBias, outBias: f.AttentionBias, rope: f.rope, gated: true})
	a.qkv = a.qkv.reordered(f.attentionRows())
	a.qNorm = f.rotary.norm(gemmaNorm(r, "self_attn.q_norm", f.HeadDim))
	a.kNorm = f.rotary.norm(gemmaNorm(r, "self_attn.k_norm", f.HeadDim))
	return a
}

// attentionRows orders the rows of q_proj, k_proj and v_proj as queries, keys, values and gates.
// In q_proj each head's gates follow its query.
func (f *qwen35) attentionRows() []int {
	var queries, gates []int
	for head := range f.Heads {
		first := 2 * head * f.HeadDim
		queries = append(queries, f.rotary.order(first, 1, f.HeadDim)...)
		gates = appendRange(gates, first+f.HeadDim, f.HeadDim)
	}
	firstKey := 2 * f.Heads * f.HeadDim
	keys := f.rotary.order(firstKey, f.KVHeads, f.HeadDim)
	values := appendRange(nil, firstKey+len(keys), len(keys))
	return slices.Concat(queries, keys, values, gates)
}
