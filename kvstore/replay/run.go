package replay

import (
	"context"
	"encoding/binary"
	"math"
	"math/bits"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// Shape is a model's pages.
type Shape = retention.Shape

// Result is how one store would have done. Rates are shares of prompt tokens.
type Result struct {
	RAMBytes    int64   `json:"ram_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	HitRate     float64 `json:"hit_rate"`
	RAMHitRate  float64 `json:"ram_hit_rate"`
	DiskHitRate float64 `json:"disk_hit_rate"`
	// ZeroHitShare is the share of requests that reused nothing.
	ZeroHitShare float64 `json:"zero_hit_share"`
}

// Requests returns the number of requests.
func (t *Trace) Requests() int { return len(t.requests) }

// Ceiling is the hit rate of a cache that keeps every page and every window.
func (t *Trace) Ceiling() float64 { return float64(t.repeated) / float64(t.tokens) }

// Run plays the requests one at a time, against a disk that keeps up.
func (t *Trace) Run(ctx context.Context, s Shape, ramBytes, diskBytes int64) (Result, error) {
	p := player{Shape: s, index: index.New(index.Budgets{RAM: ramBytes, Stripes: []int64{diskBytes}}), pageSize: t.PageSize}
	for _, r := range t.requests {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		p.play(r)
	}
	share := func(pages int) float64 { return float64(pages) * float64(t.PageSize) / float64(t.tokens) }
	ram := p.hits[kvstore.RAM]
	disk := p.hits[kvstore.Disk]
	return Result{ramBytes, diskBytes, share(ram + disk), share(ram), share(disk), float64(p.zeroHits) / float64(len(t.requests))}, nil
}

// player does to the index what a node does to the store.
type player struct {
	Shape
	index    *index.Index
	pageSize int

	hits         [kvstore.Disk + 1]int
	zeroHits     int
	full, window []kvstore.ID
	tiers        []kvstore.Tier
}

func (p *player) play(r request) {
	now := int64(24*time.Hour) + r.at // so that there is a past to demote pages to
	p.index.Advance(now)
	p.full = p.full[:0]
	p.window = p.window[:0]
	p.tiers = p.tiers[:0]
	for _, number := range r.pages {
		var id kvstore.ID
		binary.LittleEndian.PutUint32(id[:], uint32(number))
		p.full, id[4] = append(p.full, id), 1
		if p.WindowPages > 0 {
			p.window = append(p.window, id)
		}
	}
	for _, found := range p.index.Match(p.full, p.window, p.WindowPages) {
		p.tiers = append(p.tiers, found.Tier)
	}
	full, window := p.tiers[:len(p.full)], p.tiers[len(p.full):]
	matched, usable := kvstore.Match(full, window, p.WindowPages)
	if usable == 0 {
		p.zeroHits++
	}
	for i := range usable {
		p.hits[full[i]]++
		if full[i] == kvstore.Disk {
			p.load(p.full[i], p.PageBytes)
		}
		if i >= usable-p.WindowPages && window[i] == kvstore.Disk {
			p.load(p.window[i], p.WindowPageBytes)
		}
	}

	kept := retention.New(p.pageSize, p.Shape, r.tokens)
	kept.Add(matched)
	for i := usable; i < len(p.full); i++ {
		page := index.Page{ID: p.full[i], Size: p.PageBytes, Depth: uint32(i)}
		if i > 0 {
			page.Parent = p.full[i-1]
		}
		p.put(page)
		if kept.Keeps(i) {
			p.put(index.Page{ID: p.window[i], Parent: p.full[i], Size: p.WindowPageBytes, Depth: uint32(i), Window: true})
		}
	}
	if r.keep > 0 {
		prefixes := []kvstore.HintedPrefix{{Pages: len(p.full), For: r.keep}}
		p.index.Keep(p.full, p.window, kvstore.HintTerms{Prefixes: prefixes, WindowPages: p.WindowPages}, now)
	}
	if r.endsTurn {
		p.index.Demote(p.full)
		p.index.Demote(p.window)
	}
}

func (p *player) load(id kvstore.ID, size int64) {
	if p.index.Read(id, size).Tier == kvstore.None {
		return
	}
	if room := p.index.Reserve(index.Page{ID: id, Size: size}, true); room != nil {
		p.index.Loaded(room)
	}
	p.index.Release(id)
}

func (p *player) put(page index.Page) {
	if p.index.Offered(page.ID) == kvstore.None {
		if room := p.index.Reserve(page, true); room != nil {
			p.index.Publish(room)
		} else {
			p.index.Refuse(page)
		}
	}
	p.index.Written(p.index.Writes(math.MaxInt64))
	p.index.Removed()
}

// Curve runs the trace against one tier of each power of two, from a 128th of
// the trace's full pages to about all of them.
func (t *Trace) Curve(ctx context.Context, s Shape) ([]Result, error) {
	curve := make([]Result, 8)
	smallest := max(int64(1)<<bits.Len64(uint64(t.pages)*uint64(s.PageBytes))>>(len(curve)-1), space.Block)
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := range curve {
		runs.Go(func() (err error) {
			curve[i], err = t.Run(ctx, s, smallest<<i, 0)
			return err
		})
	}
	return curve, runs.Wait()
}
