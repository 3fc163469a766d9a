package replay

import (
	"context"
	"math"
	"math/bits"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// Sizes says what to try.
type Sizes struct {
	// RAMBytes and DiskBytes are each store's.
	RAMBytes, DiskBytes int64
	// DeviceScale multiplies the models' device tiers.
	DeviceScale float64
	// Step, if above 1, plays only one page in so many, which stands for them all.
	Step int
}

// Result is how a pool would have done. Rates are shares of prompt tokens.
type Result struct {
	RAMBytes      int64   `json:"ram_bytes"`
	DiskBytes     int64   `json:"disk_bytes"`
	HitRate       float64 `json:"hit_rate"`
	DeviceHitRate float64 `json:"device_hit_rate"`
	RAMHitRate    float64 `json:"ram_hit_rate"`
	DiskHitRate   float64 `json:"disk_hit_rate"`
	// ZeroHitShare is the share of requests that reused nothing. It is only exact without a Step.
	ZeroHitShare float64 `json:"zero_hit_share"`
}

// Outcome is a Result in more detail.
type Outcome struct {
	Result
	// Hits has the tokens that each model hit.
	Hits []float64
	// Filled says which tiers were ever short of room. A larger one of the others changes nothing.
	Filled map[kvstore.Tier]bool
}

// Run plays the requests against a disk that keeps up. Several stores count as one of their joint size.
func (t *Trace) Run(ctx context.Context, sizes Sizes) (Outcome, error) {
	p := newPlayer(t, sizes)
	for i := range t.requests {
		if err := ctx.Err(); err != nil {
			return Outcome{}, err
		}
		p.play(i)
	}

	totals := t.Totals()
	out := Outcome{Hits: make([]float64, len(t.Models)), Filled: p.filled()}
	var tokens [kvstore.Disk + 1]float64
	for model, counted := range p.counts {
		// The tokens that could be hit are known exactly, so the pages that were played only say which share was.
		perPage := float64(totals.Repeated[model]) / float64(max(counted.repeated, 1))
		for tier, pages := range counted.hits {
			tokens[tier] += perPage * float64(pages)
			out.Hits[model] += perPage * float64(pages)
		}
	}
	all := float64(max(totals.Tokens, 1))
	out.Result = Result{
		RAMBytes:      sizes.RAMBytes,
		DiskBytes:     sizes.DiskBytes,
		HitRate:       (tokens[kvstore.Device] + tokens[kvstore.RAM] + tokens[kvstore.Disk]) / all,
		DeviceHitRate: tokens[kvstore.Device] / all,
		RAMHitRate:    tokens[kvstore.RAM] / all,
		DiskHitRate:   tokens[kvstore.Disk] / all,
		ZeroHitShare:  float64(p.zeroHits) / float64(max(totals.Requests, 1)),
	}
	return out, nil
}

// The limits by which QuickStep chooses.
const (
	// The step grows with the square root of the pages that are looked up, counted in units of quickLookups.
	quickLookups = 15_000
	// leastPromptPages is how many a prompt keeps on average, unless mostPages allows fewer.
	leastPromptPages = 20
	// mostPages bounds the distinct pages that a run plays, and so its memory.
	mostPages = 1 << 17
)

// QuickStep returns a Sizes.Step that makes a long trace's run short, and its result a little less exact.
func (t *Trace) QuickStep() int {
	lookups := 0
	for i := range t.requests {
		lookups += t.requests[i].Pages
	}
	step := min(int(math.Sqrt(float64(lookups)/quickLookups)), lookups/max(len(t.requests), 1)/leastPromptPages)
	return max(step, 1+t.pages/mostPages)
}

// Curve runs the trace against RAM of each power of two and no disk, from a 128th of
// the trace's full pages to about all of them.
func (t *Trace) Curve(ctx context.Context) ([]Result, error) {
	var bytes uint64
	for _, r := range t.requests {
		bytes += uint64(r.Pages-r.Shared) * uint64(t.Models[r.Model].PageBytes)
	}
	curve := make([]Result, 8)
	smallest := max(int64(1)<<bits.Len64(bytes/uint64(max(t.Stores.Count, 1)))>>(len(curve)-1), space.Block)
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := range curve {
		runs.Go(func() error {
			outcome, err := t.Run(ctx, Sizes{RAMBytes: smallest << i, DeviceScale: 1})
			curve[i] = outcome.Result
			return err
		})
	}
	return curve, runs.Wait()
}
