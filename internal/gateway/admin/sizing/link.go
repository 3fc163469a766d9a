package sizing

import (
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore/replay"
)

// linker recovers the prefix tree: for each prompt, an earlier one with which it shares the most, and how much.
//
// The deepest mark that both have is a least length, and the next that both have is beyond the greatest.
// Between those, it believes the footprint's known blocks. It has to guess only if the cache had lost
// the prefix and the gateway had not seen it, as after a restart.
type linker struct {
	trace *replay.Trace
	// prompts has those of the trace's requests, and then those that are still to come.
	prompts []*prompt
	// shared has, for each request so far, the blocks that it shares with an earlier one.
	shared []uint32
	// latest has the last request with each mark.
	latest map[markKey]int32
	// replyVotes is, for each external model, how many more next turns have hit a reply's pages than have not.
	replyVotes map[int]int
}

// markKey is a mark among the prompts that open with one block, which makes chance matches rarer still.
type markKey struct {
	opening uint32
	reqlog.Mark
}

func newLinker(trace *replay.Trace, prompts []*prompt) *linker {
	return &linker{trace: trace, prompts: prompts, latest: map[markKey]int32{}, replyVotes: map[int]int{}}
}

// append adds the next prompt's request to the trace.
func (l *linker) append(r replay.Request) {
	index := l.trace.Len()
	p := l.prompts[index]
	from, blocks := l.closest(p, r)
	r.From = from
	r.Shared = int(blocks)
	if p.External && blocks > 0 {
		r.Shared = l.externalPages(r, blocks)
	}
	if r.Cached > r.Shared {
		r.Earlier = r.Cached
	}
	l.trace.Append(r)
	l.shared = append(l.shared, blocks)
	l.creditOvertaker(index)
	for _, mark := range p.marks {
		l.latest[markKey{p.marks[0].Hash, mark}] = int32(index)
	}
}

// closest returns the earlier request that shares the most blocks with a prompt, and their number.
func (l *linker) closest(p *prompt, r replay.Request) (from int, blocks uint32) {
	for i := len(p.marks) - 1; i >= 0; i-- {
		found, ok := l.latest[markKey{p.marks[0].Hash, p.marks[i]}]
		// Two tenants or models have a mark in common only by chance.
		if ok && l.trace.At(int(found)).Tenant == r.Tenant && l.trace.At(int(found)).Model == r.Model {
			return int(found), l.common(p, int(found), p.marks[i].Depth)
		}
	}
	return 0, 0
}

// common returns the blocks that a prompt shares with an earlier one, with which it has no mark in common after least.
func (l *linker) common(p *prompt, from int, least uint32) uint32 {
	other := l.prompts[from]
	otherPrompt, otherAll := reqlog.Blocks(other.Footprint)
	_, all := reqlog.Blocks(p.Footprint)
	most := min(all, otherAll)
	if depth, found := nextCommonDepth(p.marks, other.marks, least); found {
		most = depth - 1
	}
	if p.KnownBlocks >= least {
		return min(p.KnownBlocks, most)
	}
	// A prompt mostly goes on from a reply or a prompt, or forks where the other one did.
	for _, likely := range []uint32{otherAll, otherPrompt, l.shared[from]} {
		if least <= likely && likely <= most {
			return likely
		}
	}
	return (least + most) / 2
}

// nextCommonDepth returns the first depth after another at which both lists have a mark.
func nextCommonDepth(a, b []reqlog.Mark, after uint32) (depth uint32, found bool) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Depth < b[0].Depth || a[0].Depth <= after:
			a = a[1:]
		case b[0].Depth < a[0].Depth:
			b = b[1:]
		default:
			return a[0].Depth, true
		}
	}
	return 0, false
}

// creditOvertaker handles a request that computed pages for one that began before it. That
// one hit them, but they were not cached before the trace, so only one of the two may hit them.
func (l *linker) creditOvertaker(index int) {
	r := l.trace.At(index)
	if r.Shared <= r.Cached {
		return
	}
	owner := l.trace.At(r.From)
	if r.At <= owner.At+l.prompts[r.From].firstToken-l.prompts[r.From].queue {
		owner.Earlier = min(owner.Earlier, r.Cached)
	}
}

// externalPages turns the blocks of text that a request shares with r.From into an engine's pages.
func (l *linker) externalPages(r replay.Request, blocks uint32) int {
	other := l.trace.At(r.From)
	size := l.trace.Models[r.Model].PageSize
	otherPages := other.Tokens / size
	otherBlocks := l.prompts[r.From].TextBlocks
	most := min(other.Pages, r.Tokens/size)

	if blocks < otherBlocks {
		// Tokens are taken to be spread evenly over the text, on either side of the other's own fork.
		fork, forkPages := l.shared[r.From], min(other.Shared, otherPages)
		pages := int(blocks) * forkPages / int(max(fork, 1))
		if blocks > fork {
			pages = forkPages + int(blocks-fork)*(otherPages-forkPages)/int(otherBlocks-fork)
		}
		// A hit that is about as long was not cut short by an eviction, and is exact.
		if slack := 1 + pages/16; r.Cached >= pages-slack {
			pages = r.Cached
		}
		return min(pages, most)
	}

	// It has the other's whole prompt. Only its hit can tell whether it has the reply's tokens too.
	if r.Cached >= otherPages-1 && r.Cached > 0 {
		if most > otherPages && r.Cached > otherPages {
			l.replyVotes[r.Model]++
		} else if most > otherPages {
			l.replyVotes[r.Model]--
		}
		return min(r.Cached, most)
	}
	if l.replyVotes[r.Model] > 0 {
		return most
	}
	return min(otherPages, most)
}
