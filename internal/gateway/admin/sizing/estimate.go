package sizing

import (
	"context"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/replay"
)

// Factors are the sizes at which each tier is tried, as multiples of its own, in rising order.
var Factors = []float64{0.5, 2, 4}

// Tiers are those that are tried.
var Tiers = []kvstore.Tier{kvstore.Device, kvstore.RAM, kvstore.Disk}

// Sizing says what other caches would have hit. Rates are shares of PromptTokens, and count only whole pages.
type Sizing struct {
	// Requests counts the prompts that the rates are of. Others were played too, before the period or for other tenants.
	Requests      int   `json:"requests"`
	OtherRequests int   `json:"other_requests"`
	PromptTokens  int64 `json:"prompt_tokens"`
	// Step is 1, or else only one page in so many was played.
	Step int `json:"step"`

	// ActualHitRate is what the pool did hit. The rest is nil or empty without requests.
	ActualHitRate *float64 `json:"actual_hit_rate"`
	// Current is the model's figure for the pool's own sizes, against which prefill time is saved.
	// It is also nil if no page's size is known.
	Current  *Estimate `json:"current"`
	Infinite *Infinite `json:"infinite"`
	// Changes has each tier that the pool has, at each of Factors.
	Changes []Change `json:"changes"`
	// PrefillTokensPerSecond is the period's measured rate, or nil if nothing was computed.
	PrefillTokensPerSecond *float64 `json:"prefill_tokens_per_second"`
	// Notes are sentences on what the figures leave out.
	Notes []string `json:"notes"`
}

// Estimate is a hit rate, and its parts by tier. Hits in other hosts' stores are among those of RAM and disk.
type Estimate struct {
	HitRate       float64 `json:"hit_rate"`
	DeviceHitRate float64 `json:"device_hit_rate"`
	RAMHitRate    float64 `json:"ram_hit_rate"`
	DiskHitRate   float64 `json:"disk_hit_rate"`
}

// Infinite is a cache that keeps every page and every window.
type Infinite struct {
	HitRate             float64 `json:"hit_rate"`
	PrefillSecondsSaved float64 `json:"prefill_seconds_saved"`
}

// Change is the pool with one tier at another size.
type Change struct {
	Tier   string  `json:"tier"`
	Factor float64 `json:"factor"`
	// Bytes is the size of that tier in each store, or in the largest decode node.
	Bytes int64 `json:"bytes"`
	Estimate
	// PrefillSecondsSaved is below zero for time that is added.
	PrefillSecondsSaved float64 `json:"prefill_seconds_saved"`
}

// prefillTimes fits a time for each computed token, by least squares. That goes by the long
// prefills, in which the time to tokenise a prompt and to load its cached pages is lost.
type prefillTimes struct{ products, squares float64 }

func (t *prefillTimes) add(p *prompt) {
	t.products += float64(p.computed) * p.prefill.Seconds()
	t.squares += float64(p.computed) * float64(p.computed)
}

func (t prefillTimes) secondsPerToken() float64 { return t.products / max(t.squares, 1) }

// Estimate plays the trace at each size, on at most half of the cores.
func (r Recording) Estimate(ctx context.Context) (Sizing, error) {
	totals := r.Totals()
	s := Sizing{
		Requests:      totals.Requests,
		OtherRequests: r.Len() - totals.Requests,
		PromptTokens:  totals.Tokens,
		Step:          r.QuickStep(),
		Changes:       []Change{},
	}
	s.Notes = r.notes(totals, s.Step)
	if totals.Tokens == 0 {
		return s, nil
	}
	s.ActualHitRate = new(totals.Share(totals.Cached))
	s.PrefillTokensPerSecond = r.prefillRate()
	if r.Unsized == totals.Requests { // no size can be tried, so time is saved against what really happened
		s.Infinite = &Infinite{HitRate: totals.Ceiling()}
		if rate := s.PrefillTokensPerSecond; rate != nil {
			s.Infinite.PrefillSecondsSaved = (totals.Ceiling() - *s.ActualHitRate) * float64(totals.Tokens) / *rate
		}
		return s, nil
	}
	sizes := replay.Sizes{RAMBytes: r.Stores.RAMBytes, DiskBytes: r.Stores.DiskBytes, DeviceScale: 1, Step: s.Step}
	current, err := r.Run(ctx, sizes)
	if err != nil {
		return s, err
	}
	s.Current = new(estimateOf(current))
	everything := make([]float64, len(totals.Repeated))
	for model, tokens := range totals.Repeated {
		everything[model] = float64(tokens)
	}
	s.Infinite = &Infinite{totals.Ceiling(), r.saved(current.Hits, everything)}

	changes := make([][]Change, len(Tiers))
	var runs errgroup.Group
	runs.SetLimit(max(runtime.GOMAXPROCS(0)/2, 1)) // a gateway has requests to serve meanwhile
	for i, tier := range Tiers {
		runs.Go(func() (err error) {
			changes[i], err = r.tryTier(ctx, tier, sizes, current)
			return err
		})
	}
	err = runs.Wait()
	s.Changes = append(s.Changes, slices.Concat(changes...)...)
	return s, err
}

