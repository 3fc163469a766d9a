package report_test

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

var start = time.Date(2026, 3, 14, 9, 0, 0, 0, time.UTC)

func entry(second int, r *pb.LogRecord) (e reqlog.Entry) {
	binary.BigEndian.PutUint64(e.ID[:], uint64(start.Add(time.Duration(second)*time.Second).UnixMilli())<<16)
	e.LogRecord = r
	return e
}

func build(tenant *string) report.Report {
	b := report.NewBuilder(start, start.Add(200*time.Second), report.Filter{}.Matcher(tenant), 2)
	for _, e := range []reqlog.Entry{
		entry(-5, &pb.LogRecord{Sample: &pb.Sample{Setup: "a pool", Tiers: []*pb.TierStats{{Tier: pb.Tier_TIER_RAM, CapacityBytes: 8, CachedBytes: 2}}}}),
		entry(-1, &pb.LogRecord{Route: "/v1/messages", Status: 200, PromptTokens: 9, OutputTokens: 9}),
		entry(0, &pb.LogRecord{Launch: "decode-0"}),
		entry(0, &pb.LogRecord{Route: "/live", Status: 503, Count: 7}),
		// These two decode together for 2 s, at 10 and 30 tokens a second.
		entry(10, &pb.LogRecord{
			Route:            "/v1/messages",
			Status:           200,
			Tenant:           "a",
			PromptTokens:     1000,
			OutputTokens:     61,
			ReasoningTokens:  20,
			MissReason:       miss.Cold,
			DecodeNode:       "d",
			Cause:            &pb.Cause{Difference: pb.Difference_DIFFERENCE_SALT},
			QueueMicros:      1e6,
			FirstTokenMicros: 3e6,
			TotalMicros:      9e6,
			Parked:           2,
		}),
		entry(16, &pb.LogRecord{
			Route:            "/v1/responses",
			Status:           499,
			PromptTokens:     3000,
			DeviceTokens:     1000,
			RamTokens:        1500,
			OutputTokens:     121,
			MissReason:       miss.NewSuffix,
			DecodeNode:       "d",
			FirstTokenMicros: 1e6,
			TotalMicros:      5e6,
			DraftSteps:       40,
			DraftedTokens:    200,
			AcceptedTokens:   80,
		}),
		entry(20, &pb.LogRecord{Route: "/v1/chat/completions", Status: 401, Count: 3}),
		entry(21, &pb.LogRecord{Route: "/v1/messages/count_tokens", Status: 200, Tenant: "a"}),
		entry(110, &pb.LogRecord{
			Route:            "/v1/completions",
			Status:           200,
			PromptTokens:     1000,
			DiskTokens:       500,
			OutputTokens:     1,
			MissReason:       miss.Cold,
			FirstTokenMicros: 2e6,
			TotalMicros:      2e6,
		}),
	} {
		b.Add(e)
	}
	return b.Report()
}

func TestFigures(t *testing.T) {
	r, alone := build(nil), build(new("a"))
	for want, got := range map[string]any{
		`{"chat":3,"completions":1,"count_tokens":1,"messages":1,"other":0,"responses":1}`: r.Requests,
		`{"200":3,"401":3,"499":1}`: r.Statuses,
		`["a pool",7,3,1,2,102,13]`: []any{r.Setup, r.HealthChecks, r.Generations, r.Launches, r.OutOfMemory, r.SpanSeconds, r.ActiveSeconds},
		`{"input":5000,"cached":3000,"uncached":2000,"output":183,"reasoning":20}`: r.Tokens,
		`{"device":1000,"ram":1500,"disk":500,"peer":0}`:                           r.Cached,
		`[0.6,33,3,0.4]`:    []any{r.HitRate, math.Round(100 * *r.ZeroHitRate), r.DraftAcceptLength, r.DraftAcceptRate},
		`[2,1500,1,1000]`:   []int64{r.Misses["cold"].Requests, r.Misses["cold"].Tokens, r.Causes["salt"].Requests, r.Causes["salt"].Tokens},
		`[1000,3000,0,1,2]`: []float64{r.PromptTokens.P50, r.PromptTokens.P95, r.Seconds.Queue.P50, r.Seconds.Queue.P99, r.Seconds.Prefill.P95},
		`{"mean":5.5,"p50":2,"p95":9,"p99":9,"max":9}`:      r.Seconds.EndToEnd,
		`{"mean":20,"p50":10,"p95":30,"p99":30,"max":30}`:   r.TokensPerSecond.Decode,
		`{"mean":22.5,"p50":10,"p95":40,"p99":40,"max":40}`: r.TokensPerSecond.Batch,
		`[2,0.625,{"ram":0.25},1,0.5,null]`:                 []any{r.Series[0].Generations, r.Series[0].HitRate, r.Series[0].Fill, r.Series[1].Generations, r.Series[1].HitRate, r.Series[1].Fill},
		`[{"200":2},0,1000,null]`:                           []any{alone.Statuses, alone.HealthChecks, alone.Tokens.Input, alone.DraftAcceptRate},
	} {
		if text, err := json.Marshal(got); err != nil || string(text) != want {
			t.Errorf("got %s, want %s (%v)", text, want, err)
		}
	}
}

func TestMoments(t *testing.T) {
	now := start.In(time.FixedZone("", 2*3600))
	for text, ago := range map[string]string{
		"24h": "24h", " 7D ": "168h", "1w": "168h", "1d12h": "36h", "1.5d": "36h", "90 m": "90m", "Now": "0s", "2026-03-14": "11h", "2026-03-14 10:30": "30m",
		"2026-03-14t08:00:00z": "1h", "2026-03-14T08:00+01:00": "2h", "2026-03-14 10:59:30": "30s",
		"": "", "24": "", "-1h": "", "01/02/2026": "", "999999999999d": "", "yesterday": "",
	} {
		got, err := report.ParseMoment(text, now)
		if want, _ := time.ParseDuration(ago); (err != nil) != (ago == "") || err == nil && now.Sub(got) != want {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
}

func TestPercentilesAreThoseOfASort(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{1, 2, 100, 101, 5000} {
		b, all := report.NewBuilder(start, start.Add(time.Hour), report.Filter{}.Matcher(nil), 0), []float64{}
		for range n {
			tokens := uint32(r.ExpFloat64() * 3000)
			all = append(all, float64(tokens))
			b.Add(entry(1, &pb.LogRecord{Route: "/v1/messages", PromptTokens: tokens, OutputTokens: 1}))
		}
		slices.Sort(all)
		at := func(share float64) float64 { return all[int(math.Ceil(share*float64(n)))-1] }
		if got := b.Report().PromptTokens; got.P50 != at(0.5) || got.P95 != at(0.95) || got.P99 != at(0.99) || got.Max != at(1) {
			t.Errorf("of %d, got %+v", n, got)
		}
	}
}
