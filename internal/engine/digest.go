package engine

import (
	"fmt"
	"io"
)

// These lines are part of every page key. A change to one empties users' caches.

func writeLine(w io.Writer, fields ...any) { _, _ = fmt.Fprintln(w, fields...) }

// writeIf is for an option, which must leave the digest of a model without it as it is.
func writeIf(w io.Writer, used bool, fields ...any) {
	if used {
		writeLine(w, fields...)
	}
}

// Digest implements Op.
func (op Embed) Digest(w io.Writer) {
	writeLine(w, "embed", op.Table.Rows, op.Table.Cols, op.Scale)
	op.Table.digest(w)
}

// Digest implements Op.
func (op Scale) Digest(w io.Writer) { writeLine(w, "scale", op.Factor, op.Cap) }

// Digest implements Op.
func (op Norm) Digest(w io.Writer) {
	writeLine(w, "norm", op.Eps, op.Add)
	writeIf(w, op.Streams > 1, "streams", op.Streams)
}

// Digest writes nothing, since the matmul that reads a cast implies it.
func (Cast) Digest(io.Writer) {}

// Digest implements Op.
func (op Slice) Digest(w io.Writer) { writeLine(w, "slice", op.First, op.Out.Width) }

// Digest implements Op.
func (op Gate) Digest(w io.Writer) {
	writeLine(w, "gate", int(op.Act))
	writeIf(w, op.First > 0 || op.Single, "gates from", op.First, op.Single)
}

// Digest implements Op.
func (op Linear) Digest(w io.Writer) {
	writeLine(w, "linear", op.W.Rows, op.W.Cols, op.Bias != nil, op.Add)
	op.W.digest(w)
}

// Digest implements Op.
func (op Gated) Digest(w io.Writer) {
	writeLine(w, "gated", op.W.Rows, op.W.Cols, op.Bias != nil, int(op.Act))
	op.W.digest(w)
}

// Digest implements Op.
func (op Experts) Digest(w io.Writer) {
	writeLine(w, "experts", op.Router.Rows, op.GateUp.Rows, op.GateUp.Cols, op.Active, op.Normalize, int(op.Act))
	for _, m := range Weights(op) {
		m.digest(w)
	}
	writeIf(w, op.RouterIn != nil, "router input")
	writeIf(w, op.RouterBias != nil, "router bias")
	writeIf(w, op.GateUpBias != nil, "gate bias")
	writeIf(w, op.DownBias != nil, "down bias")
	writeIf(w, op.Scales != nil, "expert scales")
	writeIf(w, op.Clamp.Limit != 0, "clamp", op.Clamp.Alpha, op.Clamp.Limit)
	writeIf(w, op.Replace, "replace")
}

// Digest implements Op.
func (op WriteKV) Digest(w io.Writer) {
	writeLine(w, "write", op.Slot.Group, op.Slot.Layer, op.QNorm != nil, op.Eps, op.Rope.Scale, op.Rope.InvFreq)
	writeIf(w, op.ValuesFromKeys, "values from keys")
	writeIf(w, op.NormValues, "value norm")
	writeIf(w, op.QueriesOnly, "queries only")
	writeIf(w, op.PageScales != KVScales{}, "page scales", op.PageScales.Key, op.PageScales.Value)
}

// Digest implements Op.
func (op Attend) Digest(w io.Writer) {
	writeLine(w, "attend", op.Scale, op.Window)
	writeIf(w, op.Whole, "whole")
	writeIf(w, op.Sinks != nil, "sinks")
	writeIf(w, op.Runs != nil, "sparse")
}

// Digest writes nothing, since dropping rows changes no number in those that stay.
func (Select) Digest(io.Writer) {}
