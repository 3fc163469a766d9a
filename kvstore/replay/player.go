package replay

import (
	"slices"
	"sort"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/retention"
)

// player does to the tiers what nodes do to them.
type player struct {
	trace *Trace
	step  int
	// shapes has each model's pages as they are played.
	shapes      []Shape
	store       *store
	devices     map[node]*device
	deviceScale float64

	// counts is by model.
	counts   []counts
	zeroHits int

	// owedWindows is the part of a played window page that the stand-ins so far fall short by.
	owedWindows float64

	// turn is the request that is being played. Its slices are used again.
	turn turn
	// running has the requests that overlap later ones, in the order of their next steps.
	running []*running
}

type node struct{ model, number int }

// counts is of the pages that were played.
type counts struct {
	repeated int
	hits     [kvstore.Disk + 1]int
}

// turn is a request in terms of the pages that are played.
type turn struct {
	*Request
	// index is its place in the trace.
	index int
	Shape
	chain []page
	// full and window have the fastest tier of each reusable page. The first usable of them are hit.
	full, window []kvstore.Tier
	usable       int
	// stored counts the leading pages that no node writes to the store.
	stored int
	// ends are the places at which a later prompt is likely to part from this one.
	ends []int
	// takesWindow says for each page whether the nodes keep a window page there.
	takesWindow []bool
	// standIns are those of its window pages that only take the room of others, which are not played.
	standIns []int
	// stub is its own, which is not in chain, and left is that of the request that it goes on from.
	stub, left stub
}

// played returns how many of the request's leading pages are played.
func (t *turn) played(pages int) int {
	return sort.Search(len(t.chain), func(i int) bool { return t.chain[i].depth >= pages })
}

// hasWindow reports whether the nodes load or keep a window page at a place.
func (t *turn) hasWindow(i int) bool {
	loadedOrTaken := t.usable-t.WindowPages <= i && i < t.usable || i >= t.usable && t.takesWindow[i]
	return loadedOrTaken || slices.Contains(t.standIns, i)
}

func newPlayer(t *Trace, sizes Sizes) *player {
	p := &player{
		trace:       t,
		step:        max(sizes.Step, 1),
		devices:     map[node]*device{},
		deviceScale: sizes.DeviceScale,
		counts:      make([]counts, len(t.Models)),
	}
	for _, m := range t.Models {
		p.shapes = append(p.shapes, stepped(m.Shape, p.step))
	}
	p.store = newStore(t, sizes, p.step)
	return p
}

// device returns a node's tier, or nil if it has none.
func (p *player) device(model, number int, bytes int64) *device {
	if bytes == 0 {
		return nil
	}
	key := node{model, number}
	if p.devices[key] == nil {
		p.devices[key] = newDevice(int64(float64(bytes)*p.deviceScale), p.trace.Models[model].Shape)
	}
	return p.devices[key]
}

func (p *player) play(i int) {
	t := &p.turn
	t.Request = p.trace.At(i)
	p.catchUp(t.Request)
	t.Shape = p.shapes[t.Model]
	t.index = i
	t.stub = p.trace.stubOf(i, p.step)
	t.left = stub{}
	if t.Shared > 0 && t.Shared == p.trace.requests[t.From].continued {
		t.left = p.trace.stubOf(t.From, p.step)
	}
	t.chain = p.trace.chain(i, p.step, t.chain)
	t.chain = t.chain[:t.played(t.Pages-t.stub.pages)]
	model := p.trace.Models[t.Model]
	decode := p.device(t.Model, t.Node, model.DeviceBytes)
	var prefill *device
	if t.PrefillNode != 0 {
		prefill = p.device(t.Model, -t.PrefillNode, model.PrefillDeviceBytes)
	}

	p.store.advance(24*time.Hour + t.At) // so that there is a past to demote pages to
	matched := p.lookUp(decode, prefill)
	p.count()
	p.chooseWindows(model, matched)
	p.store.read(t)
	if t.WindowPages > 0 && t.left.pages > 0 {
		p.store.leaveStub(t.From)
	}
	if prefill != nil {
		prefill.serve(t, t.played(t.Reusable), 0)
	}
	if t.Duration > 0 && i+1 < p.trace.Len() && p.trace.At(i+1).At < t.At+t.Duration {
		p.begin(decode)
		return
	}
	p.store.write(t)
	if decode != nil {
		decode.finish(t, 0)
	}
}

// lookUp finds the turn's pages, and returns how many leading full pages exist.
func (p *player) lookUp(decode, prefill *device) (matched int) {
	t := &p.turn
	p.store.lookUp(t)
	if decode != nil {
		decode.lookUp(t, true)
	}
	t.assume(0, t.played(min(t.OnDevice, t.repeated())), kvstore.Device)
	// The store gets what only a prefill node has, and what the trace has not seen being written.
	_, held := kvstore.Match(t.full, t.window, t.WindowPages)
	t.stored = min(held, t.played(t.Shared))
	if prefill != nil {
		prefill.lookUp(t, false)
	}
	t.assume(t.played(max(t.Shared, t.OnDevice)), t.played(t.Earlier), kvstore.RAM)
	matched, t.usable = kvstore.Match(t.full, t.window, t.WindowPages)

	model := p.trace.Models[t.Model]
	own := min(t.played(t.OnDevice), t.usable)
	if (t.usable-own)*p.step*model.PageSize < model.LeastLoadTokens {
		t.usable = own
	}
	return matched
}

// assume puts a run of pages in a tier, with the window at its end.
func (t *turn) assume(from, to int, tier kvstore.Tier) {
	to = min(to, len(t.full))
	if from >= to {
		return
	}
	for i := from; i < to; i++ {
		t.full[i] = tier
	}
	for i := max(to-t.WindowPages, 0); i < to; i++ {
		t.window[i] = tier
	}
}

func (p *player) count() {
	t := &p.turn
	if t.WarmUp {
		return
	}
	c := &p.counts[t.Model]
	c.repeated += t.played(t.repeated())
	for _, tier := range t.full[:t.usable] {
		c.hits[tier]++
	}
	if t.usable == 0 {
		p.zeroHits++
	}
}

// chooseWindows takes a node's checkpoints, which are among all pages, to the pages that are played.
func (p *player) chooseWindows(model Model, matched int) {
	t := &p.turn
	t.takesWindow = slices.Grow(t.takesWindow[:0], len(t.chain))[:len(t.chain)]
	clear(t.takesWindow)
	t.ends = t.ends[:0]
	t.standIns = t.standIns[:0]
	if t.WindowPages == 0 {
		return
	}
	kept := retention.New(model.PageSize, model.Shape, t.Tokens)
	if matched > 0 {
		kept.Add(t.chain[matched-1].depth + 1)
	}
	for _, hint := range t.Hints {
		kept.Add(hint.Pages)
	}
	kept.Add(t.Pages)
	for _, end := range kept.Ends() {
		t.ends = append(t.ends, t.played(end))
	}
	for _, pages := range kept.Checkpoints(t.Pages) {
		end := t.played(pages) + max(pages-t.Pages, 0)/p.step
		for i := max(end-t.WindowPages, 0); i < min(end, len(t.chain)); i++ {
			t.takesWindow[i] = true
		}
	}
	if p.step > 1 {
		p.addStandIns(kept)
	}
}

func (p *player) filled() map[kvstore.Tier]bool {
	filled := p.store.filled()
	for _, d := range p.devices {
		filled[kvstore.Device] = filled[kvstore.Device] || d.filled
	}
	return filled
}
