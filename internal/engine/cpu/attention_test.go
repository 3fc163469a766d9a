package cpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

const attentionVocab = 29

// reference runs the programs of these tests by the definitions of their operations, in
// float64. It keeps each value's rows, and each slot's keys and values by position and head.
type reference struct {
	kv           engine.KVShape
	rows         map[*engine.Value][][]float64
	keys, values map[engine.Slot][][][]float64
	indexKeys    map[engine.Slot][][]float64
}

func referenceLogits(p *engine.Program, tokens []int32, positions []int) (logits [][]float32) {
	r := reference{p.KV, map[*engine.Value][][]float64{}, map[engine.Slot][][][]float64{}, map[engine.Slot][][][]float64{}, map[engine.Slot][][]float64{}}
	for _, op := range p.Ops {
		r.run(op, tokens)
	}
	for _, pos := range positions {
		var row []float32
		for _, x := range r.rows[p.Logits][pos] {
			row = append(row, float32(x))
		}
		logits = append(logits, row)
	}
	return logits
}

func (r *reference) run(op engine.Op, tokens []int32) {
	set := func(v *engine.Value, row func(pos int) []float64) {
		rows := make([][]float64, len(tokens))
		for pos := range rows {
			rows[pos] = row(pos)
		}
		r.rows[v] = rows
	}
	switch op := op.(type) {
	case engine.Embed:
		set(op.Out, func(pos int) []float64 { return times(trial.Row(op.Table, int(tokens[pos])), float64(op.Scale)) })
	case engine.Norm:
		set(op.Out, func(pos int) (out []float64) {
			for stream := range slices.Chunk(r.rows[op.In][pos], op.In.Width/max(op.Streams, 1)) {
				out = append(out, normed(stream, op.Weight[len(out):][:len(stream)], op.Eps)...)
			}
			return out
		})
	case engine.Cast:
		r.rows[op.Out] = r.rows[op.In]
	case engine.Scale:
		set(op.Value, func(pos int) []float64 { return capped(times(r.rows[op.Value][pos], float64(op.Factor)), op.Cap) })
	case engine.Linear:
		var weights [][]float64
		for row := range op.W.Rows {
			weights = append(weights, trial.Row(op.W, row))
		}
		set(op.Out, func(pos int) []float64 {
			out := make([]float64, len(weights))
			for i, w := range weights {
				out[i] = dot(w, r.rows[op.In][pos])
				if op.Bias != nil {
					out[i] += float64(op.Bias[i])
				}
				if op.Add {
					out[i] += r.rows[op.Out][pos][i]
				}
			}
			return out
		})
	case engine.WriteKV:
		set(op.Q, func(pos int) []float64 { return r.writeKV(op, pos) })
	case engine.Attend:
		set(op.Out, func(pos int) []float64 { return r.attend(op, pos) })
	case engine.Select:
	default:
		set(r.hybrid(op, tokens))
	}
}

func (r *reference) writeKV(op engine.WriteKV, pos int) (queries []float64) {
	kvHeads, dim := r.kv.GroupHeads(op.Slot.Group)
	heads := slices.Collect(slices.Chunk(r.rows[op.QKV][pos], dim))
	for _, q := range heads[:op.Q.Width/dim] {
		queries = append(queries, rotated(normed(q, op.QNorm, op.Eps), op.Rope, pos)...)
	}
	var keys, values [][]float64
	for _, k := range heads[op.Q.Width/dim:][:kvHeads] {
		keys = append(keys, rotated(normed(k, op.KNorm, op.Eps), op.Rope, pos))
	}
	// With ValuesFromKeys, the last heads are the keys.
	for _, v := range heads[len(heads)-kvHeads:] {
		if op.NormValues {
			v = normed(v, nil, op.Eps)
		}
		values = append(values, v)
	}
	r.keys[op.Slot] = append(r.keys[op.Slot], keys)
	r.values[op.Slot] = append(r.values[op.Slot], values)
	return queries
}

