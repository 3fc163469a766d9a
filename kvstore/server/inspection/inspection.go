// Package inspection serves a store's index and its request log to those who inspect
// them, whether the store is running or not.
package inspection

import (
	"context"
	"strings"

	"google.golang.org/grpc"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/internal/disk"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Store is what the services need of a store.
type Store struct {
	// Lock runs a function that has the index to itself.
	Lock  func(func(*index.Index))
	Tiers []kvstore.Tier
	// Sound reports whether a held page's copy has its checksum.
	Sound func(id kvstore.ID, c index.Copy, size int64) bool
	// The rest may be nil.
	Save  func(context.Context) error
	Erase func(ctx context.Context, all bool) error
	Log   *disk.Log
}

// Register adds the InspectService and the LogService to a server.
func (s Store) Register(server grpc.ServiceRegistrar) {
	pb.RegisterLogServiceServer(server, logService{log: s.Log})
	pb.RegisterInspectServiceServer(server, catalog.NewService(catalog.Source{
		Lock:  func(f func(catalog.Index)) { s.Lock(func(x *index.Index) { f(x) }) },
		Tiers: s.Stats, Save: s.Save, Erase: s.Erase, Audit: s.audit,
		Unpin: func(ids []kvstore.ID) (ended int) {
			s.Lock(func(x *index.Index) { ended = x.Unpin(ids) })
			return ended
		},
	}))
}

// Stats describes each tier.
func (s Store) Stats() (all []*pb.TierStats) {
	s.Lock(func(x *index.Index) {
		for _, tier := range s.Tiers {
			t := x.Stats(tier)
			quotas := map[string]uint64{}
			for tenant, bytes := range x.Quotas(tier) {
				quotas[strings.ToValidUTF8(tenant, "?")] = uint64(bytes)
			}
			all = append(all, &pb.TierStats{
				Tier: pb.Tier(tier), CapacityBytes: uint64(t.Capacity), CachedBytes: uint64(t.Cached), InUseBytes: uint64(t.InUse),
				PinnedBytes: uint64(t.Pinned), Pages: uint64(t.Pages), Hits: uint64(t.Hits), Evictions: uint64(t.Evictions), Quotas: quotas,
			})
		}
	})
	return all
}

func (s Store) audit(slot int32) catalog.Audit {
	var held index.Audit
	var ok bool
	s.Lock(func(x *index.Index) { held, ok = x.Audit(slot) })
	if !ok {
		return catalog.Audit{}
	}
	result := catalog.Audit{Entry: held.Entry, Checked: len(held.Copies), Skipped: held.Skipped}
	for _, c := range held.Copies {
		if !s.Sound(held.ID, c, int64(held.Size)) {
			result.Damaged |= catalog.In(c.Tier)
		}
	}
	s.Lock(func(x *index.Index) { x.EndAudit(held.ID, result.Damaged) })
	return result
}
