// Package storetest simulates a store, for tests that run in virtual time.
package storetest

import (
	"context"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	"github.com/terrace-kv/terrace/transfer"
)

// Simulated is a RAM tier with the real index, and no bytes.
type Simulated struct {
	sync.Mutex
	*index.Index
	// OneTenant makes it take every page for one tenant's.
	OneTenant bool
}

// NewSimulated returns an empty store of this size. The quotas, which may be nil, are by tenant.
func NewSimulated(ramBytes int64, quotas map[string]int64) *Simulated {
	return &Simulated{Index: index.New(index.Budgets{RAM: ramBytes, RAMQuotas: quotas})}
}

// Capacity returns its size.
func (s *Simulated) Capacity() int64 {
	s.Lock()
	defer s.Unlock()
	return s.Stats(kvstore.RAM).Capacity
}

// Link is a client of a Simulated store. Moving a page only takes time.
type Link struct {
	*Simulated
	BytesRate float64
	// PageBytes is the size that a page stands for, and RAMBytes the size that the store reports.
	PageBytes func(transfer.Page) int64
	RAMBytes  uint64
}

// asIDs spares the simulation the hashing, which changes no decision.
func asIDs(keys []kvstore.Key) []kvstore.ID {
	ids := make([]kvstore.ID, len(keys))
	for i, key := range keys {
		ids[i] = kvstore.ID(key)
	}
	return ids
}

func (s Link) with(f func()) {
	s.Lock()
	defer s.Unlock()
	s.Advance(time.Now().UnixNano())
	f()
}

func (s Link) move(bytes int64) { time.Sleep(time.Duration(float64(bytes) / s.BytesRate * 1e9)) }

func (s Link) Attached() (epoch, ramBytes uint64) { return 1, s.RAMBytes }

func (s Link) Lookup(ctx context.Context, keys []kvstore.Key) ([]kvstore.Presence, error) {
	return s.LookupWindowed(ctx, keys, nil, 1)
}

func (s Link) LookupWindowed(_ context.Context, full, window []kvstore.Key, windowPages int) (found []kvstore.Presence, _ error) {
	s.with(func() { found = s.Match(asIDs(full), asIDs(window), windowPages) })
	return found, nil
}

func (s Link) Get(_ context.Context, keys []kvstore.Key, dst []transfer.Page) ([]kvstore.Tier, error) {
	tiers := make([]kvstore.Tier, len(keys))
	bytes := int64(0)
	s.with(func() {
		for i, key := range asIDs(keys) {
			tiers[i] = s.Read(key, s.PageBytes(dst[i])).Tier
			if tiers[i] != kvstore.None {
				s.Release(key)
				bytes += s.PageBytes(dst[i])
			}
		}
	})
	s.move(bytes)
	return tiers, nil
}

func (s Link) Put(_ context.Context, pages []kvstore.Page) ([]bool, error) {
	stored := make([]bool, len(pages))
	bytes := int64(0)
	s.with(func() {
		for i, p := range pages {
			page := index.Page{ID: kvstore.ID(p.Key), Parent: kvstore.ID(p.Parent), Size: s.PageBytes(p.Data), Depth: uint32(p.Depth), Window: p.Window, Transient: p.Transient, Tenant: p.Tenant}
			if s.OneTenant {
				page.Tenant = ""
			}
			stored[i] = s.Offered(page.ID) != kvstore.None
			if stored[i] {
				continue
			}
			if room := s.Reserve(page, true); room == nil {
				s.Refuse(page)
			} else {
				s.Publish(room)
				stored[i], bytes = true, bytes+page.Size
			}
		}
	})
	s.move(bytes)
	return stored, nil
}

func (s Link) Lease(ctx context.Context, keys []kvstore.Key) error {
	s.with(func() { s.Index.Lease(asIDs(keys)) })
	context.AfterFunc(ctx, func() { s.with(func() { s.Unlease(asIDs(keys)) }) })
	return nil
}

func (s Link) Keep(_ context.Context, h kvstore.Hint) (kept []bool, _ error) {
	s.with(func() { kept = s.Index.Keep(asIDs(h.Full), asIDs(h.Window), h.HintTerms, time.Now().UnixNano()) })
	return kept, nil
}

func (s Link) Demote(_ context.Context, keys []kvstore.Key) error {
	s.with(func() { s.Index.Demote(asIDs(keys)) })
	return nil
}
