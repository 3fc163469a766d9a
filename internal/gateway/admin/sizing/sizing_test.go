package sizing_test

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if math.Abs(got-want) > tolerance {
		t.Errorf("%s is %.4f, want %.4f", what, got, want)
	}
}

func estimate(t *testing.T, traffic *sizing.Traffic) sizing.Sizing {
	s, err := traffic.Recording().Estimate(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestOneGatewaysMarksGiveTheTreeThoughNothingWasCached(t *testing.T) {
	turns := agents(1, 400)
	trace := record(new(sizing.Traffic), turns...).Recording()
	// A gateway's memory loses a block now and then.
	wrong := 0
	for i, turn := range turns {
		wrong += max(trace.At(i).Shared-turn.shared, turn.shared-trace.At(i).Shared)
	}
	if wrong > 10 {
		t.Errorf("%d pages are misplaced", wrong)
	}
}

func TestTheTreeOutlastsOtherGatewaysRestartsAndLostRecords(t *testing.T) {
	for seed := range uint64(3) {
		turns := agents(seed, 400)
		gateways := []*reqlog.Marker{reqlog.NewMarker(), reqlog.NewMarker(), reqlog.NewMarker()}
		spread, lossy := new(sizing.Traffic), &sizing.Traffic{From: start.Add(turns[150].at)}
		var kept []turn
		other := reqlog.NewMarker()
		for i, turn := range turns {
			if i%50 == 0 {
				gateways[i%3] = reqlog.NewMarker()
			}
			spread.Add(logged(gateways[i%3], turn.at, turn.sequence()))
			// The log starts in the middle of conversations, and has holes. The pool had it all cached.
			turn.cached = turn.shared
			if e := logged(other, turn.at, turn.sequence()); i >= 150 && i%7 != 0 {
				lossy.Add(e)
				kept = append(kept, turn)
			}
		}
		near(t, "the ceiling over three gateways", spread.Recording().Totals().Ceiling(), ceiling(turns), 0.005)
		near(t, "the ceiling of a log with holes", lossy.Recording().Totals().Ceiling(), ceiling(kept), 0.005)
	}
}

func TestTenantsAndSaltsShareNoMarkAndAMarkIsNoKey(t *testing.T) {
	one := turn{prompt: []int32{1, 2, 3, 4, 5, 6}}.sequence()
	tenant, salt := one, one
	tenant.Tenant = "alice"
	salt.Salt = "pepper"
	seen := map[uint32]bool{}
	for _, s := range []reqlog.Sequence{one, tenant, salt} {
		e := logged(reqlog.NewMarker(), 0, s)
		for _, mark := range e.SplitMarks()[0] {
			seen[mark.Hash] = true
		}
		key := kvstore.Namespace{Model: s.Fingerprint, PageSize: pageTokens, Group: "full", Tenant: s.Tenant, Salt: s.Salt}.Root().Next(s.Prompt[:pageTokens])
		if bytes.Contains(e.Marks, key[:4]) {
			t.Error("a mark is the start of a page's key")
		}
	}
	if len(seen) != 3*6 {
		t.Errorf("they have %d distinct marks", len(seen))
	}
}

func TestMarksStayFewHoweverLongAndManyThePrompts(t *testing.T) {
	long := turn{prompt: make([]int32, 60_000), reply: make([]int32, 5_000)}.sequence()
	gateway := reqlog.NewMarker()
	if e := logged(gateway, 0, long); len(e.Marks) > 400 {
		t.Errorf("one prompt has %d bytes of marks", len(e.Marks))
	}
	e := reqlog.Entry{LogRecord: new(pb.LogRecord)}
	e.Footprints, e.Marks = gateway.Footprints(slices.Repeat([]reqlog.Sequence{long}, 100))
	if n := len(e.SplitMarks()); n < 8 || len(e.Marks) > 4096 {
		t.Errorf("%d prompts have %d bytes of marks", n, len(e.Marks))
	}
}

func TestARequestThatWaitedForALaterOnesPagesIsNotASecondHit(t *testing.T) {
	pages := []int32{1, 2, 3, 4, 5, 6, 7, 8}
	traffic := record(new(sizing.Traffic), turn{prompt: pages, cached: 6}, turn{at: time.Millisecond, prompt: pages[:6]})
	if got := traffic.Recording().Totals(); got.Repeated[0] != 6*pageTokens || got.Unexplained != 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAnExternalEnginesPagesAreEstimatedFromText(t *testing.T) {
	turns := agents(4, 400)
	gateway := reqlog.NewMarker()
	traffic := new(sizing.Traffic)
	for i, turn := range turns {
		s := turn.sequence()
		s.External = true
		s.Reply = nil
		s.Prompt = nil
		for _, page := range turn.prompt { // pages have texts of different lengths
			s.Prompt = append(s.Prompt, slices.Repeat([]int32{page}, 3+int(page*page/3%5))...)
		}
		if i%3 != 0 { // the others were evicted
			s.Started.RamTokens = uint32(turn.shared * pageTokens)
		}
		traffic.Add(logged(gateway, turn.at, s))
	}
	near(t, "the ceiling", traffic.Recording().Totals().Ceiling(), ceiling(turns), 0.005)
}

func TestEachTierIsTriedAtThreeSizes(t *testing.T) {
	turns := agents(5, 300)
	traffic := record(new(sizing.Traffic), turns...)
	traffic.Add(sample(0, 200, 400, 700))
	s := estimate(t, traffic)
	near(t, "the infinite cache's hit rate", s.Infinite.HitRate, ceiling(turns), 1e-9)
	near(t, "the prefill rate", *s.PrefillTokensPerSecond, 1000, 1e-6)
	if len(s.Changes) != 9 || *s.ActualHitRate != 0 || len(s.Notes) > 0 {
		t.Fatalf("got %+v", s)
	}
	for _, c := range s.Changes {
		near(t, "the time saved", c.PrefillSecondsSaved, (c.HitRate-s.Current.HitRate)*float64(s.PromptTokens)/1000, 1e-6)
		own := map[string][2]float64{
			"device": {s.Current.DeviceHitRate, c.DeviceHitRate}, "ram": {s.Current.RAMHitRate, c.RAMHitRate}, "disk": {s.Current.DiskHitRate, c.DiskHitRate},
		}[c.Tier]
		if c.Factor > 1 != (own[1] > own[0]) || c.HitRate > s.Infinite.HitRate+1e-9 {
			t.Errorf("got %+v, from %+v", c, s.Current)
		}
	}
}

func TestEarlierRequestsAndOtherTenantsTakeRoomButDoNotCount(t *testing.T) {
	pages := []int32{1, 2, 3, 4}
	turns := []turn{{tenant: "a", prompt: pages}, {at: time.Hour, tenant: "b", prompt: pages}, {at: 2 * time.Hour, tenant: "a", prompt: pages}}
	traffic := record(&sizing.Traffic{From: start.Add(time.Minute), Tenant: new("a")}, turns...)
	traffic.Add(sample(0, 0, 4, 0))
	s := estimate(t, traffic)
	if s.Requests != 1 || s.OtherRequests != 2 || s.Current.HitRate != 0 || len(s.Changes) != 3 || s.Changes[1].HitRate != 16.0/17 {
		t.Errorf("got %+v", s)
	}
}

func TestNotesSayWhatIsLeftOut(t *testing.T) {
	old := reqlog.Entry{ID: idAt(0), LogRecord: &pb.LogRecord{PromptTokens: 9, OutputTokens: 1}}
	traffic := new(sizing.Traffic)
	traffic.Add(old)
	if s := estimate(t, traffic); s.Current != nil || len(s.Notes) != 1 || !strings.Contains(s.Notes[0], "earlier release") {
		t.Errorf("got %+v", s)
	}

	traffic = record(new(sizing.Traffic), turn{prompt: []int32{1, 2}, cached: 2}, turn{at: time.Hour, prompt: []int32{3}})
	for _, e := range []reqlog.Entry{sample(0, 0, 4, 0), sample(time.Minute, 0, 8, 0), sample(2*time.Hour, 0, 100, 0)} {
		traffic.Add(e)
	}
	s := estimate(t, traffic)
	if notes := strings.Join(s.Notes, " "); !strings.Contains(notes, "57% of the tokens") || !strings.Contains(notes, "sizes changed") || s.Changes[1].Bytes != 16*pageBytes {
		t.Errorf("got %+v", s)
	}
}
