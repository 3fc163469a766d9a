package reqlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// These keep a sample within a record, however mixed the pool.
const (
	maxSetupBytes    = 2 << 10
	maxSampledModels = 32
	maxSampleBytes   = 4<<10 - 16
)

// sglangPrefetchThreshold is the default of SGLang's prefetch_threshold, which a node leaves as it is.
const sglangPrefetchThreshold = 256

// sample describes the members that answer. It is nil unless a decode node does.
func sample(members []nodepool.Status, external *enginePages) *pb.Sample {
	roles := map[nodepool.Role]int{}
	engines := map[string]bool{}
	tiers := map[pb.Tier]*pb.TierStats{}
	for _, m := range members {
		if m.State == nodepool.Down {
			continue
		}
		roles[m.Role]++
		if m.Role != nodepool.Store {
			about := m.About()
			engine := fmt.Sprintf("%s on %s, %s context, %d-token pages", cmp.Or(m.Model, "a model"), cmp.Or(m.Engine, about.GetGpu(), "the CPU"),
				humanize.Comma(int64(m.ContextLength)), about.GetModel().GetPageTokens())
			if m.Engine == "" {
				engine += ", " + about.GetKvDtype() + " KV"
			}
			engines[engine] = true
		}
		for _, t := range m.Tiers() {
			if tiers[t.Tier] == nil {
				tiers[t.Tier] = &pb.TierStats{Tier: t.Tier, Quotas: map[string]uint64{}}
			}
			for tenant, bytes := range t.Quotas {
				tiers[t.Tier].Quotas[tenant] += bytes
			}
			tiers[t.Tier].CapacityBytes += t.CapacityBytes
			tiers[t.Tier].CachedBytes += t.CachedBytes + t.InUseBytes
		}
	}
	if roles[nodepool.Decode] == 0 {
		return nil
	}
	s := &pb.Sample{Stores: uint32(roles[nodepool.Store]), Models: sampleModels(members, external)}
	var budgets []string
	for _, tier := range slices.Sorted(maps.Keys(tiers)) {
		s.Tiers = append(s.Tiers, tiers[tier])
		budgets = append(budgets, kvstore.Tier(tier).String()+" "+humanize.IBytes(tiers[tier].CapacityBytes))
	}
	setup := strings.Join(append(slices.Sorted(maps.Keys(engines)),
		fmt.Sprintf("%d prefill, %d decode, %d store", roles[nodepool.Prefill], roles[nodepool.Decode], roles[nodepool.Store]), strings.Join(budgets, ", ")), "; ")
	s.Setup = strings.ToValidUTF8(setup[:min(len(setup), maxSetupBytes)], "")
	if proto.Size(s) > maxSampleBytes {
		for _, t := range s.Tiers {
			maps.DeleteFunc(t.Quotas, func(tenant string, _ uint64) bool { return tenant != "*" })
		}
	}
	return s
}

// sampleModels describes the nodes of each fingerprint.
func sampleModels(members []nodepool.Status, external *enginePages) (models []*pb.ModelSample) {
	nodes := map[uint32][]nodepool.Status{}
	for _, m := range members {
		if m.Role != nodepool.Store && m.State != nodepool.Down {
			id := ModelID(m.Fingerprint)
			nodes[id] = append(nodes[id], m)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(nodes))[:min(len(nodes), maxSampledModels)] {
		first := nodes[id][0]
		pages := first.About().GetModel()
		if first.Engine != "" {
			pages = external.byModel[first.Model]
		}
		var leastLoad uint32
		if first.Engine == "sglang" {
			leastLoad = sglangPrefetchThreshold
		}
		models = append(models, &pb.ModelSample{
			Id: id,
			Pages: &pb.PageModel{
				PageTokens:      pages.GetPageTokens(),
				PageBytes:       pages.GetPageBytes(),
				WindowPages:     pages.GetWindowPages(),
				WindowPageBytes: pages.GetWindowPageBytes(),
			},
			DecodeDeviceBytes:  meanDeviceBytes(nodes[id], nodepool.Decode),
			PrefillDeviceBytes: meanDeviceBytes(nodes[id], nodepool.Prefill),
			LeastLoadTokens:    leastLoad,
		})
	}
	return models
}

func meanDeviceBytes(nodes []nodepool.Status, role nodepool.Role) uint64 {
	var bytes, count uint64
	for _, node := range nodes {
		if node.Role == role {
			bytes += node.About().GetDevice().GetCapacityBytes()
			count++
		}
	}
	return bytes / max(count, 1)
}
