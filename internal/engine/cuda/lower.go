package cuda

// #include "kernels/args.h"
import "C"

import (
	"cmp"
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
)

// launch queues one operation over the rows of a phase.
type launch func(*step, *phase)

// value is an activation on the card.
type value struct {
	buffer  *gpu.Buffer
	at      address
	stride  int // in elements
	element int // in bytes
}

func (v value) rowBytes() int { return v.stride * v.element }

// column returns the place of a column in the first row.
func (v value) column(n int) address { return v.at + address(n*v.element) }

// pass is the program's own operations, or its draft's, ready to queue.
type pass struct {
	attention []attention // by group
	// rows is the most in each phase.
	rows [2]int
	// scoredRows of the second phase's are only for scoring.
	scoredRows int
	launches   [2][]launch
	views      [2][]view
	logits     value
	// commits store the state of a step's accepted drafts, for each recurrent operation.
	commits []func(*step)
}

// mostGenerating is the most rows of a step in which every row is sampled.
func (p *pass) mostGenerating() int { return min(p.rows[allRows], p.rows[sampledRows]-p.scoredRows) }

// lowering turns a pass's operations into launches.
type lowering struct {
	*runner
	*pass
	drafting bool
	phase    int
	values   map[*engine.Value]value
	angles   map[*engine.Rope]address
	// scratch has the phase's buffers that no operation's result stays in.
	scratch map[scratchKey]*gpu.Buffer
	// Where nothing else reads its input, WriteKV takes that in BF16 and adds the matmul's bias itself.
	isQKV   map[*engine.Value]bool
	qkvBias address
	// queryStrides are for values of queries, which have padded heads.
	queryStrides map[*engine.Value]int

	// firstRows and lastRows are the phase's launches of row_ops that may yet be joined, or nil.
	firstRows, lastRows *rowLaunch
	// taken says that the last matmul also does the next operation when rows are few.
	taken bool
	// unscaled is the norm whose scale that leaves to the matmul after it.
	unscaled C.struct_split_norm
}

type scratchKey struct {
	purpose any
	bytes   int
}

func (r *runner) newLowering(ops []engine.Op, rows [2]int) *lowering {
	l := &lowering{
		runner: r, values: map[*engine.Value]value{}, angles: map[*engine.Rope]address{},
		scratch: map[scratchKey]*gpu.Buffer{}, isQKV: narrowQKVs(ops), queryStrides: map[*engine.Value]int{},
	}
	heads := map[int]int{}
	for _, op := range ops {
		if op, ok := op.(engine.WriteKV); ok && op.Q != nil {
			g := r.groups[op.Slot.Group]
			heads[op.Slot.Group] = op.Q.Width / g.headDim
			l.queryStrides[op.Q] = op.Q.Width / g.headDim * g.variant.dim
		}
	}
	l.pass = &pass{rows: rows}
	for i, g := range r.groups {
		l.attention = append(l.attention, newAttention(cmp.Or(heads[i], g.kvHeads), g.kvHeads, g.variant, r.card, g.paths))
	}
	return l
}

func (r *runner) lowerProgram(p *engine.Program) (*pass, error) {
	l := r.newLowering(p.Ops, [2]int{allRows: r.limits.Tokens, sampledRows: r.mostPicks()})
	l.scoredRows = r.limits.Scored
	// Sparse attention reads no whole prefix.
	if r.paths.Has(PrefixAttention) && p.KV.Index.Dim == 0 {
		l.attention[0].usePrefixes(prefixSizesFor(r.card, r.limits), r.limits.Tokens)
	}
	if err := l.lower(p.Ops); err != nil {
		return nil, err
	}
	l.logits = l.value(p.Logits)
	return l.pass, nil
}

func (l *lowering) lower(ops []engine.Op) error {
	for i, op := range ops {
		if err := l.lowerOp(op, ops[i+1:]); err != nil {
			return err
		}
	}
	return nil
}

// lowerOp also takes the operations that follow. Each case here needs one in accesses.
func (l *lowering) lowerOp(op engine.Op, rest []engine.Op) error {
	switch op := op.(type) {
	case engine.Embed:
		l.embed(op)
	case engine.HostEmbed:
		return l.hostEmbed(op)
	case engine.Norm:
		l.norm(op)
	case engine.Cast:
		l.cast(op)
	case engine.Slice:
		l.slice(op)
	case engine.Gate:
		l.gate(op)
	case engine.Scale:
		return l.scale(op)
	case engine.Linear:
		l.linear(op, rest)
	case engine.Gated:
		l.gated(op)
	case engine.Experts:
		return l.experts(op)
	case engine.WriteKV:
		l.writeKV(op)
	case engine.Attend:
		if op.Runs != nil {
			return l.attendToRuns(op)
		}
		l.attend(op)
	case engine.WriteIndex:
		return l.writeIndex(op)
	case engine.ChooseRuns:
		return l.chooseRuns(op)
	case engine.Conv:
		return l.conv(op)
	case engine.DeltaRule:
		return l.deltaRule(op)
	case engine.MixStreams:
		l.mixStreams(op)
	case engine.Spread:
		l.spread(op)
	case engine.Match:
		l.match(op)
	case engine.Add:
		l.spread(engine.Spread{Out: op.Out, In: op.In})
	case engine.Activate:
		l.activate(op)
	case engine.Select:
		l.selectRows(op)
	default:
		return fmt.Errorf("cannot run the operation %T", op)
	}
	return nil
}

func (l *lowering) emit(f launch) { l.launches[l.phase] = append(l.launches[l.phase], f) }

// startSampledPhase moves on to the sampled rows, and forgets the values of all rows.
func (l *lowering) startSampledPhase() {
	l.phase = sampledRows
	l.values = map[*engine.Value]value{}
	l.angles = map[*engine.Rope]address{}
	l.scratch = map[scratchKey]*gpu.Buffer{}
	l.firstRows = nil
	l.lastRows = nil
}

// temporary returns a buffer that all layers use for one purpose.
func (l *lowering) temporary(purpose any, bytes int) address {
	return addressOf(l.temporaryBuffer(purpose, bytes))
}

func (l *lowering) temporaryBuffer(purpose any, bytes int) *gpu.Buffer {
	key := scratchKey{purpose, bytes}
	if _, ok := l.scratch[key]; !ok {
		l.scratch[key] = l.memory.buffer(bytes)
	}
	return l.scratch[key]
}

func (l *lowering) value(v *engine.Value) value {
	out, ok := l.values[v]
	if ok {
		return out
	}
	out = value{stride: pad(v.Width), element: 4}
	if v.Operand || l.isQKV[v] {
		out.element = 2
	}
	if stride, ok := l.queryStrides[v]; ok {
		out.stride = stride
	}
	out.buffer = l.memory.buffer(l.rows[l.phase] * out.stride * out.element)
	out.at = addressOf(out.buffer)
	l.values[v] = out
	return out
}

func (l *lowering) weight(w *engine.Matrix, parts int) weight {
	if _, ok := l.weights[w]; !ok {
		l.weights[w] = l.memory.weight(w, parts)
	}
	return l.weights[w]
}
