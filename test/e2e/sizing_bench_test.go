package e2e_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// BenchmarkFootprint is what recording a prompt of 250,000 tokens costs a gateway, after its reply.
func BenchmarkFootprint(b *testing.B) {
	marker := reqlog.NewMarker()
	prompt := make([]int32, 250_000)
	sequences := []reqlog.Sequence{{Prompt: prompt, PromptTokens: len(prompt), Started: &pb.Started{Landmarks: &pb.Landmarks{PageTokens: 256}}}}
	for b.Loop() {
		marker.Footprints(sequences)
	}
}

// BenchmarkSizedReport times terrace report on parts of a trace, and on ten tenants that each send all of it.
func BenchmarkSizedReport(b *testing.B) {
	lines := slices.Collect(traceLines(b))
	for _, size := range []struct{ lines, tenants int }{{len(lines) / 100, 1}, {len(lines) / 10, 1}, {len(lines), 1}, {len(lines), 10}} {
		b.Run(fmt.Sprint(size.lines*size.tenants), func(b *testing.B) {
			url, store := stack(b, "--ram-cache=32MiB")
			log := pb.NewLogServiceClient(must(link.Credentials{}.Dial(store)))
			for entries := range slices.Chunk(logOf(lines[:size.lines], size.tenants), 1000) {
				must(log.Append(b.Context(), &pb.AppendRequest{Entries: entries}))
			}
			for b.Loop() {
				out := must(testproc.Command(b, testproc.Binary, "report", "--addr", url, "--format=csv").Output())
				if !strings.Contains(string(out), "disk_twice_hit_rate,0.") {
					b.Fatalf("got %s", out)
				}
			}
		})
	}
}

// logOf returns the log of a pool with Qwen3.5-35B-A3B's pages, which has a node and a store for each tenant.
func logOf(lines []traceLine, tenants int) (entries []*pb.LogEntry) {
	const blockTokens, mebibyte, gibibyte = 256, 1 << 20, 1 << 30
	start := time.Now().Add(-23 * time.Hour).UnixMilli()
	add := func(at int64, record *pb.LogRecord, marks []byte) {
		id := binary.BigEndian.AppendUint64(nil, uint64(start+at)<<16)
		id = binary.BigEndian.AppendUint64(id, uint64(len(entries)))
		entries = append(entries, &pb.LogEntry{Id: id, Record: must(proto.Marshal(record)), Marks: marks})
	}
	stores := uint64(tenants)
	sample := &pb.LogRecord{Sample: &pb.Sample{
		Stores: uint32(stores),
		Tiers:  []*pb.TierStats{{Tier: pb.Tier_TIER_RAM, CapacityBytes: stores * 64 * gibibyte}, {Tier: pb.Tier_TIER_DISK, CapacityBytes: stores * 256 * gibibyte}},
		Models: []*pb.ModelSample{{
			Id:                reqlog.ModelID(""),
			Pages:             &pb.PageModel{PageTokens: blockTokens, PageBytes: 5 * mebibyte, WindowPages: 1, WindowPageBytes: 62 * mebibyte},
			DecodeDeviceBytes: 16 * gibibyte,
		}},
	}}
	for at := int64(0); at <= lines[len(lines)-1].Timestamp; at += time.Minute.Milliseconds() {
		add(at, sample, nil)
	}

	marker := reqlog.NewMarker()
	for _, line := range lines {
		for tenant := range tenants {
			name := fmt.Sprint("tenant-", tenant)
			record := &pb.LogRecord{Route: "/v1/messages", Status: 200, Tenant: name, DecodeNode: name, PromptTokens: uint32(line.Tokens), OutputTokens: 1, FirstTokenMicros: 1000}
			// Each block is hashed as one token, which is quicker and gives as many marks.
			blocks := line.Blocks[:line.Tokens/blockTokens]
			var marks []byte
			record.Footprints, marks = marker.Footprints([]reqlog.Sequence{{
				Tenant: name, Prompt: blocks, PromptTokens: len(blocks), EndedTurn: line.Stop == "end_turn", Started: &pb.Started{Landmarks: &pb.Landmarks{PageTokens: 1}},
			}})
			record.Footprints[0].PageTokens = blockTokens
			record.Footprints[0].PromptTokens = record.PromptTokens
			add(line.Timestamp, record, marks)
		}
	}
	return entries
}
