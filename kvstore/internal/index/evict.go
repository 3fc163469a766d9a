package index

import (
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

type tier struct {
	space     *space.Stripes
	scattered map[ref][]space.Run
	victims   victims
	hints     hints
	stats     Stats
	counts    catalog.Counts[kind]
}

// class says how readily a copy is evicted. Age decides within a class (shares.go).
type class int32

const (
	nothing class = iota // no copy has it, so room up to it is only free room
	leaf
	backed      // an inner page in RAM that the disk has too
	hintedSpare // a hinted page in RAM that the disk has too
	unwritten   // a leaf in RAM that waits for the disk
	hinted      // any other hinted leaf
	kept
)

func (e *entry) class(t int) class {
	spare := t == ram && e.in[disk]
	switch {
	case !e.in[t] || e.holds > 0 || e.leases > 0 && !spare:
		return kept
	case e.hint[t] != 0 && spare:
		return hintedSpare
	case e.children[t] > 0 && spare:
		return backed
	case e.children[t] > 0:
		return kept
	case e.hint[t] != 0 || e.hint[disk] != 0 && e.queued():
		return hinted
	case e.queued():
		return unwritten
	}
	return leaf
}

// makeRoom returns runs for a page and charges its tenant for them. It evicts
// copies of classes up to worst, and first the tenant's own if its quota is used up.
// A page that is only passing through may go over that.
func (x *Index) makeRoom(t int, tenant string, size int64, worst class, passing bool) []space.Run {
	need := space.Round(size)
	if _, capacity := x.tiers[t].space.Room(); need > capacity || !passing && !x.couldFit(t, tenant, size) {
		return nil
	}
	who := x.tenants.named(tenant)
	x.tenants.charge(who, t, need)
	if (x.meetQuota(who, t, worst) || passing) && x.leaveFree(t, need, worst) {
		return x.tiers[t].space.Take(need)
	}
	x.tenants.charge(who, t, -need)
	return nil
}

func (x *Index) couldFit(t int, tenant string, size int64) bool {
	return space.Round(size) <= min(x.tiers[t].space.Capacity(), x.tenants.quota(tenant, t))
}

func (x *Index) meetQuota(who *tenant, t int, worst class) bool {
	for who.used[t] > who.quota[t] {
		if !x.evict(&who.victims[t], worst) {
			return false
		}
	}
	return true
}

func (x *Index) leaveFree(t int, bytes int64, worst class) bool {
	for {
		if free, _ := x.tiers[t].space.Room(); free >= bytes {
			return true
		}
		if !x.evict(x.nextVictims(t), worst) {
			return false
		}
	}
}

func (x *Index) evict(from *victims, worst class) bool {
	e := from.next()
	if e == nil || e.class(from.tier) > worst {
		return false
	}
	if lastCopy := e.in[ram] != e.in[disk]; lastCopy && !e.window && !e.queued() {
		x.horizon = max(x.horizon, e.used)
	}
	x.count(e, from.tier).Evictions++
	x.detach(e, from.tier)
	x.tiers[from.tier].stats.Evictions++
	return true
}

// orphan reports whether a tier has given up on this parent. No prefix reaches
// its children there, so they are not worth evicting for.
func (x *Index) orphan(parent kvstore.ID, t int) bool {
	if e := x.entries.find(parent); e != nil && e.present() {
		return t == disk && !e.in[disk]
	}
	return parent != (kvstore.ID{}) && x.dropped.has(parent)
}
