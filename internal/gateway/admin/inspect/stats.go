package inspect

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Stats is how full the tiers are, and with what.
type Stats struct {
	Tiers []TierStats `json:"tiers"`
	Usage []Usage     `json:"usage"`
	Partial
}

// TierStats describes one tier of one process.
type TierStats struct {
	Process string `json:"process"`
	Host    string `json:"host,omitempty"`
	// Tier is "device", "ram" or "disk".
	Tier          string `json:"tier"`
	CapacityBytes uint64 `json:"capacity_bytes"`
	CachedBytes   uint64 `json:"cached_bytes"`
	InUseBytes    uint64 `json:"in_use_bytes"`
	FreeBytes     uint64 `json:"free_bytes"`
	Pages         uint64 `json:"pages"`
	// Hits counts the pages that were read, also for a hand-off.
	Hits      uint64 `json:"hits"`
	Evictions uint64 `json:"evictions"`
	// PinnedBytes is the part of InUseBytes that pinned pages hold.
	PinnedBytes uint64 `json:"pinned_bytes,omitempty"`
}

// Usage describes the pages of one kind in one tier of one process.
type Usage struct {
	Process string `json:"process"`
	Host    string `json:"host"`
	Tier    string `json:"tier"`
	Kind
	Pages     uint64 `json:"pages"`
	Bytes     uint64 `json:"bytes"`
	Hits      uint64 `json:"hits"`
	Evictions uint64 `json:"evictions"`
	// WindowlessPages and WindowlessBytes count the full pages that no window reaches.
	WindowlessPages uint64 `json:"windowless_pages"`
	WindowlessBytes uint64 `json:"windowless_bytes"`
	// HintedBytes is the part of Bytes that cache hints keep ahead of other pages.
	HintedBytes uint64 `json:"hinted_bytes"`
}

// Stats asks every process.
func (pool Pool) Stats(ctx context.Context, _ struct{}) (Stats, error) {
	answers := make([]*pb.UsageResponse, len(pool))
	pool.ask(ctx, func(ctx context.Context, i int, p *Process) (err error) {
		answers[i], err = p.client().Usage(ctx, &pb.UsageRequest{})
		return err
	})
	stats := Stats{[]TierStats{}, []Usage{}, pool.Partial()}
	for i, a := range answers {
		for _, t := range a.GetTiers() {
			stats.Tiers = append(stats.Tiers, TierStats{
				Process:       pool[i].Name,
				Host:          a.Host,
				Tier:          tierName(t.Tier),
				CapacityBytes: t.CapacityBytes,
				CachedBytes:   t.CachedBytes,
				InUseBytes:    t.InUseBytes,
				FreeBytes:     t.CapacityBytes - min(t.CapacityBytes, t.CachedBytes+t.InUseBytes),
				Pages:         t.Pages,
				Hits:          t.Hits,
				Evictions:     t.Evictions,
				PinnedBytes:   t.PinnedBytes,
			})
		}
		slices.SortFunc(a.GetKinds(), func(a, b *pb.KindUsage) int {
			x, y := newKind(a.Kind), newKind(b.Kind)
			return cmp.Or(
				cmp.Compare(a.Tier, b.Tier),
				cmp.Compare(x.Tenant, y.Tenant),
				cmp.Compare(x.Model, y.Model),
				cmp.Compare(x.Fingerprint, y.Fingerprint),
				cmp.Compare(x.Group+x.Pool, y.Group+y.Pool),
			)
		})
		for _, k := range a.GetKinds() {
			stats.Usage = append(stats.Usage, Usage{
				Process:         pool[i].Name,
				Host:            a.Host,
				Tier:            tierName(k.Tier),
				Kind:            newKind(k.Kind),
				Pages:           k.Pages,
				Bytes:           k.Bytes,
				Hits:            k.Hits,
				Evictions:       k.Evictions,
				WindowlessPages: k.UnreachablePages,
				WindowlessBytes: k.UnreachableBytes,
				HintedBytes:     k.HintedBytes,
			})
		}
	}
	return stats, nil
}
