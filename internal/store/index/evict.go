package index

import (
	"container/heap"

	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
)

type tier struct {
	space     *space.Allocator
	scattered map[id][]space.Run
	victims   victims
	stats     Stats
}

// class says how readily a copy is evicted. Recency decides within a class.
type class int32

const (
	leaf      class = iota
	backed          // an inner page in RAM that the disk has too
	unwritten       // a leaf in RAM that waits for the disk
	kept
)

func (e *entry) class(t int) class {
	spare := t == ram && e.in[disk]
	switch {
	case !e.in[t] || e.pins > 0 || e.leases > 0 && !spare:
		return kept
	case e.children[t] > 0 && spare:
		return backed
	case e.children[t] > 0:
		return kept
	case e.queued:
		return unwritten
	}
	return leaf
}

// makeRoom returns runs for a page, evicting copies of classes up to worst.
func (x *Index) makeRoom(t int, size int64, worst class) []space.Run {
	tier := &x.tiers[t]
	for need := space.Round(size); need <= tier.space.Capacity() && tier.space.Free() < need; {
		if !x.evict(t, worst) {
			break
		}
	}
	return tier.space.Take(size)
}

func (x *Index) evict(t int, worst class) bool {
	e := x.tiers[t].victims.next()
	if e == nil || e.class(t) > worst {
		return false
	}
	x.detach(e, t)
	x.tiers[t].stats.Evictions++
	return true
}

// orphan reports whether a tier has given up on this parent. No prefix reaches
// its children there, so they are not worth evicting for.
func (x *Index) orphan(parent kvstore.Key, t int) bool {
	if e := x.entries.find(parent); e != nil && e.present() {
		return t == disk && !e.in[disk]
	}
	return parent != (kvstore.Key{}) && x.dropped.Contains(parent)
}

type victim struct {
	used  int64 // may lag behind the entry's
	class class
	id    id
}

// victims is a heap of a tier's evictable copies.
type victims struct {
	entries *table
	tier    int
	heap    []victim
}

func (v *victims) file(e *entry) {
	at, now := int(e.slot[v.tier])-1, victim{e.used, e.class(v.tier), e.id}
	switch {
	case at < 0 && now.class != kept:
		v.heap = append(v.heap, now)
		e.slot[v.tier] = int32(len(v.heap))
		heap.Fix(v, len(v.heap)-1)
	case at < 0:
	case now.class == kept:
		heap.Remove(v, at)
	case now != v.heap[at]:
		v.heap[at] = now
		heap.Fix(v, at)
	}
}

func (v *victims) next() *entry {
	for len(v.heap) > 0 {
		e := v.entries.at(v.heap[0].id)
		if e.used == v.heap[0].used {
			return e
		}
		v.file(e)
	}
	return nil
}

func (v *victims) Len() int { return len(v.heap) }

func (v *victims) Less(i, j int) bool {
	a, b := v.heap[i], v.heap[j]
	return a.class < b.class || a.class == b.class && a.used < b.used
}

func (v *victims) Swap(i, j int) {
	v.heap[i], v.heap[j] = v.heap[j], v.heap[i]
	v.entries.at(v.heap[i].id).slot[v.tier] = int32(i + 1)
	v.entries.at(v.heap[j].id).slot[v.tier] = int32(j + 1)
}

func (v *victims) Push(any) { panic("index: victims are added by file") }

func (v *victims) Pop() any {
	last := len(v.heap) - 1
	v.entries.at(v.heap[last].id).slot[v.tier] = 0
	v.heap = v.heap[:last]
	return nil
}
