package engine

import "io"

// The operations in this file keep state in the StateGroup, and come before Select.
//
// A state page holds what its sequence's state was after the last token that was computed in
// that page. So a whole page is a snapshot at its end, and the last page is the running state.
// A step goes on from the page of the token before its first, or from zeros at position 0. It
// writes only the pages that its own tokens lie in, so taking a snapshot needs no copy. The page
// table may have NoPage for a page that lies wholly in the step, before its last certain token.
//
// State cannot be taken back as KV can. A step therefore stores none for a draft token unless
// that token and the drafts before it equal the tokens that were picked.

// NoPage fills the page table's entries for a snapshot that is not wanted.
const NoPage int32 = -1

// StateWindow is the Window of a state group: a token needs its own page, and that of the token before it.
const StateWindow = 2

// Conv is a causal convolution of each column by itself, over the tokens of a sequence. Out and
// In are different values in float32, and Out's width is the number of columns, which are In's
// first. Every input is first rounded to BF16, and those before position 0 are zeros.
type Conv struct {
	Out, In *Value
	// Taps has a row of weights for each input, from the oldest to the token's own.
	Taps [][]float32
	// Dilation is the distance between those inputs, and at least 1.
	Dilation int
	// SiLU applies that function to each sum.
	SiLU bool
	// Part is the first of the parts of a state page that hold the last History inputs, in BF16.
	Part int
}

// History is the number of earlier tokens whose inputs are kept.
func (op Conv) History() int { return (len(op.Taps) - 1) * op.Dilation }

// Parts is how many parts of so many bytes its history takes. Each row is padded to 16 columns.
func (op Conv) Parts(partBytes int) int {
	rowBytes := 2 * ((op.Out.Width + 15) &^ 15)
	return (op.History()*rowBytes + partBytes - 1) / partBytes
}

// DeltaShape is the heads of a DeltaRule. ValueHeads is a multiple of KeyHeads, and
// neighbouring value heads share a key head.
type DeltaShape struct{ KeyHeads, KeyDim, ValueHeads, ValueDim int }

// StateBytes is the size of one value head's state in float32, with both dimensions padded to 16.
func (s DeltaShape) StateBytes() int { return 4 * ((s.KeyDim + 15) &^ 15) * ((s.ValueDim + 15) &^ 15) }

// DeltaRule is the recurrence of Gated DeltaNet, with its gated norm. Each value head has a
// state S of KeyDim × ValueDim, and for each token in turn, in float32:
//
//	k = key / √(‖key‖² + 1e-6), and q likewise but also divided by √KeyDim
//	S = S × exp(−Rate × softplus(a + Bias))
//	S = S + k ⊗ (value − Sᵀk) × sigmoid(b)
//	out = the RMS norm of Sᵀq, × Norm × Act(z)
type DeltaRule struct {
	DeltaShape
	// Out is an operand, with each value head's result in turn.
	Out *Value
	// QKV has every head's query, then the keys, and then the values.
	QKV *Value
	// Z has the gates from its column FirstZ on, as wide as Out. BA has each value head's b from
	// its column FirstB on, and then each one's a. All three are in float32, and Z may be BA.
	Z, BA          *Value
	FirstZ, FirstB int
	// Rates and Bias have an entry for each value head, and Norm one for each of its dimensions.
	Rates, Bias, Norm []float32
	Eps               float32
	// Act is SiLU or Sigmoid.
	Act Activation
	// Part is the part of a state page that holds the first value head's state. The others follow.
	Part int
}

// Digest implements Op.
func (op Conv) Digest(w io.Writer) {
	writeLine(w, "conv", op.Out.Width, len(op.Taps), op.Dilation, op.SiLU, op.Part)
}

// Digest implements Op.
func (op DeltaRule) Digest(w io.Writer) {
	writeLine(w, "delta rule", op.DeltaShape, op.FirstZ, op.FirstB, op.Eps, int(op.Act), op.Part)
}
