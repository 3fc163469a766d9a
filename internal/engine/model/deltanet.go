package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

// deltaOptions are the fields that describe a family's Gated DeltaNet layers.
type deltaOptions struct {
	ConvTaps   int `json:"linear_conv_kernel_dim"`
	KeyHeads   int `json:"linear_num_key_heads"`
	KeyDim     int `json:"linear_key_head_dim"`
	ValueHeads int `json:"linear_num_value_heads"`
	ValueDim   int `json:"linear_value_head_dim"`
}

const maxConvTaps = 16

func (o deltaOptions) checkDelta() error {
	err := cmp.Or(
		checkSize("linear_conv_kernel_dim", o.ConvTaps, maxConvTaps),
		checkSize("linear_num_key_heads", o.KeyHeads, 1024),
		checkSize("linear_key_head_dim", o.KeyDim, maxHeadDim),
		checkSize("linear_num_value_heads", o.ValueHeads, 1024),
		checkSize("linear_value_head_dim", o.ValueDim, maxHeadDim),
	)
	if err == nil && o.ValueHeads%o.KeyHeads != 0 {
		return fmt.Errorf("linear_num_value_heads (%d) is not a multiple of linear_num_key_heads (%d)", o.ValueHeads, o.KeyHeads)
	}
	return err
}

func (o deltaOptions) deltaShape() engine.DeltaShape {
	return engine.DeltaShape{KeyHeads: o.KeyHeads, KeyDim: o.KeyDim, ValueHeads: o.ValueHeads, ValueDim: o.ValueDim}
}

// deltaNet is the mixer that keeps a state of fixed size in place of keys and values.
type deltaNet struct {
	// qkv, z and ba are the inputs of engine.DeltaRule. qkv goes through a convolution first.
	qkv, z, ba *engine.Matrix
	taps       [][]float32
	// rule lacks only its values and its place in the pages.
	rule engine.DeltaRule
	out  output
}

// deltaNet reads a layer's linear_attn.
func (r reader) deltaNet(o deltaOptions, gate engine.Activation) *deltaNet {
	r = r.in("linear_attn")
	values := o.ValueHeads * o.ValueDim
	channels := 2*o.KeyHeads*o.KeyDim + values
	d := &deltaNet{rule: engine.DeltaRule{DeltaShape: o.deltaShape(), Eps: r.Eps, Act: gate}}
	d.qkv = r.matrix("in_proj_qkv.weight", channels, r.Hidden)
	d.z = r.matrix("in_proj_z.weight", values, r.Hidden)
	d.ba = r.stack([]*engine.Matrix{r.router("in_proj_b.weight", o.ValueHeads), r.router("in_proj_a.weight", o.ValueHeads)})
	d.taps = r.taps("conv1d.weight", channels, o.ConvTaps)
	const slowDecay = -4 // A random model then remembers for tens of tokens.
	for _, logRate := range r.vector("A_log", o.ValueHeads, slowDecay) {
		d.rule.Rates = append(d.rule.Rates, float32(math.Exp(float64(logRate))))
	}
	d.rule.Bias = r.vector("dt_bias", o.ValueHeads, 0)
	d.rule.Norm = r.norm("norm", o.ValueDim)
	d.out.linear = r.linear(values, false, projection{"out_proj", r.Hidden})
	return d
}

// taps reads a convolution of each channel by itself, as engine.Conv takes it.
func (r reader) taps(name string, channels, count int) [][]float32 {
	stored := r.weights.vector(r.prefix+name, 1/float32(count), channels, 1, count)
	taps := make([][]float32, count)
	for tap := range taps {
		taps[tap] = make([]float32, channels)
		for channel := range channels {
			taps[tap][channel] = stored[channel*count+tap]
		}
	}
	return taps
}

func (d *deltaNet) result(b *builder) *engine.Value {
	return b.value("recalled", engine.Value{Width: d.z.Rows, Operand: true})
}

func (d *deltaNet) write(b *builder, _ engine.Slot) []*engine.Value {
	inputs := b.project("delta inputs", b.normed, d.qkv, d.z, d.ba)
	qkv, z, ba := inputs[0], inputs[1], inputs[2]
	rule := d.rule
	rule.Out = d.result(b)
	rule.QKV = b.value("convolved", engine.Value{Width: d.qkv.Rows})
	rule.Z, rule.FirstZ = z.value, z.first
	rule.BA, rule.FirstB = ba.value, ba.first
	b.convolve(engine.Conv{Out: rule.QKV, In: qkv.value, Taps: d.taps, Dilation: 1, SiLU: true})
	rule.Part = b.takeParts(rule.ValueHeads)
	b.emit(rule)
	return []*engine.Value{rule.Out}
}

func (d *deltaNet) read(b *builder, _ engine.Slot) { d.out.addToResidual(b, d.result(b)) }
