package sizing

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/kvstore/replay"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// sampleDelay is how long after a request a gateway may first describe the pool that served it.
const sampleDelay = 2 * time.Second

// history is the pool's samples, without what changes from minute to minute.
type history struct {
	samples []datedSample
	sorted  bool
}

type datedSample struct {
	// since is the first time at which the pool was like this.
	since time.Time
	*pb.Sample
}

func (h *history) add(at time.Time, s *pb.Sample) {
	if s.Stores == 0 { // an earlier release wrote it, or no store answered
		return
	}
	sizes := &pb.Sample{Stores: s.Stores, Models: s.Models}
	for _, t := range s.Tiers {
		sizes.Tiers = append(sizes.Tiers, &pb.TierStats{Tier: t.Tier, CapacityBytes: t.CapacityBytes, Quotas: t.Quotas})
	}
	if n := len(h.samples); n > 0 && proto.Equal(h.samples[n-1].Sample, sizes) {
		if at.Before(h.samples[n-1].since) {
			h.samples[n-1].since = at
		}
		return
	}
	h.samples = append(h.samples, datedSample{at, sizes})
}

// nearest returns the samples up to a time, newest first, and then the later ones.
func (h *history) nearest(at time.Time) []datedSample {
	if !h.sorted {
		slices.SortStableFunc(h.samples, func(a, b datedSample) int { return a.since.Compare(b.since) })
		h.sorted = true
	}
	all := slices.Clone(h.samples)
	earlier, _ := slices.BinarySearchFunc(all, at.Add(sampleDelay), func(s datedSample, t time.Time) int { return s.since.Compare(t) })
	slices.Reverse(all[:earlier])
	return all
}

// at returns the pool of a time, or nil.
func (h *history) at(at time.Time) *pb.Sample {
	if all := h.nearest(at); len(all) > 0 {
		return all[0].Sample
	}
	return nil
}

// resized reports whether the stores' sizes changed between two times.
func (h *history) resized(from, to time.Time) bool {
	last := storesOf(h.at(to))
	return storesOf(h.at(from)) != last || slices.ContainsFunc(h.samples, func(s datedSample) bool {
		return s.since.After(from) && s.since.Before(to) && storesOf(s.Sample) != last
	})
}

// model returns a model as it was at a time. A node that was down then has the size that it had before.
func (h *history) model(id, pageTokens uint32, at time.Time) replay.Model {
	out := replay.Model{PageSize: int(pageTokens)}
	for _, s := range h.nearest(at) {
		i := slices.IndexFunc(s.Models, func(m *pb.ModelSample) bool { return m.Id == id })
		if i < 0 {
			continue
		}
		m := s.Models[i]
		if out.PageBytes == 0 && m.GetPages().GetPageTokens() > 0 {
			out.Shape = replay.Shape{
				PageBytes:       int64(m.Pages.PageBytes) * int64(pageTokens) / int64(m.Pages.PageTokens),
				WindowPages:     int(m.Pages.WindowPages),
				WindowPageBytes: int64(m.Pages.WindowPageBytes),
			}
		}
		out.LeastLoadTokens = int(m.LeastLoadTokens)
		if out.DeviceBytes == 0 {
			out.DeviceBytes = int64(m.DecodeDeviceBytes)
		}
		if out.PrefillDeviceBytes == 0 {
			out.PrefillDeviceBytes = int64(m.PrefillDeviceBytes)
		}
	}
	return out
}

func tierOf(pool *pb.Sample, tier pb.Tier) *pb.TierStats {
	for _, t := range pool.GetTiers() {
		if t.Tier == tier {
			return t
		}
	}
	return nil
}

// storesOf returns the mean store of a pool.
func storesOf(pool *pb.Sample) replay.Stores {
	count := uint64(max(pool.GetStores(), 1))
	return replay.Stores{
		Count:     int(count),
		RAMBytes:  int64(tierOf(pool, pb.Tier_TIER_RAM).GetCapacityBytes() / count),
		DiskBytes: int64(tierOf(pool, pb.Tier_TIER_DISK).GetCapacityBytes() / count),
	}
}

func quotaOf(pool *pb.Sample, tenant string) replay.Quota {
	in := func(tier pb.Tier) *int64 {
		for _, name := range []string{tenant, "*"} {
			if bytes, ok := tierOf(pool, tier).GetQuotas()[name]; ok {
				return new(int64(bytes / uint64(pool.Stores)))
			}
		}
		return nil
	}
	return replay.Quota{RAMBytes: in(pb.Tier_TIER_RAM), DiskBytes: in(pb.Tier_TIER_DISK)}
}
