package index

import "github.com/terrace-kv/terrace/kvstore"

// leftBranchLife divides the time that a page can expect to stay, for the pages of a
// branch that a prompt has left. What remains lets a conversation that only shares its
// start with that prompt come back.
const leftBranchLife = 4

// mostPartings bounds the prompts that are remembered between their lookup and their first page.
const mostPartings = 4096

// noteParting remembers the first page that a prompt lacks. Nothing ages until that page is
// stored here, since the lookup may be from another host, whose own store will get it.
func (x *Index) noteParting(id kvstore.ID) {
	if x.partings == nil || len(x.partings) >= mostPartings {
		x.partings = map[kvstore.ID]bool{}
	}
	x.partings[id] = true
}

// beginBranch is called before a new page is linked to its parent.
func (x *Index) beginBranch(page Page) {
	if !x.partings[page.ID] {
		return
	}
	delete(x.partings, page.ID)
	if fork := x.entries.find(page.Parent); fork != nil {
		x.leaveBranch(fork)
	}
}

// leaveBranch ages the only branch after a page, when a prompt goes on from that page
// another way. That is mostly a conversation that has edited or compacted its history, and
// the old branch's pages and windows would wait for nobody. A page that has several
// branches already is a shared prefix, and one more says nothing about them.
func (x *Index) leaveBranch(fork *entry) {
	if fork.continued != 1 {
		return
	}
	used := x.horizon + (x.clock-x.horizon)/leftBranchLife
	// A conversation's own rewrites leave forks of two along it. A wider one is shared.
	for e := x.child(fork, fork.next); e != nil && e.continued <= 2; e = x.child(e, e.next) {
		used = max(used-1, 0) // so that the branch's end is its oldest page
		x.backdate(e, used)
		if window := x.child(e, e.windowPage); window != nil {
			x.backdate(window, used)
		}
	}
}

// child returns the entry that a page's hint names, if that is still a child of the page.
func (x *Index) child(parent *entry, hint ref) *entry {
	e := x.entries.at(hint)
	if e == nil || e.parent != parent.ref {
		return nil
	}
	return e
}
