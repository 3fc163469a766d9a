//go:build browser

package uitest_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	"github.com/terrace-kv/terrace/kvstore/miss"
	"github.com/terrace-kv/terrace/kvstore/server"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const largeModel = "org/large"

// gpuNode answers as a decode node on a card would, and takes no request.
type gpuNode struct {
	node.Base
	server  *node.Server
	address string
	started time.Time
}

func startGPUNode(t *testing.T) *gpuNode {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := &gpuNode{server: node.NewServer(link.Credentials{}), address: l.Addr().String(), started: time.Now().Add(-75*time.Hour - time.Minute)}
	n.Base = n.server.Base()
	pb.RegisterNodeServiceServer(n.server, n)
	pb.RegisterInspectServiceServer(n.server, catalog.EmptyService())
	go func() { _ = n.server.Serve(l) }()
	t.Cleanup(n.server.Stop)
	return n
}

func (n *gpuNode) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return &pb.DescribeResponse{
		Name: "gpu-7", Role: "decode", Life: 1, StartedUnixMillis: n.started.UnixMilli(), StoreEpoch: 2,
		ServedModelName: largeModel, ContextLength: 4096, Gpu: "NVIDIA H100 80GB HBM3",
		Load: &pb.Load{Running: 12, Queued: 3, TokensAhead: []uint64{0}},
	}, nil
}

func (*gpuNode) ReadGpu(context.Context, *pb.ReadGpuRequest) (*pb.ReadGpuResponse, error) {
	return &pb.ReadGpuResponse{Index: 7, MemoryTotalBytes: 80 << 30, MemoryUsedBytes: 72 << 30, UtilizationPercent: 93, TemperatureCelsius: 61}, nil
}

const weekHours = 7 * 24

// logWeek gives the stores, in turn, a request and a sample for each hour of the last eight days, half
// past the hour. A prompt has 1,000 tokens. Those of the last day hit 900, and the others 200.
func logWeek(t *testing.T, stores ...*teststore.Store) {
	batches := make([]pb.AppendRequest, len(stores))
	for hour := range weekHours + 24 {
		request := &pb.LogRecord{
			Route: "/v1/messages", Status: 200, Tenant: "alice", Model: largeModel, PromptTokens: 1000, RamTokens: 200, OutputTokens: 10,
			MissReason: miss.Diverged, FirstTokenMicros: uint64(300_000 + 10_000*(hour%24)), TotalMicros: 2_000_000, DecodeNode: "gpu-7",
		}
		if hour < 24 {
			request.RamTokens = 900
			request.MissReason = miss.NewSuffix
		}
		sample := &pb.Sample{Tiers: []*pb.TierStats{{Tier: pb.Tier_TIER_RAM, CapacityBytes: 200, CachedBytes: uint64(200 - hour)}}}
		at := time.Now().Add(-time.Duration(hour)*time.Hour - 30*time.Minute)
		for i, record := range []*pb.LogRecord{request, {Sample: sample}} {
			entry := &pb.LogEntry{Id: make([]byte, 16)}
			binary.BigEndian.PutUint64(entry.Id, uint64(at.UnixMilli())<<16|uint64(i))
			entry.Record, _ = proto.Marshal(record)
			batch := &batches[hour%len(stores)]
			batch.Entries = append(batch.Entries, entry)
		}
	}
	for i, store := range stores {
		conn, err := link.Credentials{}.Dial(store.Addr)
		if err != nil {
			t.Fatal(err)
		}
		_, err = pb.NewLogServiceClient(conn).Append(t.Context(), &batches[i])
		_ = conn.Close()
		if err != nil {
			t.Fatal(err)
		}
	}
}

// The steps share a page, and each goes on from the one before.
func TestALargerPool(t *testing.T) {
	t.Parallel()
	gpu := startGPUNode(t)
	second := teststore.Start(t, server.Config{RAMBytes: 64 << 20, RequestLog: 1 << 16})
	s := teststack.Start(t, teststack.Options{ExtraModels: []string{largeModel}, Pool: func(c *nodepool.Config) {
		c.Decode = append(c.Decode, gpu.address)
		c.Stores = append(c.Stores, second.Addr)
	}})
	logWeek(t, s.Store, second)
	elsewhere := putRoots(t, second, "alice", largeModel, 2)
	ask(t, s.URL+"/v1/cache/pin", "", map[string]any{"prefix": elsewhere[1], "seconds": 3600}, new(any))
	p := open(t, s.URL)
	p.failuresExpected = true

	p.step("a node on a GPU shows its card", func(*testing.T) {
		p.shows("#nodes", "gpu-7 decode · org/large · GPU 7 NVIDIA H100 80GB HBM3, 93% busy, 72 GiB of 80 GiB, 61 °C ✓ ready 3 d 3 h 0 12 3")
	})

	p.step("each store has its tree", func(*testing.T) {
		p.shows("#tiers", "of 320 MiB", "2 pages")
		p.shows("#tree", "Each store has a tree of its own")
		p.shows("#pins", elsewhere[1][:12]+" alice · org/large · store-1")
		p.press("#holder", input.ArrowDown)
		p.shows("#tree", elsewhere[0][:12]+" alice org/large")
		p.press("#holder", input.ArrowUp)
		p.shows("#tree", "Each store has a tree of its own")
		p.click("#pins tbody button")
		p.click(`[data-key="in the tree"]`)
		p.shows("#tree tbody", elsewhere[1][:12])
	})

	p.step("a week is merged from the stores' logs", func(t *testing.T) {
		p.click("#period label:nth-child(3)")
		p.shows("#figures", "Hit rate 90.0%", "Requests served 24")
		p.click("#period label:nth-child(4)")
		p.shows("#figures", "Hit rate 30.0%", "Requests served 168", "Prompt tokens 168K")
		p.shows("#misses", "diverged 144 ", "new_suffix 24 ")
		p.press(".plot", input.Home)
		p.shows(".tip", "3 requests", "Hit rate 20.0%")
		p.press(".plot", input.End)
		p.shows(".tip", "Hit rate 90.0%")
		p.matches(".chart:nth-of-type(1) text", `(?s)^0%.*100%(\n[A-Z][a-z]{2} \d+){3,}$`)
		p.press(".chart:nth-of-type(3) .plot", input.Home)
		p.matches(".tip", `RAM 1[678]\.[05]%`)
		p.has("#requests tbody tr", 50)
		p.press("#period :checked")
		p.picture("week")
		p.fitsPhone()
		p.picture("week-phone")
		p.resize(1360, 900)
	})

	p.step("each model has its health", func(t *testing.T) {
		const tiny = "org/tiny 1 decode and 1 prefill ready, of 2 default ✓ ready"
		p.shows("#models", tiny, "org/large 1 decode and 0 prefill ready, of 1 ✓ ready")
		gpu.server.Stop()
		p.shows("#models", tiny, fmt.Sprint(largeModel, " 0 decode and 0 prefill ready, of 1 ✕ no decode node"))
		p.reads("#health", "Serving 1 of 2 models")
		p.reads("#alerts", "org/large has no ready decode node")
		p.picture("model-down")
	})
}
