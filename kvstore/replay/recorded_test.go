package replay

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
)

// recording returns a trace whose pages have 10 tokens and one block. Each request has
// as many prompt pages as it can reuse, and is a second after the one before.
func recording(model Model, requests ...Request) *Trace {
	model.PageSize = 10
	model.PageBytes = block
	trace := &Trace{Models: []Model{model}, Stores: Stores{Count: 1}, Quotas: map[int]Quota{}}
	for i, r := range requests {
		r.At = time.Duration(i) * time.Second
		r.Tokens = 10*r.Reusable + 1
		r.Pages = max(r.Pages, r.Reusable)
		trace.Append(r)
		trace.Quotas[r.Tenant] = Quota{}
	}
	return trace
}

// hitPages returns the pages that are hit on devices, in RAM and on the disk.
func hitPages(t *testing.T, trace *Trace, ramPages int64) (pages [3]int) {
	got := run(t, trace, trace.Models[0].Shape, ramPages*block, 0)
	for i, rate := range []float64{got.DeviceHitRate, got.RAMHitRate, got.DiskHitRate} {
		pages[i] = int(math.Round(rate * float64(trace.Totals().Tokens) / 10))
	}
	return pages
}

func TestWhatARecordAddsToAReplay(t *testing.T) {
	again := Request{Reusable: 4, Shared: 4}
	for name, c := range map[string]struct {
		trace    *Trace
		ramPages int64
		want     [3]int
	}{
		"the next turn hits a reply's pages":   {recording(Model{}, Request{Reusable: 2, Pages: 4}, Request{Reusable: 5, Shared: 4}), 9, [3]int{0, 4, 0}},
		"a request that warms up is not rated": {recording(Model{}, Request{Reusable: 4}, Request{Reusable: 4, Shared: 4, WarmUp: true}, again), 9, [3]int{0, 4, 0}},
		"pages from before the trace are hits": {recording(Model{}, Request{Reusable: 4, Earlier: 3}, again), 9, [3]int{0, 7, 0}},
		"but not after a page that was evicted": {
			recording(Model{}, Request{Reusable: 2}, Request{Reusable: 4}, Request{Reusable: 4, Shared: 2, Earlier: 4}), 4, [3]int{},
		},
		"a device has what RAM has lost":  {recording(Model{DeviceBytes: 5 * block}, Request{Reusable: 4}, again), 1, [3]int{4, 0, 0}},
		"a tail takes a page of a device": {recording(Model{DeviceBytes: 8 * block}, Request{Reusable: 4}, Request{Reusable: 4}, again), 0, [3]int{3, 0, 0}},
		"a reply that ends later keeps its pages longer": {
			recording(Model{DeviceBytes: 8 * block}, Request{Reusable: 4, Duration: 2 * time.Second}, Request{Reusable: 4}, again), 0, [3]int{4, 0, 0},
		},
		"new pages evict nothing until they are computed": {
			recording(Model{}, Request{Reusable: 4}, Request{Reusable: 4, Prefill: 4 * time.Second, Duration: 4 * time.Second}, again), 4, [3]int{0, 4, 0},
		},
		"but a request that shares them waits for them": {
			recording(Model{}, Request{Reusable: 4, Prefill: 4 * time.Second, Duration: 4 * time.Second}, again), 4, [3]int{0, 4, 0},
		},
		"a reply that has ended lets go of its pages": {
			recording(Model{DeviceBytes: 8 * block}, Request{Reusable: 4, Duration: 2 * time.Second}, Request{Reusable: 1}, Request{Reusable: 7}, again), 0, [3]int{},
		},
		"another node's device is of no use":  {recording(Model{DeviceBytes: 5 * block}, Request{Reusable: 4, Node: 2}, again), 1, [3]int{0, 1, 0}},
		"an external engine's own hits stand": {recording(Model{}, Request{Reusable: 4}, Request{Reusable: 4, Shared: 4, OnDevice: 3}), 1, [3]int{3, 0, 0}},
		"an engine loads no short run": {
			recording(Model{LeastLoadTokens: 20}, Request{Reusable: 4}, Request{Reusable: 4, Shared: 4, OnDevice: 3}, Request{Reusable: 4, Shared: 4, OnDevice: 2}), 9, [3]int{5, 2, 0},
		},
		"a prefill node's device serves a hand-off": {
			recording(Model{PrefillDeviceBytes: 5 * block}, Request{Reusable: 4, PrefillNode: 1}, Request{Reusable: 4, Shared: 4, PrefillNode: 1}), 1, [3]int{3, 1, 0},
		},
	} {
		if got := hitPages(t, c.trace, c.ramPages); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestStoresAddUpAndAQuotaProtectsOtherTenants(t *testing.T) {
	trace := recording(Model{}, Request{Reusable: 4, Tenant: 1}, Request{Reusable: 8, Tenant: 2}, Request{Reusable: 4, Shared: 4, Tenant: 1})
	expect := func(want int) {
		t.Helper()
		if got := hitPages(t, trace, 4)[1]; got != want {
			t.Errorf("%d pages are hit, want %d", got, want)
		}
	}
	expect(0)
	trace.Stores.Count = 2
	expect(0)
	trace.Quotas[2] = Quota{RAMBytes: new(int64(2 * block))}
	expect(4)
}

func TestAWrittenTraceReadsBack(t *testing.T) {
	trace := recording(Model{Shape: Shape{WindowPages: 1, WindowPageBytes: 9}, DeviceBytes: 7, PrefillDeviceBytes: 8, LeastLoadTokens: 6},
		Request{Reusable: 0, Tenant: 1, WarmUp: true},
		Request{Reusable: 3, Pages: 5, Output: 1, Duration: time.Second, Prefill: time.Millisecond, EndsTurn: true, Tenant: 1, Node: 1, Cached: 2, Earlier: 2},
		Request{Reusable: 6, Shared: 5, From: 1, Tenant: 1, Node: 1, PrefillNode: 2, OnDevice: 1, Hints: []kvstore.HintedPrefix{{Pages: 2, For: time.Hour}}},
		Request{Reusable: 3, Shared: 2, From: 2, Tenant: 1},
	)
	trace.Models = append(trace.Models, Model{PageSize: 4, Shape: Shape{PageBytes: 100}})
	trace.Append(Request{At: time.Minute, Model: 1, Tokens: 9, Pages: 2, Reusable: 2, Tenant: 2})
	trace.Stores = Stores{3, 1000, 2000}
	trace.Quotas[2] = Quota{DiskBytes: new(int64(0))}
	var text strings.Builder
	if err := trace.Write(&text); err != nil {
		t.Fatal(err)
	}
	if got := read(t, text.String()); !reflect.DeepEqual(got, trace) {
		t.Errorf("got %+v, want %+v, from\n%s", got, trace, &text)
	}
	if !strings.Contains(text.String(), `"hash_ids":[1,2,3,4,5,6]`) || !strings.Contains(text.String(), `"hash_ids":[1,2,7]`) {
		t.Error(&text)
	}
}

func TestASampleOfThePagesPredictsAllOfThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var requests []Request
	latest := make([]int, 12)
	for i := range 600 {
		r := Request{Reusable: 100 + random.IntN(20)}
		conversation := random.IntN(1 + random.IntN(len(latest)))
		if from := latest[conversation]; from > 0 && requests[from].Reusable < 250 {
			r = Request{From: from, Shared: requests[from].Reusable, Reusable: requests[from].Reusable + random.IntN(8)}
		}
		r.Pages = r.Reusable + random.IntN(3) // a reply, which no next turn has
		latest[conversation] = i
		requests = append(requests, r)
	}
	for _, shape := range []Shape{{}, {WindowPages: 1, WindowPageBytes: 8 * block}, {WindowPages: 6, WindowPageBytes: block}} {
		trace := recording(Model{Shape: shape, DeviceBytes: 400 * block}, requests...)
		var rates []float64
		for _, step := range []int{1, 4} {
			outcome, _ := trace.Run(t.Context(), Sizes{RAMBytes: 1600 * block, DeviceScale: 1, Step: step})
			rates = append(rates, outcome.HitRate)
		}
		if math.Abs(rates[0]-rates[1]) > 0.01 || rates[0] > trace.Totals().Ceiling()-0.05 {
			t.Errorf("%+v: got %v, with a ceiling of %v", shape, rates, trace.Totals().Ceiling())
		}
	}
}
