// Package catalog describes the pages of a store or a device tier to those who
// inspect them. It reads the index a little at a time, so that no request waits.
package catalog

import (
	"iter"
	"maps"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Kind is what pages are counted by.
type Kind struct {
	Tenant string
	Model  kvstore.Model
	Window bool
}

// Tiers is a set of tiers.
type Tiers uint8

// In returns the set of one tier.
func In(t kvstore.Tier) Tiers { return 1 << t }

// All yields the tiers, fastest first.
func (s Tiers) All() iter.Seq[kvstore.Tier] {
	return func(yield func(kvstore.Tier) bool) {
		for t := kvstore.Device; t <= kvstore.Disk; t++ {
			if s&In(t) != 0 && !yield(t) {
				return
			}
		}
	}
}

// Entry is a page as it was at one moment.
type Entry struct {
	ID, Parent kvstore.ID
	// Slot is its place in the index, from 1 up. ParentSlot is zero if that lacks the parent.
	Slot, ParentSlot  int32
	Kind              Kind
	Size, Depth       uint32
	Tiers             Tiers
	Used, PinnedUntil int64
	// TailTokens is the length of a device's partial page, and zero for any other page.
	TailTokens uint32
}

// Outcome is what becomes of a page that is to be evicted or unpinned.
type Outcome uint8

// The outcomes.
const (
	Absent Outcome = iota
	Removed
	Pinned
	Busy
)

// Count describes the pages of one kind in one tier.
type Count struct {
	Pages, Bytes, Hits, Evictions int64
	// HintedBytes is the part of Bytes that hints keep ahead of other pages.
	HintedBytes int64
}

// Tally is a Count with its kind and tier.
type Tally struct {
	Kind Kind
	Tier kvstore.Tier
	Count
}

// idleKinds is how many kinds may be counted before those without a page are forgotten.
const idleKinds = 4096

// Counts keeps a Count for each kind. The zero value is ready.
type Counts[K comparable] struct {
	byKind  map[K]*Count
	inUseAt int // at the last sweep
}

// Of returns a kind's count, which stays valid for as long as it has pages.
func (c *Counts[K]) Of(kind K) *Count {
	count := c.byKind[kind]
	if count != nil {
		return count
	}
	if c.byKind == nil {
		c.byKind = map[K]*Count{}
	}
	if len(c.byKind) >= 2*c.inUseAt+idleKinds {
		maps.DeleteFunc(c.byKind, func(_ K, count *Count) bool { return count.Pages == 0 })
		c.inUseAt = len(c.byKind)
	}
	count = new(Count)
	c.byKind[kind] = count
	return count
}

// All yields every count.
func (c *Counts[K]) All() iter.Seq2[K, *Count] { return maps.All(c.byKind) }

// Model reads a model from the protocol.
func Model(m *pb.PageModel) kvstore.Model {
	return kvstore.Model{Name: m.GetName(), Fingerprint: m.GetFingerprint(), Pool: m.GetPool(), PageTokens: m.GetPageTokens(), WindowPages: m.GetWindowPages()}
}

// ModelProto is the reverse of Model.
func ModelProto(m kvstore.Model) *pb.PageModel {
	return &pb.PageModel{Name: m.Name, Fingerprint: m.Fingerprint, Pool: m.Pool, PageTokens: m.PageTokens, WindowPages: m.WindowPages}
}
