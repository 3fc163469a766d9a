package batch

import (
	"context"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// A job's hints become checkpoints on every node that computes its prompt. Only the decode node
// passes them to the stores, since it knows where each page is once it has gathered the prompt.
// It names the pages that it has yet to compute as coming, and asks while the engine works.

// MaxKeep is the most hints in a job. The stores take more, which leaves room for one that the node adds.
const MaxKeep = kvstore.MaxHintedPrefixes / 2

// hintPatience is how long a reply waits for a store that has stalled since its lookup.
const hintPatience = time.Second

// Keep is a hint that so many of a prompt's leading tokens will be used again within a time.
type Keep struct {
	Tokens int
	For    time.Duration
}

// hintedPrefixes returns a job's hints in whole pages. None covers the prompt's last
// token, since a repeat of the prompt computes that token and needs the window before it.
func hintedPrefixes(job Job, pageSize int) (prefixes []kvstore.HintedPrefix) {
	end := len(job.Prompt) / pageSize
	reusable := (len(job.Prompt) - 1) / pageSize
	var toEnd time.Duration
	for _, keep := range job.Keep {
		pages := min(keep.Tokens/pageSize, reusable)
		if pages == 0 || keep.For <= 0 {
			continue
		}
		prefixes = append(prefixes, kvstore.HintedPrefix{Pages: pages, For: keep.For})
		if keep.Tokens >= len(job.Prompt) {
			toEnd = max(toEnd, keep.For)
		}
	}
	if toEnd > 0 && end > 1 && retention.LastPageMayChange(pageSize, len(job.Prompt)) {
		prefixes = append(prefixes, kvstore.HintedPrefix{Pages: end - 1, For: toEnd})
	}
	return prefixes
}

// inHintedWindow reports whether a window page belongs to the end of a hinted prefix.
func (s *seq) inHintedWindow(page int) bool {
	return slices.ContainsFunc(s.hinted, func(p kvstore.HintedPrefix) bool {
		return s.firstNeeded(windowGroup, p.Pages) <= page && page < p.Pages
	})
}

// planHint returns what to ask of the stores, for a sequence that is loaded and about to start. It has no
// prefixes if there is nothing to ask. It follows storeAgain, since a store refuses a window before its full page.
func (sc *scheduler) planHint(s *seq, inStore [][]kvstore.Presence) kvstore.Hint {
	if len(s.hinted) == 0 || s.isPrefill() || inStore == nil {
		return kvstore.Hint{}
	}
	length := 0
	for _, p := range s.hinted {
		length = max(length, p.Pages)
	}
	shape := pageShape(s.layout)
	h := kvstore.Hint{Full: s.kv.chains[fullGroup].keys[:length]}
	h.Tenant = s.tenant
	h.WindowPages = shape.WindowPages
	h.PageBytes = shape.PageBytes
	h.WindowPageBytes = shape.WindowPageBytes
	groups := []int{fullGroup}
	if h.WindowPages > 0 {
		h.Window = s.kv.chains[windowGroup].keys[:length]
		groups = append(groups, windowGroup)
	}

	// tiers says, for each group, where each page will be once the prompt is computed.
	var tiers [windowGroup + 1][]kvstore.Tier
	for _, g := range groups {
		for i := range length {
			tier := kvstore.None
			if i < len(inStore[g]) {
				tier = inStore[g][i].Tier
			}
			coming := s.willStore(g, i, tier)
			if g == windowGroup && !coming && tier == kvstore.None && s.inHintedWindow(i) {
				coming = sc.storeCachedWindow(s, i)
			}
			if coming {
				tier = kvstore.RAM
			}
			h.Coming = append(h.Coming, coming)
			tiers[g] = append(tiers[g], tier)
		}
	}
	for _, p := range s.hinted {
		// A prefix that was loaded may lack the window at its end, and then ends at an earlier one.
		_, p.Pages = kvstore.Match(tiers[fullGroup][:p.Pages], tiers[windowGroup], h.WindowPages)
		if p.Pages > 0 {
			h.Prefixes = append(h.Prefixes, p)
		}
	}
	return h
}

// willStore reports whether a loaded sequence is going to write a page, which the stores have in a tier.
func (s *seq) willStore(group, page int, tier kvstore.Tier) bool {
	if page >= s.wholePages() {
		return group == fullGroup || s.kv.checkpoints.Keeps(page)
	}
	return tier == kvstore.None && page >= s.firstToStore(group, s.wholePages()) // which storeAgain does
}

// storeCachedWindow queues a window page that s does not hold, and reports whether the device has it.
func (sc *scheduler) storeCachedWindow(s *seq, i int) bool {
	page := sc.pool.Acquire(s.kv.chains[windowGroup].keys[i])
	if page == nil {
		return false
	}
	sc.queueWrite(&write{owner: s, page: page, meta: s.storedPage(windowGroup, i)})
	sc.pool.Release(page)
	return true
}

// sendHint returns the leading tokens that the stores have granted.
func (r *request) sendHint(ctx context.Context, h kvstore.Hint) (tokens int) {
	if len(h.Prefixes) == 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, hintPatience)
	defer cancel()
	pages, err := r.seq.stores.Keep(ctx, h)
	_ = r.loop.metrics.failed(err)
	return pages * r.seq.layout.PageSize
}
