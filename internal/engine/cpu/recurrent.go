package cpu

// #include "cpu.h"
import "C"

import (
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
)

// A step computes its drafts' rows, but leaves in the pages only the state after its last certain
// token. It keeps each recurrent operation's inputs for those rows. After sampling, the commit
// pass runs the same operations on the kept inputs of the drafts that were right.

func (c *compiler) conv(op engine.Conv) C.struct_op {
	if len(op.Taps) == 0 || op.Dilation < 1 || op.History() > C.MAX_HISTORY {
		c.refuse("a convolution of %d taps at a distance of %d: it looks back at most %d tokens", len(op.Taps), op.Dilation, C.MAX_HISTORY)
		return C.struct_op{}
	}
	columns := ceilDiv(op.Out.Width, C.STRIP) * C.STRIP
	taps := make([]float32, len(op.Taps)*columns)
	for i, weights := range op.Taps {
		copy(taps[i*columns:], weights[:op.Out.Width])
	}
	out := c.recurrent(op, C.OP_CONV, op.Part)
	out.out = c.value(op.Out)
	out.in = c.value(op.In)
	out.weight = c.floats(taps)
	out.conv = C.struct_conv{taps: C.int32_t(len(op.Taps)), dilation: C.int32_t(op.Dilation), silu: flag(op.SiLU)}
	if c.err != nil {
		return out
	}
	partBytes, bytes := int(out.pages.layer_bytes), 2*op.History()*columns
	for i := range op.Parts(partBytes) {
		c.usePart(op, op.Part+i, min(bytes-i*partBytes, partBytes))
	}

	commit := out
	commit.out.data = nil
	commit.in = c.keepDrafts(out.in, 0, op.Out.Width)
	c.commit = append(c.commit, commit)
	return out
}

func (c *compiler) deltaRule(op engine.DeltaRule) C.struct_op {
	if max(op.KeyDim, op.ValueDim) > C.MAX_DELTA_DIM || op.KeyHeads < 1 || op.ValueHeads%op.KeyHeads != 0 {
		c.refuse("a delta rule of %+v: heads have at most %d dimensions, and share keys evenly", op.DeltaShape, C.MAX_DELTA_DIM)
	}
	out := c.recurrent(op, C.OP_DELTA, op.Part)
	out.out = c.value(op.Out)
	out.in = c.value(op.QKV)
	out.other = c.value(op.Z)
	out.first = C.int32_t(op.FirstZ)
	out.weight = c.floats(op.Norm)
	out.eps = C.float(op.Eps)
	out.activation = activations[op.Act]
	out.delta = C.struct_delta{
		key_heads: C.int32_t(op.KeyHeads), key_dim: C.int32_t(op.KeyDim),
		value_heads: C.int32_t(op.ValueHeads), value_dim: C.int32_t(op.ValueDim),
		ba: c.value(op.BA), first_b: C.int32_t(op.FirstB), rates: c.floats(op.Rates), bias: c.floats(op.Bias),
	}
	if c.err != nil {
		return out
	}
	for head := range op.ValueHeads {
		c.usePart(op, op.Part+head, op.StateBytes())
	}

	commit := out
	commit.out.data = nil
	commit.in = c.keepDrafts(out.in, 0, 2*op.KeyHeads*op.KeyDim+op.ValueHeads*op.ValueDim)
	commit.delta.ba = c.keepDrafts(out.delta.ba, op.FirstB, 2*op.ValueHeads)
	commit.delta.first_b = 0
	c.commit = append(c.commit, commit)
	return out
}

// recurrent starts an operation on the state pages, from one of their parts on.
func (c *compiler) recurrent(op engine.Op, kind C.int32_t, part int) C.struct_op {
	if !c.program.KV.HasState() || !c.allRows {
		c.refuse("%T without a state group, after Select or in a draft", op)
		return C.struct_op{}
	}
	return c.paged(kind, engine.Slot{Group: engine.StateGroup, Layer: part}, nil, engine.KVScales{})
}

// usePart gives an operation the first bytes of a part.
func (c *compiler) usePart(op engine.Op, part, bytes int) {
	if part < 0 || part >= len(c.usedBytes) || c.usedBytes[part] != 0 || bytes > c.program.KV.Groups[engine.StateGroup].PartBytes {
		c.refuse("%T with %d bytes of state in part %d, which is missing, taken or too small", op, bytes, part)
		return
	}
	c.usedBytes[part] = int32(bytes)
}

// clearState returns the operation that zeroes the rest of each part. All the others must have been lowered.
func (c *compiler) clearState() C.struct_op {
	b := c.take(4 * len(c.usedBytes))
	copy(device.View[int32](b), c.usedBytes)
	out := c.paged(C.OP_CLEAR_STATE, engine.Slot{Group: engine.StateGroup}, nil, engine.KVScales{})
	out.used_bytes = (*C.int32_t)(address(b))
	out.parts = C.int32_t(len(c.usedBytes))
	return out
}

// keepDrafts emits a copy of some columns in the drafts' rows, and returns that copy.
func (c *compiler) keepDrafts(in C.struct_value, first, width int) C.struct_value {
	if c.limits.Drafts == 0 {
		return C.struct_value{}
	}
	kept := c.newValue(engine.Value{Width: width}, c.limits.Drafts)
	c.ops = append(c.ops, C.struct_op{kind: C.OP_KEEP_DRAFTS, out: kept, in: in, first: C.int32_t(first)})
	return kept
}

// commitDrafts takes each sequence's state on through those of its drafts that were picked.
func (r *runner) commitDrafts(kv device.Buffer, batch []engine.Seq, picked []sample.Token) {
	var accepted []engine.Seq
	var keptRows []int
	row := 0
	for _, s := range batch {
		certain := len(s.Tokens) - s.Drafts
		right := 0
		for right < s.Drafts && picked[right].ID == s.Tokens[certain+right] {
			right++
		}
		if right > 0 {
			accepted = append(accepted, engine.Seq{Tokens: s.Tokens[certain:][:right], Pos: s.Pos + certain, Blocks: s.Blocks})
			keptRows = append(keptRows, row)
		}
		picked = picked[s.Picks():]
		row += s.Drafts
	}
	if len(accepted) == 0 {
		return
	}
	r.flatten(accepted)
	for i, row := range keptRows {
		r.seqs[i].row = C.int32_t(row)
	}
	r.runFlattened(r.commit, kv)
}
