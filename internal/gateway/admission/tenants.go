package admission

import (
	"context"
	"math"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// Once there are several tenants, one that would hold over a smallShare-th of the budget leaves
// the last reserveShare-th free. Its replies may be under way, and those never give memory back early.
const smallShare, reserveShare = 16, 8

var errGaveWay = redact.Errorf("%w: the request gave way to a tenant that holds less of it", ErrBusy)

// holder is a tenant that has open claims.
type holder struct {
	share.Tenant
	claims int
	held   int64
}

// level is what the tenant would hold for its weight, with so many more bytes.
func (h *holder) level(more int64) float64 { return float64(h.held+more) / h.Share() }

// join returns the holder of a new claim.
func (b *Budget) join(t share.Tenant) *holder {
	h := b.holders[t.Name]
	if h == nil {
		h = new(holder)
		b.holders[t.Name] = h
	}
	h.Tenant = t
	h.claims++
	b.shared = b.shared || t.HasRivals()
	return h
}

// part undoes join.
func (b *Budget) part(h *holder) {
	h.claims--
	if h.claims == 0 {
		delete(b.holders, h.Name)
	}
}

// needs is how much a waiting claim must find room for.
func (c *Claim) needs() int64 { return max(c.want, c.expected-c.held) }

// precedence names the tenant that would hold the least if one of its waiting claims had its memory.
// Tenants that hold more than that already get none meanwhile.
type precedence struct {
	holder *holder
	level  float64
}

func (b *Budget) precedence() precedence {
	first := precedence{level: math.Inf(1)}
	for _, c := range b.waiting {
		if level := c.holder.level(c.needs()); level < first.level {
			first = precedence{c.holder, level}
		}
	}
	return first
}

func (p precedence) allows(c *Claim) bool {
	return c.holder == p.holder || c.holder.level(0) <= p.level
}

// mayGiveWayTo is false if the claim is of another tenant than the waiter, which holds less than the waiter's.
func (c *Claim) mayGiveWayTo(waiter *Claim) bool { return c.holder.level(0) >= waiter.holder.level(0) }

// overShare lists the claims that tenants which hold more than a waiter's would give up for it, youngest first.
// Those are claims that wait for memory, and requests that wait for a node. A tenant falls below the waiter's
// only if it held twice as much, or two that hold alike would push each other's requests out.
func (b *Budget) overShare(waiter *Claim) (claims []*Claim) {
	if len(b.holders) == 1 {
		return nil
	}
	floor := waiter.holder.level(waiter.needs())
	given := map[*holder]int64{}
	for e := b.claims.Back(); e != nil; e = e.Prev() {
		c := e.Value.(*Claim)
		switch {
		case c.held == 0 || c.holder == waiter.holder:
		case c.leaving():
			given[c.holder] += c.held
		case c.want == 0 && (!c.longLived || c.replying):
		case c.holder.level(-given[c.holder]-c.held) >= floor, c.holder.level(-given[c.holder]) >= 2*floor:
			given[c.holder] += c.held
			claims = append(claims, c)
		}
	}
	return claims
}

// leaving reports whether the claim's request has been told to end.
func (c *Claim) leaving() bool { return c.err != nil || c.queued.Err() != nil }

// WhileQueued returns a context for the request's work on the nodes. It ends if the request
// gives way to another tenant, which a long-lived claim may until BeginReply.
func (c *Claim) WhileQueued(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if c == nil {
		return ctx, cancel
	}
	stop := context.AfterFunc(c.queued, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// GaveWay is not nil once the request has given way to another tenant while it was queued.
func (c *Claim) GaveWay() error {
	if c == nil {
		return nil
	}
	return context.Cause(c.queued)
}

// BeginReply keeps the request from giving way, unless it has. Any goroutine may call it.
func (c *Claim) BeginReply() error {
	c.change(func(*Budget) { c.replying = true })
	return c.GaveWay()
}
