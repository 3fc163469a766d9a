package e2e_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
	"github.com/terrace-kv/terrace/transfer"
)

// stack starts a tiny model, and returns the addresses of its gateway and its store.
func stack(b *testing.B, flags ...string) (url, store string) {
	p := testproc.Start(b, testproc.Command(b, testproc.Binary, append([]string{
		"serve", "--model", testmodel.Dir("llama"), "--data-dir", b.TempDir(), "--port=0", "--prefill=0", "--cpu-threads=1", "--device-cache=32MiB", "--disk-cache=0",
	}, flags...)...))
	b.Cleanup(p.Stop)
	testproc.Eventually(b, "it serves", func() bool { return strings.Contains(p.Log(), "/ui\n") })
	after := func(text string) string {
		_, rest, _ := strings.Cut(p.Log(), text)
		return strings.Fields(rest)[0]
	}
	return strings.TrimSuffix(after("The status page is "), "/ui"), after("grpc=")
}

type lineCounter int

func (c *lineCounter) Write(b []byte) (int, error) {
	*c += lineCounter(strings.Count(string(b), "\n"))
	return len(b), nil
}

// printed runs a command, and counts its lines.
func printed(b *testing.B, args ...string) int {
	cmd := testproc.Command(b, testproc.Binary, args...)
	lines := new(lineCounter)
	cmd.Stdout = lines
	if err := cmd.Run(); err != nil {
		b.Fatal(args, err)
	}
	return int(*lines)
}

func BenchmarkReportOn300000Requests(b *testing.B) {
	const requests = 300_000
	url, store := stack(b, "--ram-cache=32MiB")
	log := pb.NewLogServiceClient(must(link.Credentials{}.Dial(store)))
	r := rand.New(rand.NewPCG(1, 2))
	var entries []*pb.LogEntry
	for i := range requests {
		id := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(-23*time.Hour/requests*time.Duration(requests-i)).UnixMilli())<<16)
		prompt, first := 20_000+r.Uint32N(200_000), 200_000+r.Uint64N(3e6)
		record := &pb.LogRecord{
			Route: "/v1/messages", Status: 200, Tenant: fmt.Sprint("tenant-", r.IntN(50)), PromptTokens: prompt, DeviceTokens: prompt / 2, RamTokens: prompt / 3, MatchedTokens: prompt / 6 * 5,
			OutputTokens: 1 + r.Uint32N(2000), MissReason: pb.MissReason(1 + r.IntN(7)), PrefillNode: fmt.Sprint("prefill-", r.IntN(4)), DecodeNode: fmt.Sprint("decode-", r.IntN(4)),
			QueueMicros: first / 4, FirstTokenMicros: first, TotalMicros: first + r.Uint64N(30e6),
		}
		var landmarks [8]kvstore.Key
		for n := range landmarks {
			landmarks[n] = sha256.Sum256(fmt.Append(nil, i, n))
		}
		entries = append(entries, &pb.LogEntry{
			Id: binary.BigEndian.AppendUint64(id, r.Uint64()), Record: must(proto.Marshal(record)), Landmarks: must(proto.Marshal(&pb.Landmarks{Keys: catalog.Join(landmarks[:])})),
		})
		if len(entries) == 1000 {
			must(log.Append(b.Context(), &pb.AppendRequest{Entries: entries}))
			entries = nil
		}
	}
	if out := must(testproc.Command(b, testproc.Binary, "report", "--addr", url, "--format=csv").Output()); !strings.Contains(string(out), fmt.Sprintf("generations,%d\n", requests)) {
		b.Fatalf("got %s", out)
	}
	for b.Loop() {
		printed(b, "report", "--addr", url, "--no-sizing")
	}
}

// fillForest stores conversations that fork every few turns, with a window at each turn's end.
func fillForest(b *testing.B, store string, pages int) {
	client := must(kvstore.Dial(store, kvstore.Options{}))
	r := rand.New(rand.NewPCG(3, 4))
	defer func() { _ = client.Close() }()
	model := kvstore.Model{Name: "org/large", Fingerprint: "0123456789ab", PageTokens: 256, WindowPages: 1}
	data := transfer.Bytes(make([]byte, 4096))
	var batch []kvstore.Page
	var last kvstore.Page
	for n := 0; n < pages; {
		add := func(parent kvstore.Page, window bool) kvstore.Page {
			n++
			p := kvstore.Page{Key: sha256.Sum256(fmt.Append(nil, n)), Parent: parent.Key, Depth: parent.Depth, Window: window, Data: data, Model: model}
			if !window && p.Parent != (kvstore.Key{}) {
				p.Depth++
			}
			batch = append(batch, p)
			return p
		}
		if r.IntN(40) == 0 {
			last = kvstore.Page{}
		}
		for range 1 + r.IntN(15) {
			last = add(last, false)
		}
		add(last, true)
		add(last, false)
		if len(batch) > 4096 || n >= pages {
			must(client.Put(b.Context(), batch))
			batch = nil
		}
	}
}

// BenchmarkInspectingAMillionPages times commands, and requests that are sent meanwhile.
// Each request looks its pages up in the store that is being read.
func BenchmarkInspectingAMillionPages(b *testing.B) {
	url, store := stack(b, "--ram-cache=4200MiB", "--page-size=16")
	fillForest(b, store, 1_000_000)
	body := fmt.Sprintf(`{"max_tokens": 1, "prompt": %s}`, strings.ReplaceAll(fmt.Sprint(tokens(600, 1)), " ", ","))
	for _, command := range []string{"quiet", "ls --all", "tree --all", "tree", "stats", "evict --all --dry-run"} {
		b.Run(strings.ReplaceAll(command, " --", "-"), func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			done := make(chan []float64)
			go func() {
				var waits []float64
				for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
					begun := time.Now()
					r := must(http.Post(url+"/v1/completions", "application/json", strings.NewReader(body)))
					_ = r.Body.Close()
					if r.StatusCode != http.StatusOK {
						b.Error(r.Status)
					}
					waits = append(waits, time.Since(begun).Seconds()*1e3)
				}
				done <- waits[1:]
			}()
			lines := 0
			for b.Loop() {
				if command == "quiet" {
					time.Sleep(3 * time.Second)
				} else {
					lines = printed(b, append([]string{"cache"}, append(strings.Fields(command), "--addr", url)...)...)
				}
			}
			stop()
			waits := <-done
			slices.Sort(waits)
			b.ReportMetric(float64(lines), "lines")
			for name, share := range map[string]int{"p50": 50, "p99": 99, "max": 100} {
				b.ReportMetric(waits[(len(waits)-1)*share/100], "request-"+name+"-ms")
			}
		})
	}
}
