package bench

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
)

const bf16Bytes, float32Bytes, readAndWrite = 2, 4, 2

// cost is the least work of a step.
type cost struct{ flops, bytes float64 }

// stepCost counts the products of a step over one sequence, and the weights and
// KV that it must read. A recurrent state is read once and written once. Work that the engine skips is not counted: masked
// attention, and what follows the last KV write in rows that are not sampled.
// Only a token's chosen experts count, and the fewest bytes are read if all tokens agree on them.
func stepCost(p *engine.Program, pos, tokens int, sampled bool) (c cost, err error) {
	end := pos + tokens
	product := func(rows int, m *engine.Matrix) {
		c.flops += 2 * float64(end-pos) * float64(rows*m.Cols)
		c.bytes += float64(rows * m.Format.RowBytes(m.Cols))
	}
	for _, op := range p.Ops {
		switch op := op.(type) {
		case engine.Linear:
			product(op.W.Rows, op.W)
		case engine.Gated:
			product(op.W.Rows, op.W)
		case engine.Experts:
			experts := op.Router.Rows
			product(experts, op.Router)
			product(op.GateUp.Rows/experts*op.Active, op.GateUp)
			product(op.Down.Rows/experts*op.Active, op.Down)
		case engine.Attend:
			seen := func(position int) int {
				if op.Runs != nil {
					ratio := p.KV.Index.Ratio
					return min((position+1)/ratio, op.Runs.Width)*ratio + (position+1)%ratio
				}
				if op.Window > 0 {
					return min(position+1, op.Window)
				}
				return position + 1
			}
			for position := pos; position < end; position++ {
				c.flops += 4 * float64(seen(position)*op.Q.Width)
			}
			heads, headDim := p.KV.GroupHeads(op.Slot.Group)
			read := seen(pos) + end - 1 - pos
			if op.Runs != nil {
				read = seen(end - 1) // if all tokens agree on their runs
			}
			c.bytes += 2 * float64(p.KV.ElementBytes()) * float64(read*heads*headDim)
		case engine.ChooseRuns:
			scored := 0
			for position := pos; position < end; position++ {
				if runs := (position + 1) / p.KV.Index.Ratio; runs > op.Out.Width {
					scored = runs
					c.flops += 2 * float64(runs*op.Q.Width)
				}
			}
			c.bytes += bf16Bytes * float64(scored*p.KV.Index.Dim)
		case engine.Conv:
			c.flops += 2 * float64((end-pos)*len(op.Taps)*op.Out.Width)
			c.bytes += readAndWrite * bf16Bytes * float64(op.History()*op.Out.Width)
		case engine.DeltaRule:
			// The key reads the state, the value updates it, and the query reads it.
			const products = 3
			state := op.ValueHeads * op.KeyDim * op.ValueDim
			c.flops += 2 * products * float64((end-pos)*state)
			c.bytes += readAndWrite * float32Bytes * float64(state)
		case engine.Select:
			if !sampled {
				return c, nil
			}
			pos = end - 1
		case engine.Embed, engine.Norm, engine.Cast, engine.Slice, engine.Scale, engine.Gate, engine.WriteKV,
			engine.WriteIndex, engine.MixStreams, engine.Spread, engine.Match, engine.Add, engine.Activate, engine.HostEmbed:
			// These have no product, and read next to nothing.
		default:
			return cost{}, fmt.Errorf("the benchmark can't count the work of the operation %T", op)
		}
	}
	return c, nil
}
