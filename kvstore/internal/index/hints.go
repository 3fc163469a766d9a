package index

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/google/btree"

	"github.com/terrace-kv/terrace/kvstore"
)

// A hint puts pages behind all others in a tier's order of eviction, for a time. Unlike a
// lease or a pin it holds nothing, so it can never keep a new page out. The disk does not
// remember hints. Each tier has its own, so that a tenant's share follows the tier's size.
//
// In a tier, a page belongs to the latest hint that named it. So a conversation that is hinted
// at every turn is one hint, and the start of a chain is never in an older hint than its end.

// hintID numbers a hint in its tier. Zero is none.
type hintID uint32

// hint is the pages that one call keeps until one time.
type hint struct {
	id    hintID
	until int64
	// pages may still list some that have left it, whose entries name another hint or none.
	pages []ref
	bytes int64
	owner *hintOwner
	// place is its element of the owner's list.
	place *list.Element
}

// hintOwner is a tenant that has hints in a tier.
type hintOwner struct {
	name  string
	bytes int64
	// hints is oldest first.
	hints list.List
}

// hints are those of one tier.
type hints struct {
	// byID is nil at zero and at the free ids.
	byID   []*hint
	free   []hintID
	byTime *btree.BTreeG[*hint]
	owners map[string]*hintOwner
	bytes  int64
}

func newHints() hints {
	endsFirst := func(a, b *hint) bool { return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.id, b.id)) < 0 }
	return hints{byID: []*hint{nil}, byTime: btree.NewG(32, endsFirst), owners: map[string]*hintOwner{}}
}

// begin returns an empty hint, which is its tenant's newest.
func (hs *hints) begin(tenant string, until int64) *hint {
	owner := hs.owners[tenant]
	if owner == nil {
		owner = &hintOwner{name: tenant}
		hs.owners[tenant] = owner
	}
	h := &hint{id: hintID(len(hs.byID)), until: until, owner: owner}
	if n := len(hs.free); n > 0 {
		h.id = hs.free[n-1]
		hs.free = hs.free[:n-1]
	} else {
		hs.byID = append(hs.byID, nil)
	}
	h.place = owner.hints.PushBack(h)
	hs.byID[h.id] = h
	hs.byTime.ReplaceOrInsert(h)
	return h
}

// charge adds to a hint's bytes, or takes from them. A hint that has none left is deleted.
func (hs *hints) charge(h *hint, bytes int64) {
	h.bytes += bytes
	h.owner.bytes += bytes
	hs.bytes += bytes
	if h.bytes > 0 {
		return
	}
	hs.byID[h.id] = nil
	hs.free = append(hs.free, h.id)
	hs.byTime.Delete(h)
	h.owner.hints.Remove(h.place)
	if h.owner.hints.Len() == 0 {
		delete(hs.owners, h.owner.name)
	}
}

func (hs *hints) bytesOf(tenant string) int64 {
	if owner := hs.owners[tenant]; owner != nil {
		return owner.bytes
	}
	return 0
}

// hintShare is the most that a tenant's hints may hold of a tier. All hints together get half
// of what pins leave. A tenant may grow to half of what the others leave of that, so there is
// always some for the next one. It need never shrink, so no tenant can end another's hints.
func (x *Index) hintShare(tenant string, t int) int64 {
	tier := &x.tiers[t]
	pinned := x.pins.bytes
	if t == ram {
		pinned = x.pins.inRAM
	}
	own := tier.hints.bytesOf(tenant)
	others := tier.hints.bytes - own
	left := (tier.space.Capacity()-pinned)/2 - others
	return max(own, min(left, x.tenants.quota(tenant, t))/2)
}

// Hinted returns the bytes that each tenant's hints hold of a tier, with the pages that have yet to come there.
func (x *Index) Hinted(which kvstore.Tier) map[string]int64 {
	bytes := map[string]int64{}
	for name, owner := range x.tiers[which-kvstore.RAM].hints.owners {
		bytes[name] = owner.bytes
	}
	return bytes
}

// hintedUntil returns the end of a page's hint in a tier, or zero.
func (x *Index) hintedUntil(e *entry, t int) int64 {
	if e == nil || e.hint[t] == 0 {
		return 0
	}
	return x.tiers[t].hints.byID[e.hint[t]].until
}

// joinHint moves a page to a hint, out of any other.
func (x *Index) joinHint(e *entry, t int, h *hint) {
	if e.hint[t] == h.id {
		return
	}
	renewed := e.hint[t] != 0
	x.tiers[t].hints.charge(h, e.bytes())
	x.leaveHint(e, t)
	e.hint[t] = h.id
	h.pages = append(h.pages, e.ref)
	if !renewed {
		x.refile(e)
	}
}

// leaveHint takes a page out of its hint in a tier. The entry must be refiled afterwards.
func (x *Index) leaveHint(e *entry, t int) {
	hs := &x.tiers[t].hints
	if h := hs.byID[e.hint[t]]; h != nil {
		e.hint[t] = 0
		hs.charge(h, -e.bytes())
	}
}

// forgetHints is leaveHint for both tiers.
func (x *Index) forgetHints(e *entry) {
	for t := range x.tiers {
		x.leaveHint(e, t)
	}
	e.endsHint = false
}

// unhint makes a page ordinary in a tier. The entry may be gone afterwards.
func (x *Index) unhint(e *entry, t int) {
	x.leaveHint(e, t)
	e.endsHint = e.endsHint && e.hinted()
	x.refile(e)
}

// compactHint frees the part of a hint's list that names pages which have left it.
func (x *Index) compactHint(h *hint, t int) {
	h.pages = slices.Clone(slices.DeleteFunc(h.pages, func(i ref) bool { return x.entries.at(i).hint[t] != h.id }))
}

func (x *Index) endHint(h *hint, t int) {
	for _, i := range h.pages {
		if e := x.entries.at(i); e.hint[t] == h.id {
			x.unhint(e, t)
		}
	}
}

// endHints ends those that last no longer than this time.
func (x *Index) endHints(now int64) {
	for t := range x.tiers {
		byTime := x.tiers[t].hints.byTime
		for h, ok := byTime.Min(); ok && h.until <= now; h, ok = byTime.Min() {
			x.endHint(h, t)
		}
	}
}

// meetShare ends a tenant's oldest hints until the rest fit its share.
func (x *Index) meetShare(tenant string, t int, share int64) {
	tier := &x.tiers[t]
	for tier.hints.bytesOf(tenant) > share {
		x.endHint(tier.hints.owners[tenant].hints.Front().Value.(*hint), t)
		tier.stats.DisplacedHints++
	}
}

// countHinted brings a tier's count of hinted bytes up to date with an entry.
func (x *Index) countHinted(e *entry, t int) {
	now := e.in[t] && e.hint[t] != 0
	if now == e.countedAsHinted[t] {
		return
	}
	e.countedAsHinted[t] = now
	if now {
		x.count(e, t).HintedBytes += e.bytes()
	} else {
		x.count(e, t).HintedBytes -= e.bytes()
	}
}
