package index

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// NewUnplaced returns an index for pages that have no bytes, as in a replay. It evicts
// what New's would, but is faster, since it only counts the room that pages take.
func NewUnplaced(b Budgets) *Index {
	x := New(b)
	x.tiers[ram].space = space.NewCounted(b.RAM)
	x.tiers[disk].space = space.NewCounted(b.Stripes...)
	return x
}

// Leave ages a page as if a prompt had left its branch. A replay that skips pages uses it where the fork is among those.
func (x *Index) Leave(id kvstore.ID) {
	if e := x.entries.find(id); e != nil && e.present() {
		x.backdate(e, x.horizon+(x.clock-x.horizon)/leftBranchLife)
	}
}
