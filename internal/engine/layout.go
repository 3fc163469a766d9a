package engine

// PageQuantum divides every page size, so that kernels can work on this many
// tokens at a time without looking for a page's end.
const PageQuantum = 16

// Group is a set of layers whose KV is paged together.
type Group struct {
	Layers int
	// Window is how many positions a token attends to, itself included. It is
	// zero for the full group, which keeps every page.
	Window int
}

// KVShape is a model's KV per token. The full group comes first, and at most
// one window group follows it.
type KVShape struct {
	Heads, HeadDim int
	Groups         []Group
	// FP8 makes pages hold e4m3 numbers, unscaled, in place of BF16.
	FP8 bool
}

// DType names the element type of a page.
func (s KVShape) DType() string {
	if s.FP8 {
		return "fp8_e4m3"
	}
	return "bfloat16"
}

// ElementBytes is the size of that type.
func (s KVShape) ElementBytes() int {
	if s.FP8 {
		return 1
	}
	return 2
}

// Layout places pages in the device tier. That is an array of equal blocks and
// a page is a list of them, so groups of unequal size share one budget. A page
// holds its layers in order, BlockLayers of them in each block.
type Layout struct {
	KVShape
	PageSize    int
	LayerBytes  int
	BlockLayers int
}

// Layout returns the layout for pages of pageSize tokens.
func (s KVShape) Layout(pageSize int) Layout {
	gcd := 0
	for _, g := range s.Groups {
		for b := g.Layers; b != 0; {
			gcd, b = b, gcd%b
		}
	}
	const keyAndValue = 2
	paddedDim := (s.HeadDim + 15) &^ 15
	return Layout{s, pageSize, keyAndValue * s.Heads * pageSize * paddedDim * s.ElementBytes(), gcd}
}

// BlockBytes is the size of a block.
func (l Layout) BlockBytes() int { return l.BlockLayers * l.LayerBytes }

// PageBlocks is the number of blocks in a page of the group.
func (l Layout) PageBlocks(group int) int { return l.Groups[group].Layers / l.BlockLayers }

// PageBytes is the size of a page of the group.
func (l Layout) PageBytes(group int) int { return l.Groups[group].Layers * l.LayerBytes }

// Pages is the number of pages that hold this many tokens.
func (l Layout) Pages(tokens int) int { return (tokens + l.PageSize - 1) / l.PageSize }

// FirstPage is the first page of the group that the token at pos attends to.
func (l Layout) FirstPage(group, pos int) int {
	if w := l.Groups[group].Window; w > 0 {
		return max(pos-w+1, 0) / l.PageSize
	}
	return 0
}

// InUse returns the part of a group's page table that a step reaches, and the
// index at which it starts. It is nil if the table is too short.
func (l Layout) InUse(group int, s Seq) (first int, blocks []int32) {
	n := l.PageBlocks(group)
	first, end := l.FirstPage(group, s.Pos)*n, l.Pages(s.Pos+len(s.Tokens))*n
	if len(s.Blocks[group]) < end {
		return first, nil
	}
	return first, s.Blocks[group][first:end]
}

// Shared is the most that Seq.Shared can be, for b after a.
func (l Layout) Shared(a, b Seq) int {
	n, same := l.PageBlocks(0), 0
	for most := min(a.Pos, b.Pos) / l.PageSize * n; same < most && a.Blocks[0][same] == b.Blocks[0][same]; {
		same++
	}
	return same / n * l.PageSize
}
