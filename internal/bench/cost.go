package bench

import "github.com/terrace-kv/terrace/internal/engine"

// cost is the least work of a step.
type cost struct{ flops, bytes float64 }

// stepCost counts the products of a step over one sequence, and the weights and
// KV that it must read. Work that the engine skips is not counted: masked
// attention, and what follows the last KV write in rows that are not sampled.
func stepCost(p *engine.Program, pos, tokens int, sampled bool) (c cost) {
	const elementBytes = 2
	end := pos + tokens
	product := func(w *engine.Matrix) {
		c.flops += 2 * float64(end-pos) * float64(w.Rows*w.Cols)
		c.bytes += elementBytes * float64(w.Rows*w.Cols)
	}
	for _, op := range p.Ops {
		switch op := op.(type) {
		case engine.Linear:
			product(op.W)
		case engine.Gated:
			product(op.W)
		case engine.Attend:
			seen := func(position int) int {
				if op.Window > 0 {
					return min(position+1, op.Window)
				}
				return position + 1
			}
			for position := pos; position < end; position++ {
				c.flops += 4 * float64(seen(position)*op.Q.Width)
			}
			c.bytes += 2 * float64(p.KV.ElementBytes()) * float64((seen(pos)+end-1-pos)*p.KV.Heads*p.KV.HeadDim)
		case engine.Select:
			if pos = end - 1; !sampled {
				return c
			}
		}
	}
	return c
}
