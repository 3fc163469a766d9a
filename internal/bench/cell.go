package bench

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/bench/matrix"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/node"
)

// Cell is some streams that all continue one prompt, as in a cell of bench matrix.
type Cell struct {
	Context matrix.Tokens `json:"context"`
	Streams int           `json:"streams"`
}

// ParseCell reads a cell that is typed as 64kx16.
func ParseCell(text string) (Cell, error) {
	var c Cell
	tokens, streams, _ := strings.Cut(strings.ToLower(text), "x")
	tokensErr := c.Context.UnmarshalText([]byte(tokens))
	c.Streams, _ = strconv.Atoi(streams) // a bad number gives a value that is refused below
	if tokensErr != nil || c.Context > matrix.MaxTokens || c.Streams < 1 || c.Streams > matrix.MaxStreams {
		return Cell{}, fmt.Errorf("%q is not a context of at most %s tokens by 1 to %d streams, such as 64kx16",
			text, matrix.Tokens(matrix.MaxTokens), matrix.MaxStreams)
	}
	return c, nil
}

func (c Cell) String() string { return fmt.Sprintf("%s × %d", c.Context, c.Streams) }

// length is the tokens of a stream that has verified one block of the plan's draft.
func (c Cell) length(plan *node.Plan) int { return int(c.Context) + 1 + plan.Model.Program.Draft.Block }

// bytes is the device tier that the cell needs.
func (c Cell) bytes(plan *node.Plan) int64 {
	blocks := 0
	for g := range plan.Layout.Groups {
		first, private, end := c.pages(plan, g)
		blocks += (private - first + c.Streams*(end-private)) * plan.Layout.PageBlocks(g)
	}
	return max(int64(blocks)*int64(plan.Layout.BlockBytes()), plan.CacheBytes(c.length(plan)))
}

// pages returns which of a group's pages a step reaches. Those before private are shared.
func (c Cell) pages(plan *node.Plan, group int) (first, private, end int) {
	l := plan.Layout
	return l.FirstPage(group, int(c.Context)), int(c.Context) / l.PageSize, l.Pages(c.length(plan))
}

// checkFit says why the plan has no room for the cell, if it has none.
func (c Cell) checkFit(plan *node.Plan) error {
	if c.length(plan) > plan.Model.Config.MaxPositions {
		return fmt.Errorf("over the model's context of %s tokens", matrix.Tokens(plan.Model.Config.MaxPositions))
	}
	if c.length(plan) > plan.Context || c.bytes(plan) > int64(plan.Blocks)*int64(plan.Layout.BlockBytes()) {
		return fmt.Errorf("its %s of KV do not fit in the device's memory", humanize.IBytes(uint64(c.bytes(plan))))
	}
	return nil
}

// sequences lays the cell out as a node would: the streams share the prompt's whole
// pages, and each has its own from there on. They have no tokens yet.
func (c Cell) sequences(plan *node.Plan) []engine.Seq {
	l := plan.Layout
	seqs := make([]engine.Seq, c.Streams)
	next := int32(0)
	for g := range l.Groups {
		first, private, end := c.pages(plan, g)
		n := l.PageBlocks(g)
		for i := range seqs {
			table := make([]int32, end*n)
			own := first * n
			if i > 0 {
				own = copy(table, seqs[0].Blocks[g][:private*n])
			}
			for j := own; j < len(table); j++ {
				table[j] = next
				next++
			}
			seqs[i].Blocks = append(seqs[i].Blocks, table)
		}
	}
	prompt := randomTokens(int(c.Context), plan.Model.Config.Vocab)
	for i := range seqs {
		seqs[i].Pos = len(prompt)
		seqs[i].Before = prompt
		if i > 0 {
			seqs[i].Shared = l.Shared(seqs[i-1], seqs[i])
		}
	}
	return seqs
}