// tryTier plays a tier at each of Factors, unless the pool lacks it.
func (r Recording) tryTier(ctx context.Context, tier kvstore.Tier, sizes replay.Sizes, current replay.Outcome) (changes []Change, err error) {
	largest := current
	for _, factor := range Factors {
		changed, bytes := r.resize(sizes, tier, factor)
		if bytes == 0 {
			return nil, nil
		}
		// A tier that never fills does as well as any larger one.
		outcome := largest
		if factor < 1 || largest.Filled[tier] {
			outcome, err = r.Run(ctx, changed)
		}
		if err != nil {
			return nil, err
		}
		if factor > 1 {
			largest = outcome
		}
		changes = append(changes, Change{tier.String(), factor, bytes, estimateOf(outcome), r.saved(current.Hits, outcome.Hits)})
	}
	return changes, nil
}

func estimateOf(o replay.Outcome) Estimate {
	return Estimate{o.HitRate, o.DeviceHitRate, o.RAMHitRate, o.DiskHitRate}
}

// resize multiplies one tier, and returns its new size too.
func (r Recording) resize(sizes replay.Sizes, tier kvstore.Tier, factor float64) (_ replay.Sizes, bytes int64) {
	times := func(bytes int64) int64 { return int64(float64(bytes) * factor) }
	switch tier {
	case kvstore.RAM:
		sizes.RAMBytes = times(sizes.RAMBytes)
		return sizes, sizes.RAMBytes
	case kvstore.Disk:
		sizes.DiskBytes = times(sizes.DiskBytes)
		return sizes, sizes.DiskBytes
	}
	sizes.DeviceScale = factor
	for _, m := range r.Models {
		bytes = max(bytes, times(m.DeviceBytes))
	}
	return sizes, bytes
}

// saved returns the seconds of prefill that one count of each model's hit tokens saves over another.
func (r Recording) saved(before, after []float64) (seconds float64) {
	for model, times := range r.prefills {
		seconds += (after[model] - before[model]) * times.secondsPerToken()
	}
	return seconds
}

func (r Recording) prefillRate() *float64 {
	var all prefillTimes
	for _, times := range r.prefills {
		all.products += times.products
		all.squares += times.squares
	}
	if all.products == 0 {
		return nil
	}
	return new(1 / all.secondsPerToken())
}

// Gaps says, in sentences, what the trace lacks.
func (r Recording) Gaps() (notes []string) {
	if r.Unrecorded > 0 {
		notes = append(notes, fmt.Sprintf("The log does not name the pages of %d of the generations, so they are left out. An earlier release did not record them.", r.Unrecorded))
	}
	if r.Unsized > 0 {
		notes = append(notes, fmt.Sprintf("The log has no page size for the model of %d of the requests, as when an engine has stored no page. Their pages take no room in the model.", r.Unsized))
	}
	return notes
}

func (r Recording) notes(totals replay.Totals, step int) []string {
	notes := append([]string{}, r.Gaps()...)
	if totals.Tokens == 0 {
		return notes
	}
	if share := totals.Share(totals.Unexplained); share >= 0.01 {
		notes = append(notes, fmt.Sprintf("%.0f%% of the tokens hit pages from before the log or from lost records. They count as hits at every size.", 100*share))
	}
	if r.Resized {
		notes = append(notes, "The stores' sizes changed during the period. The model has the last ones throughout.")
	}
	if r.Stores.Count > 1 {
		notes = append(notes, fmt.Sprintf("The %d stores are modelled as one cache, and each request stays on the nodes that served it.", r.Stores.Count))
	}
	if r.external {
		notes = append(notes, "With SGLang or vLLM, shared prefixes are estimated from the text, and the engine's own hits are taken as they were.")
	}
	const leastPlayedPages = 1000
	if step > 1 && totals.Tokens/int64(r.PageSize*step) < leastPlayedPages {
		notes = append(notes, fmt.Sprintf("Only one page in %d was played, which is rough for so few requests.", step))
	}
	return notes
}
