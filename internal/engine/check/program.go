package check

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// Program returns checks of what a program uses and Kernels leaves out: its formats of
// quantised weights, and the options of its family.
func Program(b engine.Backend, p *engine.Program, s Shape) (checks []Check) {
	for _, f := range p.QuantizedFormats() {
		checks = append(checks, Quantized(b, s, f))
	}
	var scales, gates, shares, expertExtras, attentionExtras, streams, hostRows bool
	var deltas []engine.DeltaShape
	for _, op := range p.Ops {
		switch op := op.(type) {
		case engine.Experts:
			expertExtras = expertExtras || op.Scales != nil || op.Clamp.Limit != 0
		case engine.Scale:
			scales = true
		case engine.Slice, engine.Gate:
			gates = true
		case engine.DeltaRule:
			if !slices.Contains(deltas, op.DeltaShape) {
				deltas = append(deltas, op.DeltaShape)
			}
		case engine.MixStreams:
			streams = true
		case engine.HostEmbed:
			hostRows = true
		case engine.WriteKV:
			shares = shares || op.QueriesOnly
			attentionExtras = attentionExtras || op.NormValues || op.ValuesFromKeys
		case engine.Attend:
			attentionExtras = attentionExtras || op.Sinks != nil || s.FP8 && op.PageScales != engine.KVScales{}
		}
	}
	if scales {
		checks = append(checks, scaling(b, s))
	}
	if gates {
		checks = append(checks, slicesAndGates(b, s))
	}
	if shares {
		checks = append(checks, sharedKV(b, s))
	}
	if expertExtras {
		checks = append(checks, expertOptions(b, s))
	}
	if attentionExtras {
		checks = append(checks, attentionOptions(b, s))
	}
	for _, shape := range deltas {
		checks = append(checks, Recurrent(b, s, shape)...)
	}
	if p.KV.Index.Dim > 0 {
		checks = append(checks, Sparse(b, s, p.KV.Index)...)
	}
	if streams {
		checks = append(checks, Streams(b, s))
	}
	if hostRows {
		checks = append(checks, HostEmbed(b, s))
	}
	return checks
}

// Quantized checks a format in an embedding, experts and dense layers, in steps of few rows and of many.
// Its reference reads the weights as BF16, so that no fault in unpacking them can be on both sides.
func Quantized(b engine.Backend, s Shape, f engine.Format) Check {
	// A row of this length is more than a GPU reads at a time.
	const width = 288
	build := func(readAs engine.Format) *engine.Program {
		p := trial.NewBuilder(s.kv(0), width, vocab)
		weight := func(rows, cols int) *engine.Matrix {
			m := *p.Quantized(rows, cols, f)
			m.Format = readAs
			return &m
		}
		mixture := p.Experts(3, 2, width)
		mixture.GateUp = weight(mixture.GateUp.Rows, width)
		mixture.Down = weight(mixture.Down.Rows, width)
		gated := &engine.Value{Width: width, Operand: true}
		p.Emit(engine.Embed{Out: p.Residual, Table: weight(vocab, width), Scale: 3}, mixture,
			engine.Gated{Out: gated, In: p.Normed, W: weight(2*width, width)},
			engine.Linear{Out: p.Residual, In: gated, W: weight(width, width), Add: true},
			p.Norm(p.Normed, p.Residual, false))
		return p.Finish(p.Normed)
	}
	setup := trial.Setup{PageSize: s.PageSize, Chunk: 70, Others: 1}
	allowed := trial.Tolerance(false)
	if _, ok := b.(*cpu.Backend); ok {
		// The CPU rounds activations to 8 bits, here four times in a row. A wrong code or scale is off by far more.
		allowed *= 2
	}
	return compareWith(b, fmt.Sprintf("quantised weights %+v", f), build(f), build(engine.Format{}), setup, []int{0, 3, 73}, allowed)
}
