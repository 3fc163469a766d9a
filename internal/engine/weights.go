package engine

import "slices"

// Weights returns the matrices that an operation reads. Most operations have none.
func Weights(op Op) []*Matrix {
	switch op := op.(type) {
	case Embed:
		return []*Matrix{op.Table}
	case Linear:
		return []*Matrix{op.W}
	case Gated:
		return []*Matrix{op.W}
	case Experts:
		return []*Matrix{op.Router, op.GateUp, op.Down}
	}
	return nil
}

// AllOps returns the program's operations, and then its draft's.
func (p *Program) AllOps() []Op {
	if p.Draft == nil {
		return p.Ops
	}
	return slices.Concat(p.Ops, p.Draft.Ops, p.Draft.Chain)
}

// QuantizedFormats lists the formats of the quantised weights of the program and its draft, each once.
func (p *Program) QuantizedFormats() (formats []Format) {
	for _, op := range p.AllOps() {
		for _, w := range Weights(op) {
			if w.Format.Quantized() && !slices.Contains(formats, w.Format) {
				formats = append(formats, w.Format)
			}
		}
	}
	return formats
}

// Repeatable reports whether a step can take its tokens on the device, without the host.
func (p *Program) Repeatable() bool {
	return !slices.ContainsFunc(p.Ops, func(op Op) bool {
		_, onHost := op.(HostEmbed)
		return onHost
	})
}
