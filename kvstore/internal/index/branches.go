package index

// leftBranchLife divides the time that a page can expect to stay, for the pages of a
// branch that a prompt has left. What remains lets a conversation that only shares its
// start with that prompt come back.
const leftBranchLife = 4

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
