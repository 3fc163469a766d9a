package replay

import (
	"slices"
	"sort"
	"time"
)

// A request that overlaps later ones is played in three steps. It reads its hits when it begins, the pages
// that it computes take their room halfway through its prefill, and it leaves its device when its reply ends.

// running is a request between those steps.
type running struct {
	turn
	// device may be nil.
	device *device
	// written says that the second step is done.
	written bool
}

// due returns the time of its next step.
func (r *running) due() time.Duration {
	if r.written {
		return r.At + r.Duration
	}
	return r.At + r.Prefill/2
}

// computedBytes is the room that its new full pages take.
func (r *running) computedBytes() int64 { return int64(len(r.chain)-r.usable) * r.PageBytes }

// begin leaves the turn running.
func (p *player) begin(d *device) {
	r := &running{turn: p.turn, device: d}
	r.chain = slices.Clone(r.chain)
	r.ends = slices.Clone(r.ends)
	r.takesWindow = slices.Clone(r.takesWindow)
	r.standIns = slices.Clone(r.standIns)
	r.full = nil
	r.window = nil
	if d != nil {
		d.free += r.computedBytes() // until the second step
		d.serve(&r.turn, len(r.chain), 1)
	}
	p.schedule(r)
}

func (p *player) schedule(r *running) {
	at := sort.Search(len(p.running), func(i int) bool { return p.running[i].due() > r.due() })
	p.running = slices.Insert(p.running, at, r)
}

// catchUp takes the steps that are due before a request begins.
func (p *player) catchUp(next *Request) {
	for len(p.running) > 0 && p.running[0].due() <= next.At {
		p.takeStep(0)
	}
	// A request waits for pages that another is computing.
	leader := slices.IndexFunc(p.running, func(r *running) bool { return r.index == next.From && !r.written })
	if leader >= 0 && next.Shared > 0 {
		p.takeStep(leader)
	}
}

func (p *player) takeStep(i int) {
	r := p.running[i]
	p.running = slices.Delete(p.running, i, i+1)
	if r.written {
		r.device.finish(&r.turn, -1)
		return
	}
	p.store.write(&r.turn)
	r.written = true
	if r.device != nil {
		r.device.free -= r.computedBytes()
		r.device.evict()
		p.schedule(r)
	}
}
