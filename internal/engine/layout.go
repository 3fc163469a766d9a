package engine

import "cmp"

// PageQuantum divides every page size, so that kernels can work on this many
// tokens at a time without looking for a page's end.
const PageQuantum = 16

// StateGroup is the place of a model's state group, if it has one.
const StateGroup = 1

// Group is a set of layers whose KV is paged together, or a model's recurrent state.
type Group struct {
	// Layers counts a state group's parts instead.
	Layers int
	// Window is how many positions a token attends to, itself included. It is
	// zero for the full group, which keeps every page.
	Window int
	// Heads and HeadDim are zero if they are those of the KVShape.
	Heads, HeadDim int
	// PartBytes is set only for a state group, whose Window is StateWindow. Its pages are cut into
	// equal parts, each a head's state or some of a convolution's, so that they fit small blocks.
	// It is a multiple of 1,024.
	PartBytes int
}

// KVShape is a model's KV per token. The full group comes first, and at most
// one window group or state group follows it.
type KVShape struct {
	Heads, HeadDim int
	Groups         []Group
	// FP8 makes pages hold e4m3 numbers in place of BF16.
	FP8   bool
	Index IndexShape
}

// HasState reports whether the model has a state group.
func (s KVShape) HasState() bool {
	return len(s.Groups) > StateGroup && s.Groups[StateGroup].PartBytes > 0
}

// GroupHeads returns the number and the size of a group's KV heads.
func (s KVShape) GroupHeads(group int) (heads, headDim int) {
	g := s.Groups[group]
	return cmp.Or(g.Heads, s.Heads), cmp.Or(g.HeadDim, s.HeadDim)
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
// holds its layers in order, BlockLayers of them from the start of each block.
// If the groups' layers differ in size, a block may have room left at its end.
type Layout struct {
	KVShape
	PageSize   int
	blockBytes int
}

// Layout returns the layout for pages of pageSize tokens. Its blocks are the largest of those that waste least.
func (s KVShape) Layout(pageSize int) Layout {
	best := Layout{KVShape: s, PageSize: pageSize}
	widest := 0
	for g := range s.Groups {
		if best.LayerBytes(g) > best.LayerBytes(widest) {
			widest = g
		}
	}
	if len(s.Groups) == 0 || best.LayerBytes(widest) == 0 {
		return best
	}
	best.blockBytes = best.LayerBytes(widest)
	for layers := 2; layers <= s.Groups[widest].Layers; layers++ {
		other := Layout{s, pageSize, layers * best.LayerBytes(widest)}
		if other.deviceBytes() <= best.deviceBytes() {
			best = other
		}
	}
	return best
}

// deviceBytes is the room that a page of each group takes.
func (l Layout) deviceBytes() (bytes int) {
	for g := range l.Groups {
		bytes += l.PageBlocks(g) * l.blockBytes
	}
	return bytes
}

// LayerBytes is the size of one layer's part of a page of the group.
func (l Layout) LayerBytes(group int) int {
	if bytes := l.Groups[group].PartBytes; bytes > 0 {
		return bytes
	}
	if group == 0 {
		return l.KVBytes(group) + l.Index.PageBytes(l.PageSize)
	}
	return l.KVBytes(group)
}

// KVBytes is the size of the keys and values in that part.
func (l Layout) KVBytes(group int) int {
	const keyAndValue = 2
	heads, headDim := l.GroupHeads(group)
	paddedDim := (headDim + 15) &^ 15
	return keyAndValue * heads * l.PageSize * paddedDim * l.ElementBytes()
}

// BlockBytes is the size of a block.
func (l Layout) BlockBytes() int { return l.blockBytes }

// BlockLayers is how many of the group's layers a block has room for.
func (l Layout) BlockLayers(group int) int { return l.blockBytes / l.LayerBytes(group) }

// PageBlocks is the number of blocks in a page of the group.
func (l Layout) PageBlocks(group int) int {
	layers := l.BlockLayers(group)
	return (l.Groups[group].Layers + layers - 1) / layers
}

// UsedBytes is how much of a page's nth block holds layers. Only that part leaves the device.
func (l Layout) UsedBytes(group, n int) int {
	layers := l.BlockLayers(group)
	return min(layers, l.Groups[group].Layers-n*layers) * l.LayerBytes(group)
}

// PageBytes is the size of a page of the group in the store.
func (l Layout) PageBytes(group int) int { return l.Groups[group].Layers * l.LayerBytes(group) }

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
