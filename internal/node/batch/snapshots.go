package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/node/speculate"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// A recurrent model has a state group in the window group's place. Its whole pages are
// snapshots, and are matched, stored and kept as windows of one page. It differs in two ways.
//
// A snapshot is large, so a step takes only those that are wanted. A sequence is owed room for
// two state pages. It borrows any more for one step, or else ends that step at a snapshot.
//
// A state page is of use only at exactly its number of tokens. So the running state must never
// get ahead of the computed tokens, and nobody may copy it while a step can write it.

const (
	// owedStatePages are the last snapshot and the running state.
	owedStatePages = 2
	// mostStatePages bounds what a prompt holds during a step.
	mostStatePages = 8
)

// isState reports whether a group holds recurrent state.
func (s *seq) isState(group int) bool { return group == windowGroup && s.layout.HasState() }

// wantsPage reports whether a step that ends at a position needs memory for a page that it
// reaches. The last whole page is wanted because s may stop or be preempted at any token.
func (s *seq) wantsPage(group, page, end int) bool {
	return !s.isState(group) || page >= end/s.layout.PageSize-1 || s.kv.checkpoints.Keeps(page)
}

// borrowedBlocks counts the state pages that s holds beyond those that it is owed.
func (s *seq) borrowedBlocks() int {
	if !s.layout.HasState() {
		return 0
	}
	return max(s.kv.chains[windowGroup].held-owedStatePages, 0) * s.layout.PageBlocks(windowGroup)
}

// fitSnapshots shortens a prompt's step to the snapshots that there is room for, and returns
// its tokens. The next step takes the others, so a full device loses no checkpoint.
func (sc *scheduler) fitSnapshots(s *seq, tokens int) int {
	if !sc.layout.HasState() || tokens == 0 {
		return tokens
	}
	next := sc.layout.Pages(s.kv.computed)
	sc.releaseWindowFrom(s, next) // those of a step that was planned, but did not run
	borrowable := max(sc.room(), 0) / sc.layout.PageBlocks(windowGroup)
	spare := min(owedStatePages+borrowable, mostStatePages) - s.kv.chains[windowGroup].held
	end := s.kv.computed + tokens
	reached := next * sc.layout.PageSize
	for page := next; page < sc.layout.Pages(end); page++ {
		if !s.wantsPage(windowGroup, page, end) {
			continue
		}
		if spare == 0 {
			return reached - s.kv.computed
		}
		spare--
		reached = (page + 1) * sc.layout.PageSize
	}
	return tokens
}

// beforeStop cuts a recurrent model's draft tokens short of a stop token. The state
// takes in every one that is right, and would otherwise run past the reply's end.
func (s *seq) beforeStop(drafts []speculate.Draft) []speculate.Draft {
	if !s.layout.HasState() {
		return drafts
	}
	stop := slices.IndexFunc(drafts, func(d speculate.Draft) bool { return slices.Contains(s.reply.stopTokens, d.ID) })
	if stop < 0 {
		return drafts
	}
	return drafts[:stop]
}

// commitOverrun records a step that was queued before s ended. That step has taken the reply's
// last token into the state, so the token counts as computed. If it failed, the state is unknown.
func (sc *scheduler) commitOverrun(s *seq, err error) {
	if !sc.layout.HasState() || s.err != nil {
		return
	}
	if err != nil {
		s.err = err
		return
	}
	s.kv.computed++
	sc.publishComputed(s, s.kv.computed-1)
}

// matchState returns the partial state page that has the most of these tokens and no others, and
// how many it has. The page is at an index, and extends a key.
func (sc *scheduler) matchState(index int, before kvstore.Key, tokens []int32) (source *devicetier.Page, common int) {
	source = sc.pool.LongestWithin(before, tokens)
	if source != nil {
		common = len(source.Tokens())
	}
	for _, other := range sc.active {
		if other.mayWrite() {
			continue
		}
		page, theirs := other.privatePage(windowGroup, index, before)
		partial := other.wholePages() == index
		if partial && len(theirs) > common && devicetier.CommonPrefix(theirs, tokens) == len(theirs) {
			source = page
			common = len(theirs)
		}
	}
	return source, common
}

// awaitsSnapshot reports whether s, which has so many full pages on the device but no snapshot
// after them, can get one from a leader that is computing those pages again.
func (sc *scheduler) awaitsSnapshot(s, leader *seq, pages int) bool {
	if !sc.layout.HasState() || leader.state == ended || leader.inHandOff() || leader.wholePages() >= pages {
		return false
	}
	if cached := len(s.tokens) - s.place.missing; cached > pages*sc.layout.PageSize { // a store has a later one
		return false
	}
	key := s.kv.chains[windowGroup].keys[pages-1]
	theirs := leader.kv.chains[windowGroup].keys
	return len(theirs) >= pages && theirs[pages-1] == key && !sc.pool.Has(key)
}
