package engine

import "io"

// These operations are for a residual of several streams, which lie side by side in one value.
// Their values are in float32 unless they say otherwise.

// MixStreams sets the operand Out to the mean, over the streams, of sigmoid(Gates) × In.
type MixStreams struct{ Out, In, Gates *Value }

// Spread adds In to each stream of Out, or with Replace sets each to it.
type Spread struct {
	Out, In *Value
	// Gates may be nil. Otherwise stream s gets In × Factor × sigmoid(Scale × Gates[First+s]).
	Gates         *Value
	First         int
	Scale, Factor float32
	Replace       bool
}

// Match sets each of Out's columns from one stream of Keys and of Queries. With d as their
// product divided by the root of a stream's width, that is sign(d) × √max(|d|, 1e-6).
type Match struct{ Out, Keys, Queries *Value }

// Add adds In to Out, which is as wide.
type Add struct{ Out, In *Value }

// Activate sets the operand Out to Act(Scale × In), over as many of In's first columns as it is wide.
type Activate struct {
	Out, In *Value
	Scale   float32
	Act     Activation
}

// HostEmbed sets the operand Out to rows that the host looks up, in a table that is too large
// for a device. It comes before Select. A step with one cannot be repeated.
type HostEmbed struct {
	Out *Value
	// Fill writes a row of BF16 for each of the tokens, which follow those of Seq.Before.
	// It may wait for a disk, and is safe for concurrent use.
	Fill func(before, tokens []int32, dst []uint16)
	// Settings names whatever decides the rows, apart from the table's contents.
	Settings string
}

// Digest implements Op.
func (op MixStreams) Digest(w io.Writer) { writeLine(w, "mix streams", op.In.Width, op.Out.Width) }

// Digest implements Op.
func (op Spread) Digest(w io.Writer) {
	writeLine(w, "spread", op.Out.Width, op.Gates != nil, op.First, op.Scale, op.Factor, op.Replace)
}

// Digest implements Op.
func (op Match) Digest(w io.Writer) { writeLine(w, "match", op.Out.Width) }

// Digest implements Op.
func (Add) Digest(w io.Writer) { writeLine(w, "add") }

// Digest implements Op.
func (op Activate) Digest(w io.Writer) { writeLine(w, "activate", op.Out.Width, op.Scale, int(op.Act)) }

// Digest implements Op.
func (op HostEmbed) Digest(w io.Writer) { writeLine(w, "host embed", op.Out.Width, op.Settings) }
