package cluster

import (
	"context"
	"sync"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Stats holds the cache tiers of one process, or in Err why they are unknown.
type Stats struct {
	Status
	Tiers []*pb.TierStats
}

// Stats asks every process for its tiers at once. The order is that of Statuses.
func (p *Pool) Stats(ctx context.Context) []Stats {
	all := make([]Stats, len(p.members))
	var calls sync.WaitGroup
	for i, s := range p.Statuses() {
		all[i].Status = s
		if s.Err == nil {
			calls.Go(func() { all[i].Tiers, all[i].Err = p.members[i].tiers(ctx) })
		}
	}
	calls.Wait()
	return all
}

func (m *member) tiers(ctx context.Context) ([]*pb.TierStats, error) {
	if m.role != Store {
		about, err := m.describe(ctx)
		if err != nil {
			return nil, plain(err)
		}
		if about.GetDevice() == nil {
			return nil, nil
		}
		return []*pb.TierStats{about.GetDevice()}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stats, err := pb.NewStoreServiceClient(m.conn).Stats(ctx, &pb.StatsRequest{})
	if err != nil {
		return nil, plain(err)
	}
	return stats.GetTiers(), nil
}
