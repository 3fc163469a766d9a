package model

import (
	"errors"
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
)

// partialRope is a rotary embedding of only a head's first dimensions, which it pairs among themselves.
//
// Backends pair each dimension with the one half a head on. So the dimensions of queries and keys
// are reordered alike, which changes no score, and the pairs that must not turn get a frequency of zero.
type partialRope struct {
	// turning has a frequency for each pair that turns.
	turning *engine.Rope
}

// resolvePartialRope is resolveRope for a family that turns a share of each head.
func (o *ropeOptions) resolvePartialRope(c *Config, defaultShare float64) (partialRope, error) {
	defaults := defaultRope(c, o.Theta)
	defaults.Partial = defaultShare
	parameters, err := o.parameters(defaults)
	if err != nil {
		return partialRope{}, err
	}
	if parameters.kind() == "proportional" {
		return partialRope{}, errors.New(`rope type "proportional" is not supported in this architecture`)
	}
	dims := int(float64(c.HeadDim) * parameters.Partial)
	if dims < 2 || dims > c.HeadDim || dims%2 != 0 {
		return partialRope{}, fmt.Errorf("partial_rotary_factor %g must leave an even number of the head's %d dimensions", parameters.Partial, c.HeadDim)
	}
	parameters.Partial = 1
	turning, err := o.checked(c, parameters, dims)
	return partialRope{turning}, err
}

// dims is the number of dimensions that turn.
func (p partialRope) dims() int { return 2 * len(p.turning.InvFreq) }

// rope returns the embedding of a reordered head. Its scale is in the head's norm.
func (p partialRope) rope(headDim int) *engine.Rope {
	rope := identityRope(headDim)
	copy(rope.InvFreq, p.turning.InvFreq)
	return rope
}

// order lists the checkpoint's rows of some heads, which start at row first, in their new order.
func (p partialRope) order(first, heads, headDim int) (rows []int) {
	pairs := p.dims() / 2
	still := headDim/2 - pairs
	for head := range heads {
		start := first + head*headDim
		for half := range 2 {
			rows = appendRange(rows, start+half*pairs, pairs)
			rows = appendRange(rows, start+2*pairs+half*still, still)
		}
	}
	return rows
}

// norm reorders the weights of a head's norm. It also takes in the embedding's scale, which
// applies only to the dimensions that turn.
func (p partialRope) norm(weight []float32) []float32 {
	for i := range p.dims() {
		weight[i] *= p.turning.Scale
	}
	return pick(weight, p.order(0, 1, len(weight)))
}

// folded names what went into weights, for the digest.
func (p partialRope) folded() string { return fmt.Sprintln("partial rope", p.dims(), p.turning.Scale) }

// reordered returns the projection whose outputs are these, in this order.
func (l linear) reordered(rows []int) linear {
	l.weight = quant.Reorder(l.weight, func(row int) int { return rows[row] })
	if l.bias != nil {
		l.bias = pick(l.bias, rows)
	}
	return l
}

func pick(values []float32, places []int) []float32 {
	picked := make([]float32, len(places))
	for i, place := range places {
		picked[i] = values[place]
	}
	return picked
}

func appendRange(list []int, first, count int) []int {
	for i := range count {
		list = append(list, first+i)
	}
	return list
}
