package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/transfer/device"
)

// compiler lowers a program to C operations whose weights and values all lie in
// one mapping. Without a mapping it only adds up the size.
type compiler struct {
	backend *Backend
	program *engine.Program
	limits  engine.Limits
	memory  []byte
	size    int
	// err names an operation that could not be lowered.
	err error

	// ops are those being lowered, which have at most so many rows.
	ops  []C.struct_op
	rows int

	step, draft, chain []C.struct_op
	// commit takes the state through the drafts that were right.
	commit []C.struct_op
	// usedBytes is how much of each part of a state page the operations write.
	usedBytes []int32
	// allRows says that the operations being lowered see every token of a step: they are not a draft's, nor after Select.
	allRows bool
	lookups []lookup

	heads   int // the most of any layer
	values  map[*engine.Value]C.struct_value
	angles  map[rotation]C.struct_value
	weights map[weight]packedWeight
	// These are of the pass being lowered.
	rounded    map[roundedShape]C.struct_value
	workspaces map[expertShape]expertWorkspace
	runScores  C.struct_value
}

func (b *Backend) compile(p *engine.Program, l engine.Limits, memory []byte) *compiler {
	c := &compiler{
		backend: b, program: p, limits: l, memory: memory,
		values:  map[*engine.Value]C.struct_value{},
		weights: map[weight]packedWeight{},
	}
	if p.KV.HasState() {
		c.usedBytes = make([]int32, p.KV.Groups[engine.StateGroup].Layers)
	}
	c.allRows = true
	step := c.pass(p.Ops, l.Tokens)
	c.allRows = false
	if p.KV.HasState() {
		clearState := []C.struct_op{c.clearState()}
		step = slices.Concat(clearState, step)
		c.commit = c.store(slices.Concat(clearState, c.commit))
	}
	c.step = c.store(step)
	if p.Draft != nil {
		c.draft = c.store(c.pass(p.Draft.Ops, l.Drafts))
		c.chain = c.store(c.pass(p.Draft.Chain, l.Drafts/p.Draft.Block))
	}
	return c
}

func (c *compiler) pass(ops []engine.Op, rows int) []C.struct_op {
	c.ops, c.rows, c.angles = nil, rows, map[rotation]C.struct_value{}
	c.runScores = C.struct_value{}
	c.workspaces = map[expertShape]expertWorkspace{}
	c.rounded = map[roundedShape]C.struct_value{}
	for _, op := range ops {
		c.lower(op)
	}
	return c.ops
}

// store moves operations out of Go's memory, where cgo would check each of their pointers at every step.
func (c *compiler) store(ops []C.struct_op) []C.struct_op {
	b := c.take(len(ops) * C.sizeof_struct_op)
	if len(b) == 0 {
		return nil
	}
	stored := unsafe.Slice((*C.struct_op)(address(b)), len(ops))
	copy(stored, ops)
	return stored
}

// refuse records what can't be lowered. The text continues "the CPU engine can't run".
func (c *compiler) refuse(format string, args ...any) {
	c.err = fmt.Errorf("the CPU engine can't run "+format, args...)
}

var activations = map[engine.Activation]C.int32_t{engine.SiLU: C.ACT_SILU, engine.GELUTanh: C.ACT_GELU_TANH, engine.Sigmoid: C.ACT_SIGMOID}

// matmulActivation is the activation of a gated matmul.
func (c *compiler) matmulActivation(act engine.Activation) C.int32_t {
	if act == engine.Sigmoid {
		c.refuse("a gated matmul with a sigmoid")
	}
	return activations[act]
}

