package batch

import (
	"sort"

	"github.com/terrace-kv/terrace/internal/engine"
)

// Blocks is the most device blocks that one sequence needs while it computes
// this many tokens, chunk at a time.
func Blocks(l *engine.Layout, tokens, chunk int) int {
	blocks := l.Pages(tokens) * l.PageBlocks(fullGroup)
	if l.HasState() { // even for a short prompt, whose reply would otherwise be preempted at its first page's end
		return blocks + owedStatePages*l.PageBlocks(windowGroup)
	}
	if len(l.Groups) > windowGroup {
		pages := windowPages(l) + 1 + l.Pages(chunk-1)
		blocks += min(pages, l.Pages(tokens)) * l.PageBlocks(windowGroup)
	}
	return blocks
}

// MaxContext is the longest sequence, up to limit, that fits in so many blocks.
func MaxContext(l *engine.Layout, blocks, chunk, limit int) int {
	return sort.Search(limit, func(tokens int) bool { return Blocks(l, tokens+1, chunk) > blocks })
}

// windowPages is the number of pages that a token at the start of a page looks back on.
func windowPages(l *engine.Layout) int {
	if len(l.Groups) <= windowGroup {
		return 0
	}
	return l.Pages(l.Groups[windowGroup].Window - 1)
}
