package cpu_test

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// hybrid defines the operations of recurrent state, sparse attention and residual streams. It
// returns the value that one sets, and a function for that value's rows, which come in order.
func (r *reference) hybrid(op engine.Op, tokens []int32) (*engine.Value, func(pos int) []float64) {
	each := func(out *engine.Value, element func(pos, i int) float64) (*engine.Value, func(int) []float64) {
		return out, func(pos int) []float64 {
			row := make([]float64, out.Width)
			for i := range row {
				row[i] = element(pos, i)
			}
			return row
		}
	}
	switch op := op.(type) {
	case engine.Conv:
		return each(op.Out, func(pos, i int) float64 { return r.convolve(op, pos, i) })
	case engine.DeltaRule:
		return op.Out, r.deltaRule(op)
	case engine.WriteIndex:
		return op.Q, func(pos int) []float64 { return r.writeIndex(op, pos) }
	case engine.ChooseRuns:
		return op.Out, func(pos int) []float64 { return r.chooseRuns(op, pos) }
	case engine.Gate:
		return each(op.Out, func(pos, i int) float64 {
			gate := op.First
			if !op.Single {
				gate += i
			}
			return activated(op.Act, r.rows[op.Gates][pos][gate]) * r.rows[op.Up][pos][i]
		})
	case engine.MixStreams:
		return each(op.Out, func(pos, i int) (mean float64) {
			for at := i; at < op.In.Width; at += op.Out.Width {
				mean += sigmoid(r.rows[op.Gates][pos][at]) * r.rows[op.In][pos][at] / float64(op.In.Width/op.Out.Width)
			}
			return mean
		})
	case engine.Spread:
		return each(op.Out, func(pos, i int) float64 {
			x := r.rows[op.In][pos][i%op.In.Width]
			if op.Gates != nil {
				x *= float64(op.Factor) * sigmoid(float64(op.Scale)*r.rows[op.Gates][pos][op.First+i/op.In.Width])
			}
			if !op.Replace {
				x += r.rows[op.Out][pos][i]
			}
			return x
		})
	case engine.Match:
		return each(op.Out, func(pos, i int) float64 {
			width := op.Keys.Width / op.Out.Width
			d := dot(r.rows[op.Keys][pos][i*width:][:width], r.rows[op.Queries][pos][i*width:]) / math.Sqrt(float64(width))
			return math.Copysign(math.Sqrt(max(math.Abs(d), 1e-6)), d)
		})
	case engine.Add:
		return each(op.Out, func(pos, i int) float64 { return r.rows[op.Out][pos][i] + r.rows[op.In][pos][i] })
	case engine.Activate:
		return each(op.Out, func(pos, i int) float64 { return activated(op.Act, float64(op.Scale)*r.rows[op.In][pos][i]) })
	case engine.HostEmbed:
		rows := make([]uint16, len(tokens)*op.Out.Width)
		op.Fill(nil, tokens, rows)
		return each(op.Out, func(pos, i int) float64 { return float64(math.Float32frombits(uint32(rows[pos*op.Out.Width+i]) << 16)) })
	}
	panic(fmt.Sprintf("the reference has no %T", op))
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// activated is for SiLU and Sigmoid.
func activated(act engine.Activation, x float64) float64 {
	if act == engine.Sigmoid {
		return sigmoid(x)
	}
	return x * sigmoid(x)
}

func nearestBF16(x float64) float64 {
	fraction, exponent := math.Frexp(x)
	return math.Ldexp(math.RoundToEven(fraction*256)/256, exponent)
}

func (r *reference) convolve(op engine.Conv, pos, column int) (sum float64) {
	for tap, weights := range op.Taps {
		if at := pos - op.History() + tap*op.Dilation; at >= 0 {
			sum += float64(weights[column]) * nearestBF16(r.rows[op.In][at][column])
		}
	}
	if op.SiLU {
		return activated(engine.SiLU, sum)
	}
	return sum
}

func (r *reference) deltaRule(op engine.DeltaRule) func(pos int) []float64 {
	// There is a vector of KeyDim for each column of each head's state.
	state := slices.Collect(slices.Chunk(make([]float64, op.Out.Width*op.KeyDim), op.KeyDim))
	unit := func(x []float64) []float64 { return times(x, 1/math.Sqrt(dot(x, x)+1e-6)) }
	return func(pos int) (out []float64) {
		qkv, ba := r.rows[op.QKV][pos], r.rows[op.BA][pos][op.FirstB:]
		for head := range op.ValueHeads {
			keyHead := head * op.KeyHeads / op.ValueHeads
			query := times(unit(qkv[keyHead*op.KeyDim:][:op.KeyDim]), 1/math.Sqrt(float64(op.KeyDim)))
			key := unit(qkv[(op.KeyHeads+keyHead)*op.KeyDim:][:op.KeyDim])
			decay := math.Exp(-float64(op.Rates[head]) * math.Log1p(math.Exp(ba[op.ValueHeads+head]+float64(op.Bias[head]))))
			var read []float64
			for column := head * op.ValueDim; column < (head+1)*op.ValueDim; column++ {
				s := state[column]
				change := (qkv[2*op.KeyHeads*op.KeyDim+column] - decay*dot(s, key)) * sigmoid(ba[head])
				for i := range s {
					s[i] = s[i]*decay + key[i]*change
				}
				read = append(read, dot(s, query))
			}
			for _, x := range normed(read, op.Norm, op.Eps) {
				out = append(out, x*activated(op.Act, r.rows[op.Z][pos][op.FirstZ+len(out)]))
			}
		}
		return out
	}
}

func (r *reference) writeIndex(op engine.WriteIndex, pos int) (queries []float64) {
	prepare := func(x []float64, norm []float32, at int) []float64 {
		x = rotated(normed(x, norm, op.Eps), op.Rope, at)
		for i := range x {
			x[i] = nearestBF16(x[i])
		}
		return x
	}
	if first := pos + 1 - r.kv.Index.Ratio; first >= 0 && first%r.kv.Index.Ratio == 0 {
		r.indexKeys[op.Slot] = append(r.indexKeys[op.Slot], prepare(r.rows[op.Key][pos], op.KNorm, first))
	}
	for query := range slices.Chunk(r.rows[op.In][pos][op.FirstQuery:][:op.Q.Width], r.kv.Index.Dim) {
		queries = append(queries, prepare(query, op.QNorm, pos)...)
	}
	return queries
}

func (r *reference) chooseRuns(op engine.ChooseRuns, pos int) (runs []float64) {
	scores := make([]float64, (pos+1)/r.kv.Index.Ratio)
	for run := range scores {
		runs = append(runs, float64(run))
		for query := range slices.Chunk(r.rows[op.Q][pos], r.kv.Index.Dim) {
			scores[run] += max(dot(query, r.indexKeys[op.Slot][run]), 0)
		}
	}
	slices.SortStableFunc(runs, func(a, b float64) int { return cmp.Compare(scores[int(b)], scores[int(a)]) })
	runs = runs[:min(len(runs), op.Out.Width)]
	slices.Sort(runs)
	return append(runs, slices.Repeat([]float64{-1}, op.Out.Width-len(runs))...)
}

// chosen reports whether the token at pos attends to another position.
func (r *reference) chosen(op engine.Attend, pos, at int) bool {
	run := at / r.kv.Index.Ratio
	return run == (pos+1)/r.kv.Index.Ratio || slices.Contains(r.rows[op.Runs][pos], float64(run))
}