func (c *compiler) lower(op engine.Op) {
	var out C.struct_op
	switch op := op.(type) {
	case engine.Embed:
		out = c.matmul(C.OP_EMBED, c.value(op.Out), plainWeight(op.Table), nil)
		out.scale = C.float(op.Scale)
	case engine.Norm:
		out = C.struct_op{kind: C.OP_NORM, out: c.value(op.Out), in: c.value(op.In), add: flag(op.Add),
			weight: c.floats(op.Weight), eps: C.float(op.Eps)}
		if op.Streams > 1 {
			out.kind = C.OP_NORM_STREAMS
			out.streams = c.streams(op, op.In.Width, op.In.Width/op.Streams)
		}
	case engine.Scale:
		out = C.struct_op{kind: C.OP_SCALE, out: c.value(op.Value), scale: C.float(op.Factor), limit: C.float(op.Cap)}
	case engine.Cast:
		out = C.struct_op{kind: C.OP_NORM, out: c.value(op.Out), in: c.value(op.In)}
	case engine.Slice:
		out = C.struct_op{kind: C.OP_SLICE, out: c.value(op.Out), in: c.value(op.In), first: C.int32_t(op.First)}
	case engine.Gate:
		out = C.struct_op{kind: C.OP_GATE, out: c.value(op.Out), in: c.value(op.Gates), other: c.value(op.Up),
			activation: activations[op.Act], first: C.int32_t(op.First), single: flag(op.Single)}
	case engine.Linear:
		out = c.matmul(C.OP_LINEAR, c.value(op.Out), plainWeight(op.W), op.Bias)
		out.in = c.input(out, c.value(op.In), 1)
		out.add = flag(op.Add)
	case engine.Gated:
		out = c.matmul(C.OP_GATED, c.value(op.Out), weight{matrix: op.W, gated: true, parts: 1}, op.Bias)
		out.in = c.input(out, c.value(op.In), 1)
		out.activation = c.matmulActivation(op.Act)
	case engine.Experts:
		c.experts(op)
		return
	case engine.WriteKV:
		out = c.writeKV(op)
	case engine.Attend:
		out = c.attend(op)
	case engine.Conv:
		out = c.conv(op)
	case engine.DeltaRule:
		out = c.deltaRule(op)
	case engine.WriteIndex:
		out = c.writeIndex(op)
	case engine.ChooseRuns:
		out = c.chooseRuns(op)
	case engine.MixStreams:
		out = C.struct_op{kind: C.OP_MIX_STREAMS, out: c.value(op.Out), in: c.value(op.In), other: c.value(op.Gates),
			streams: c.streams(op, op.In.Width, op.Out.Width)}
	case engine.Spread:
		out = c.spread(op)
	case engine.Add:
		out = c.spread(engine.Spread{Out: op.Out, In: op.In})
	case engine.Match:
		out = C.struct_op{kind: C.OP_MATCH, out: c.value(op.Out), in: c.value(op.Keys), other: c.value(op.Queries),
			streams: c.streams(op, op.Keys.Width, op.Keys.Width/op.Out.Width)}
	case engine.Activate:
		out = C.struct_op{kind: C.OP_ACTIVATE, out: c.value(op.Out), in: c.value(op.In), scale: C.float(op.Scale), activation: activations[op.Act]}
	case engine.HostEmbed:
		out = c.hostEmbed(op)
	case engine.Select:
		c.allRows = false
		for _, v := range op.Values {
			c.ops = append(c.ops, C.struct_op{kind: C.OP_SELECT, out: c.value(v)})
		}
		out.kind = C.OP_SELECT
		clear(c.angles) // they were for all rows
	default:
		c.refuse("the operation %T", op)
		return
	}
	c.ops = append(c.ops, out)
}

// streams returns how many streams lie side by side in a value.
func (c *compiler) streams(op engine.Op, width, streamWidth int) C.int32_t {
	if streamWidth == 0 || width%streamWidth != 0 {
		c.refuse("%T with streams of %d columns in a row of %d", op, streamWidth, width)
		return 0
	}
	return C.int32_t(width / streamWidth)
}

func (c *compiler) spread(op engine.Spread) C.struct_op {
	out := C.struct_op{kind: C.OP_SPREAD, out: c.value(op.Out), in: c.value(op.In), add: flag(!op.Replace),
		streams: c.streams(op, op.Out.Width, op.In.Width), first: C.int32_t(op.First), scale: C.float(op.Scale), factor: C.float(op.Factor)}
	if op.Gates != nil {
		out.other = c.value(op.Gates)
	}
	return out
}

func (c *compiler) value(v *engine.Value) C.struct_value {
	out, ok := c.values[v]
	if ok {
		return out
	}
	rows := c.rows
	if v == c.program.Logits {
		rows = c.limits.LogitRows()
	}
	out = c.newValue(*v, rows)
	c.values[v] = out
	return out
}

func (c *compiler) newValue(v engine.Value, rows int) C.struct_value {
	element := 4
	if v.Operand {
		element = int(C.cpu_operand_bytes(c.backend.class.id))
	}
	// The extra half panel takes vector accesses that overrun the last head,
	// and keeps rows off the same cache sets.
	rowBytes := (ceilDiv(v.Width, panel)*panel + panel/2) * element
	return C.struct_value{data: (*C.char)(address(c.take(rows * rowBytes))), row_bytes: C.int64_t(rowBytes),
		width: C.int32_t(v.Width), operand: flag(v.Operand)}
}

// floats stores a vector, padded with zeros.
func (c *compiler) floats(values []float32) *C.float {
	if values == nil {
		return nil
	}
	b := c.take(4 * len(values))
	copy(device.View[float32](b), values)
	return (*C.float)(address(b))
}

// take returns the next n bytes, on a cache line of their own.
func (c *compiler) take(n int) []byte {
	at := c.size
	c.size += ceilDiv(n, 64) * 64
	if c.memory == nil {
		return nil
	}
	return c.memory[at : at+n]
}

func address(b []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(b)) }

func flag(b bool) C.int32_t {
	if b {
		return 1
	}
	return 0
}
