package engine

import "io"

// Sparse attention divides a sequence into runs of IndexShape.Ratio positions. Each whole run
// has an index key, which lies in the page of its last token. A token attends to the runs whose
// keys score highest, and to the positions after its last whole run.

// IndexShape describes the index keys in each layer of the full group. It is zero if there are none.
type IndexShape struct{ Dim, Ratio int }

// PageBytes is the size of one layer's index keys in a page. They are in BF16 even beside
// FP8, are padded to 16 dimensions and to 16 keys, and follow the layer's keys and values.
func (s IndexShape) PageBytes(pageSize int) int {
	if s.Dim == 0 {
		return 0
	}
	keys := (pageSize + s.Ratio - 1) / s.Ratio
	return 2 * ((keys + 15) &^ 15) * ((s.Dim + 15) &^ 15)
}

// WriteIndex normalises and rotates each token's index queries, and stores the index key of
// each run that ends at a token. That key is normalised, and rotated to the run's first position.
type WriteIndex struct {
	// Q, an operand, gets the queries, which are In's columns from FirstQuery on.
	Q, In      *Value
	FirstQuery int
	// Key is read only at a run's last token, where it has the mean of the run's keys.
	// It and In are in float32.
	Key          *Value
	QNorm, KNorm []float32
	Eps          float32
	// Rope has a frequency for each pair of an index key's dimensions.
	Rope *Rope
	Slot Slot
}

// ChooseRuns scores each run that ends at or before a token: the sum, over the token's index
// queries, of each one's product with the run's key, if that is positive.
type ChooseRuns struct {
	// Out, in float32, gets the numbers of as many of the best runs as it is wide, in ascending
	// order, and then -1 if there are fewer. The lower number wins among equal scores.
	Out, Q *Value
	Slot   Slot
}

// Digest implements Op.
func (op WriteIndex) Digest(w io.Writer) {
	writeLine(w, "write index", op.Slot.Layer, op.Q.Width, op.Key.Width, op.FirstQuery, op.Eps, op.Rope.Scale, op.Rope.InvFreq)
}

// Digest implements Op.
func (op ChooseRuns) Digest(w io.Writer) { writeLine(w, "choose runs", op.Out.Width) }
