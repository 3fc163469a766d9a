package engine

import "io"

// Program is a model's forward pass.
type Program struct {
	Ops []Op
	// Logits is the result, with a row for each token that is picked.
	Logits *Value
	KV     KVShape
	// Draft may be nil. Its layers are the last of the full group, and Ops fills them.
	Draft *Draft
}

// Draft is a pass that drafts a block of tokens at once. It shares no Value with
// the program's own operations, but may share weights, and has the same KV heads.
type Draft struct {
	Block int
	// Mask stands for each token after a block's first.
	Mask int32
	// Ops run over every row of the blocks, and have no Select.
	Ops []Op
	// Chain then runs for each position of the block in turn, with a row for each
	// sequence, before that position's draft token is picked. Its Embed takes the token
	// before the draft token. It adds to that position's rows of Logits and Confidence,
	// and its other values are its own. It may be empty.
	Chain []Op
	// Logits is as wide as the program's. Confidence has one column, or is nil.
	Logits, Confidence *Value
}

// Value is an activation: a matrix with one row for each token of the step.
// Operations overwrite and reuse values.
type Value struct {
	Width int
	// Operand marks a value that is only read by matmuls. The backend keeps
	// it in their input precision, and all other values in float32.
	Operand bool
}

// Op is one of the operations below. A backend refuses at load any that it cannot run.
type Op interface {
	// Digest writes the settings that decide the operation's result, apart from its weights.
	Digest(w io.Writer)
}

// Embed sets Out to each token's row of Table, times Scale.
type Embed struct {
	Out   *Value
	Table *Matrix
	Scale float32
}

// Norm is RMS normalisation. With Add, the result is added to Out.
type Norm struct {
	Out, In *Value
	Weight  []float32
	Eps     float32
	Add     bool
	// Streams, if it is over 1, is how many equal parts of a row are each normalised by themselves.
	Streams int
}

// Cast copies a float32 value to an operand.
type Cast struct{ Out, In *Value }

// Slice sets Out to as many of In's columns as it is wide, from First on. Both are in float32.
type Slice struct {
	Out, In *Value
	First   int
}

// Scale multiplies a float32 value by a factor, in place. If Cap is not zero, each
// element x then becomes Cap × tanh(x / Cap).
type Scale struct {
	Value       *Value
	Factor, Cap float32
}

// Linear is In·Wᵀ + Bias. With Add, the result is added to Out.
type Linear struct {
	Out, In *Value
	W       *Matrix
	Bias    []float32 // may be nil
	Add     bool
}

// Activation is the non-linearity of a gated matmul.
type Activation int

// The activations.
const (
	SiLU Activation = iota
	GELUTanh
	// Sigmoid is only for Gate, Activate and DeltaRule.
	Sigmoid
)

// Gated is Act(gate) × up, where gate and up are the first and second halves of
// In·Wᵀ + Bias.
type Gated struct {
	Out, In *Value
	W       *Matrix
	Bias    []float32 // may be nil
	Act     Activation
}

// Gate sets the operand Out to Act(Gates) × Up. Gates is in float32. Up is too, or else it is Out itself.
type Gate struct {
	Out, Gates, Up *Value
	Act            Activation
	// First is the first column of Gates that is read. With Single, that column gates the whole row.
	First  int
	Single bool
}

// Experts is a routed mixture of gated feed-forward layers. The softmax of
// In·Routerᵀ weighs the experts for each token, and the Active heaviest are chosen,
// the lower index first among equals. Their weighted results are summed in a fixed
// order and added to Out.
type Experts struct {
	// Out is in float32, and In is an operand.
	Out, In *Value
	// Router has a row for each expert.
	Router *Matrix
	// GateUp has each expert's rows in turn: its gate's, and then its up projection's.
	GateUp *Matrix
	// Down has each expert's rows in turn.
	Down   *Matrix
	Active int
	// Normalize scales the chosen experts' weights so that they add up to one.
	Normalize bool
	Act       Activation

	// The fields below may all be zero.

	// RouterIn, an operand, is what the router reads in place of In.
	RouterIn *Value
	// The biases have an entry for each row of their matrices.
	RouterBias, GateUpBias, DownBias []float32
	// Scales has a factor for each expert, by which its weight is multiplied last.
	Scales []float32
	// Clamp takes the place of Act, if its Limit is not zero.
	Clamp ClampedSwiGLU
	// Replace sets Out to the sum, instead of adding that to it.
	Replace bool
}

// ClampedSwiGLU is g × sigmoid(Alpha × g) × (u + 1), where g is the gate, cut to at
// most Limit, and u is the up projection, cut to within ±Limit.
type ClampedSwiGLU struct{ Alpha, Limit float32 }

// Rope is a rotary embedding that pairs each element with the one half a head on. A frequency may be zero.
type Rope struct {
	InvFreq []float32
	// Scale multiplies the sines and cosines.
	Scale float32
}

// Slot is a layer's place in the pages.
type Slot struct{ Group, Layer int }

// WriteKV splits QKV into heads, normalises and rotates queries and keys, puts
// the queries in Q, and appends the keys and values to the pages. If Q is nil,
// QKV has no queries. Any further columns of QKV are not read.
type WriteKV struct {
	Q, QKV       *Value
	QNorm, KNorm []float32 // may be nil
	Eps          float32
	Rope         *Rope
	Slot         Slot
	// ValuesFromKeys says that QKV has no values. They are its keys, before their norm and rotation.
	ValuesFromKeys bool
	// NormValues divides each head's value by its root mean square.
	NormValues bool
	// QueriesOnly says that QKV has nothing else, so nothing is written. It is for a layer
	// that attends to an earlier layer's slot, and may follow Select.
	QueriesOnly bool
	// PageScales are the same as in the slot's Attend.
	PageScales KVScales
}

// KVScales are a checkpoint's scales for FP8 pages, which then hold each key or value
// divided by its scale. Zero stands for one. With BF16 pages they have no effect.
type KVScales struct{ Key, Value float32 }

// Attend is causal attention of Q over the pages.
type Attend struct {
	Out, Q *Value
	Scale  float32
	Window int // as in Group
	// Whole lets a token see the later ones of its step too. Window is then zero.
	Whole bool
	Slot  Slot
	// Sinks may be nil. Each query head's is one more score in its softmax, which has no value and is not scaled.
	Sinks      []float32
	PageScales KVScales
	// Runs, if set, is the result of ChooseRuns. A token then attends only to those runs, and to the
	// positions after its last whole run. Window, Whole and Sinks are then zero.
	Runs *Value
}

// Select keeps only the rows that tokens are picked from, in these values and for
// all later operations. Once the last KV is written, no other row matters.
type Select struct{ Values []*Value }
