// Package route picks the nodes for a request, by their estimated time to its first
// token. It has no goroutine, I/O or clock, and is not safe for concurrent use.
//
// An estimate adds up the wait for room, loading what is cached, and computing the
// rest behind the queued work that would go first, all at the rates that the node has measured.
// What the router knows of pages is an estimate. A wrong one costs time but never a whole
// page, since a node looks in every store.
package route

import (
	"math"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// A decode node computes a long prompt itself only to save at least this many seconds.
	localSeconds = 1
	// steps is how many of a decode node's steps an estimate counts. More than the
	// first token needs, or streams would crowd on the node that has their prefix.
	steps = 8
	// Estimates within this factor are too close to tell apart.
	tie = 1.15
)

// Router remembers where prompts have been served, and what it has sent since.
type Router struct {
	index     index
	picks     uint64
	estimates []float64 // scratch space
}

// New returns a router that knows nothing yet.
func New() *Router { return &Router{index: newIndex()} }

// Report records a node's load, its costs and the prompts that it has served.
func (r *Router) Report(n *Node, load *pb.Load) {
	if load == nil {
		return
	}
	for _, s := range load.GetServed() {
		r.index.add(n, s.GetMarks(), s.GetClock())
	}
	c := load.GetCosts()
	n.measured = costs{
		compute:  float64(c.GetCompute()),
		load:     float64(c.GetLoad()),
		peerLoad: float64(c.GetPeerLoad()),
		stream:   float64(c.GetStream()),
		request:  float64(c.GetRequest()),
	}
	load.Served = nil
	n.load = load
	n.others = max(int(load.GetRunning()+load.GetQueued())-n.own, 0)
	n.reports++
	n.toCompute = 0
	clear(n.toComputeFor)
	n.toHold = 0
}

// Ticket counts a request towards a node's load. It must be ended with Done.
type Ticket struct {
	Node *Node
	// Cached is how many of the prompt's tokens any store is thought to have.
	Cached int

	// report is Node.reports when the ticket was issued. A later report includes its tokens.
	report            int
	tenant            string
	toCompute, toHold int
}

// Done ends a ticket.
func (t Ticket) Done() {
	n := t.Node
	n.own--
	if n.reports == t.report {
		n.expect(t.tenant, -t.toCompute)
		n.toHold -= t.toHold
	}
}

// Decode picks one of the decode nodes, of which there must be some. Prompts with at
// least remoteMin uncached tokens may go to the prefill nodes.
func (r *Router) Decode(p Prompt, decode, prefill []*Node, remoteMin int) Ticket {
	r.index.locate(p, decode, prefill)
	setCosts(decode, prefill)
	remote := map[string]float64{}
	for _, n := range prefill {
		t := prefillTime(p, n, n.anywhere)
		if best, ok := remote[n.Fingerprint]; !ok || t < best {
			remote[n.Fingerprint] = t
		}
	}
	remoteFor := func(d *Node) (float64, bool) {
		t, ok := remote[d.Fingerprint]
		missing := p.tokens - d.cached()
		return t, ok && missing >= remoteMin && !soonerLocally(p, d, d.requests(p), missing, t)
	}
	d, _ := r.soonest(decode, func(d *Node) float64 {
		c := d.costs
		t := d.admissionTime(p) + d.loadTime(d.anywhere)
		sharing := steps * float64(d.requests(p)) * c.stream
		if prefilling, ok := remoteFor(d); ok {
			return t + prefilling + sharing
		}
		return t + d.computeTokens(p, p.tokens-d.cached())*c.compute + sharing
	})
	if _, ok := remoteFor(d); ok {
		return r.send(p, d, 0)
	}
	return r.send(p, d, p.tokens-d.cached())
}

// Prefill picks one of the prefill nodes for a prompt of which decode node d has
// found so many tokens cached. It picks none if d had better compute the rest itself.
func (r *Router) Prefill(p Prompt, cached int, d *Node, prefill []*Node) (Ticket, bool) {
	if len(prefill) == 0 {
		return Ticket{}, false
	}
	r.index.locate(p, prefill)
	setCosts(prefill, []*Node{d})
	missing := p.tokens - cached
	n, t := r.soonest(prefill, func(n *Node) float64 {
		c := d.costs
		if n.Store != d.Store {
			c.load = max(c.load, c.peerLoad)
		}
		return prefillTime(p, n, cached) + float64(missing)*c.load
	})
	if soonerLocally(p, d, max(d.requests(p)-1, 0), missing, t) {
		d.expect(p.tenant.Name, missing)
		return Ticket{}, false
	}
	return r.send(p, n, p.tokens-max(cached, n.onDevice)), true
}

// prefillTime allows for a node that has, or is making, more than the stores have.
func prefillTime(p Prompt, n *Node, cached int) float64 {
	return n.admissionTime(p) + n.loadTime(cached) + n.computeTokens(p, p.tokens-max(cached, n.onDevice))*n.costs.compute
}

// soonerLocally counts a decode node's time once for the prompt, once for each of
// the other requests that it slows there, and once for those that may yet come.
func soonerLocally(p Prompt, d *Node, others, missing int, remote float64) bool {
	return remote > float64(2+others)*d.computeTokens(p, missing)*d.costs.compute+localSeconds
}

// soonest returns the node with the least estimate, and that estimate. Nodes that tie
// with it and have as much of the prompt take turns, so that their stores fill evenly.
func (r *Router) soonest(nodes []*Node, estimate func(*Node) float64) (*Node, float64) {
	best, least := nodes[0], math.Inf(1)
	r.estimates = r.estimates[:0]
	for _, n := range nodes {
		t := estimate(n)
		r.estimates = append(r.estimates, t)
		if t < least {
			best, least = n, t
		}
	}
	pick := best
	for i, n := range nodes {
		if r.estimates[i] <= tie*least && n.onDevice >= best.onDevice && n.onHost >= best.onHost && n.lastPick < pick.lastPick {
			pick = n
		}
	}
	return pick, least
}

func (r *Router) send(p Prompt, n *Node, toCompute int) Ticket {
	t := Ticket{
		Node:      n,
		Cached:    n.anywhere,
		report:    n.reports,
		tenant:    p.tenant.Name,
		toCompute: toCompute,
		toHold:    p.tokens - n.onDevice,
	}
	r.picks++
	n.own++
	n.expect(t.tenant, t.toCompute)
	n.toHold += t.toHold
	n.lastPick = r.picks
	r.index.add(n, p.Marks(), n.load.GetClock())
	return t
}