func (r *reference) attend(op engine.Attend, pos int) (out []float64) {
	kvHeads, dim := r.kv.GroupHeads(op.Slot.Group)
	heads := op.Q.Width / dim
	keys, values := r.keys[op.Slot], r.values[op.Slot]
	for head := range heads {
		sum, total := make([]float64, dim), 0.0
		if op.Sinks != nil {
			total = math.Exp(float64(op.Sinks[head]))
		}
		for at := pos; at >= 0 && (op.Window == 0 || at > pos-op.Window); at-- {
			if op.Runs != nil && !r.chosen(op, pos, at) {
				continue
			}
			weight := math.Exp(float64(op.Scale) * dot(keys[at][head*kvHeads/heads], r.rows[op.Q][pos][head*dim:]))
			total += weight
			for i, v := range values[at][head*kvHeads/heads] {
				sum[i] += weight * v
			}
		}
		out = append(out, times(sum, 1/total)...)
	}
	return out
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func times(x []float64, factor float64) []float64 {
	out := make([]float64, len(x))
	for i := range x {
		out[i] = x[i] * factor
	}
	return out
}

func capped(x []float64, limit float32) []float64 {
	for i := 0; i < len(x) && limit != 0; i++ {
		x[i] = float64(limit) * math.Tanh(x[i]/float64(limit))
	}
	return x
}

func normed(x []float64, weight []float32, eps float32) []float64 {
	out := times(x, 1/math.Sqrt(dot(x, x)/float64(len(x))+float64(eps)))
	for i, w := range weight {
		out[i] *= float64(w)
	}
	return out
}

func rotated(x []float64, rope *engine.Rope, pos int) []float64 {
	out, half := make([]float64, len(x)), len(x)/2
	for i, frequency := range rope.InvFreq {
		sin, cos := math.Sincos(float64(pos) * float64(frequency))
		out[i] = x[i]*cos - x[half+i]*sin
		out[half+i] = x[half+i]*cos + x[i]*sin
	}
	return times(out, float64(rope.Scale))
}

// unequalGroups has a layer in each of two groups whose blocks have room left over, and capped logits.
func unequalGroups(fp8 bool, fullDim int, o trial.AttentionOptions) *engine.Program {
	b := trial.NewBuilder(engine.KVShape{Heads: 3, HeadDim: 10, FP8: fp8, Groups: []engine.Group{
		{Layers: 2, Heads: 1, HeadDim: fullDim}, {Layers: 5, Window: 21},
	}}, 20, attentionVocab)
	for _, op := range []engine.Attend{b.AttentionWith(2, engine.Slot{Layer: 1}, o), b.AttentionWith(6, engine.Slot{Group: 1, Layer: 4}, o)} {
		b.Emit(op, engine.Linear{Out: b.Residual, In: op.Out, W: b.Matrix(b.Residual.Width, op.Out.Width), Add: op.Window != 0})
	}
	b.Emit(engine.Scale{Value: b.Residual, Factor: 0.5}, b.Norm(b.Normed, b.Residual, false))
	p := b.Finish(b.Normed)
	p.Ops = append(p.Ops, engine.Scale{Value: p.Logits, Factor: 3, Cap: 4})
	return p
}

func TestAttentionOptionsFollowTheirDefinitions(t *testing.T) {
	scales := engine.KVScales{Key: 0.03, Value: 0.07}
	for _, c := range []struct {
		fp8             bool
		fullDim, tokens int
		options         trial.AttentionOptions
	}{
		{false, 18, 270, trial.AttentionOptions{Sinks: true, PageScales: scales}},
		{false, 512, 40, trial.AttentionOptions{ValuesFromKeys: true, NormValues: true}},
		{false, 64, 40, trial.AttentionOptions{ValuesFromKeys: true}},
		{true, 512, 40, trial.AttentionOptions{Sinks: true, NormValues: true, PageScales: scales}},
	} {
		p := unequalGroups(c.fp8, c.fullDim, c.options)
		tokens, positions := make([]int32, c.tokens), []int{0, 20, 21, c.tokens - 1}
		for i := range tokens {
			tokens[i] = int32(i * i % attentionVocab)
		}
		want := referenceLogits(p, tokens, positions)
		for _, class := range cpu.Classes() {
			got := must(trial.Logits(must(cpu.New(class, 1)), p, trial.Setup{PageSize: 64, Chunk: 300}, tokens, positions))
			if distance := trial.Distance(got, want); !(distance <= trial.Tolerance(c.fp8)) {
				t.Errorf("%s, %+v: off by %g", class, c, distance)
			}
			chunked := must(trial.Logits(must(cpu.New(class, 2)), p, trial.Setup{PageSize: 16, Chunk: 7, Others: 1}, tokens, positions))
			if !slices.EqualFunc(got, chunked, slices.Equal) {
				t.Errorf("%s, %+v: chunking changes the logits", class, c)
			}
		}
	}
}

func TestSaturatedNumbersAreCounted(t *testing.T) {
	const tokens, valuesPerToken = 3, 18 + 3*10
	for _, class := range cpu.Classes() {
		for valueScale, want := range map[float32]uint64{1: 0, 1e-12: tokens * valuesPerToken} {
			p := unequalGroups(true, 18, trial.AttentionOptions{PageScales: engine.KVScales{Value: valueScale}})
			rig := must(trial.New(must(cpu.New(class, 2)), p, engine.Limits{PageSize: 16, Tokens: tokens, Seqs: 1, Context: tokens}))
			rig.Seqs[0].Tokens = make([]int32, tokens)
			rig.Seqs[0].Sample = &sample.Request{}
			must(rig.Step())
			if got := rig.Runner.(interface{ SaturatedKV() uint64 }).SaturatedKV(); got != want {
				t.Errorf("%s, with a scale of %g: counted %d, want %d", class, valueScale, got, want)
			}
			rig.Close()
		}
	}
}
