// Package admission keeps the requests in flight within one budget of memory.
//
// A request opens a claim, and grows it before each step that allocates: reading its body, parsing,
// and rendering and tokenising. A claim that does not fit waits. Four rules keep the budget moving:
//
//   - Larger claims may fill less of it, so that smaller ones find room beside them.
//   - While others are at work, a claim grows only if there is room for all that it expects to need.
//   - A claim whose client is slow gives way to one that waits.
//   - Where claims wait for memory that only they hold, the youngest give way.
//
// Tenants share the budget by weight (tenants.go). The one that would hold the least gets memory first, and
// takes it from the requests of those that hold more, unless their replies have begun. No claim
// gives way to a tenant that holds more than its own.
//
// Where there are several models, each one's long-lived claims leave room for the others' (models.go).
//
// The gateway's caches never give way, or a large request could cost another tenant its stored
// responses. The budget shrinks instead, as they grow past an allowance.
package admission

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// The ways in which a claim is refused.
var (
	ErrBusy     = redact.Errorf("the gateway's memory for requests is full; try again")
	ErrTooLarge = redact.Errorf("the request is too large")
)

// cacheAllowance is what the caches may hold beside the whole budget.
const cacheAllowance = 256 << 20

// Budget is safe for concurrent use.
type Budget struct {
	size   int64
	cached func() int64
	// wait is how long a request may wait in all. A client is slow after a fifth of that.
	wait time.Duration

	mu      sync.Mutex // also guards the claims' fields
	used    int64
	claims  list.List // of *Claim, oldest first
	waiting []*Claim  // oldest first
	opened  uint64
	holders map[string]*holder
	// shared is set once one of several tenants has opened a claim.
	shared bool
}

// New returns a budget of size bytes, for which a request waits at most wait.
// cached returns the bytes that the caches hold, and must not block.
func New(size int64, wait time.Duration, cached func() int64) *Budget {
	return &Budget{size: size, wait: wait, cached: cached, holders: map[string]*holder{}}
}

// Used returns the bytes that all claims hold.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// capacity is what the caches leave of the budget: at least half.
func (b *Budget) capacity() int64 { return b.size - min(max(b.cached()-cacheAllowance, 0), b.size/2) }

// largest is the most that one claim may hold.
func (b *Budget) largest() int64 { return min(b.size/4*3, b.capacity()-b.size/16) }

// room returns how much a claim of its size and tenant may add to the budget. It may be negative.
func (b *Budget) room(c *Claim) int64 {
	room := b.roomForSize(c)
	if b.shared && c.holder.held+c.needs() > b.size/smallShare {
		return min(room, max(b.capacity()-b.size/reserveShare, b.largest())-b.used)
	}
	return room
}

func (b *Budget) roomForSize(c *Claim) int64 {
	switch size := max(c.held+c.want, c.expected); {
	case size <= b.size/256:
		return b.capacity() - b.used
	case size <= b.size/6:
		return b.capacity() - b.size/32 - b.used
	}
	return b.largest() - b.used
}

// fits reports whether a claim may have what it wants now.
func (b *Budget) fits(c *Claim, first precedence) bool {
	room := b.room(c)
	return first.allows(c) && c.want <= room && (c.eager || c.expected-c.held <= room)
}

func (b *Budget) add(c *Claim, n int64) {
	c.held += n
	c.holder.held += n
	b.used += n
}

// grant wakes the waiting claims that now fit.
func (b *Budget) grant() {
	for first := b.precedence(); ; {
		b.waiting = slices.DeleteFunc(b.waiting, func(c *Claim) bool {
			if !b.fits(c, first) {
				return false
			}
			b.add(c, c.want)
			c.want = 0
			c.answer <- nil
			return true
		})
		next := b.precedence()
		if next == first {
			return
		}
		first = next
	}
}

func (b *Budget) enqueue(c *Claim) {
	at, _ := slices.BinarySearchFunc(b.waiting, c, func(x, y *Claim) int { return cmp.Compare(x.serial, y.serial) })
	b.waiting = slices.Insert(b.waiting, at, c)
}

// refuse ends a claim's wait for memory or for its client. The memory that it holds is
// free only once its request has closed it.
func (b *Budget) refuse(c *Claim, err error) {
	c.err = err
	if c.want > 0 {
		c.want = 0
		b.waiting = slices.DeleteFunc(b.waiting, func(other *Claim) bool { return other == c })
		c.answer <- err
	} else if c.interrupt != nil {
		c.interrupt()
	}
}

// makeRoom helps a claim for which waiting alone will not free enough memory. It first stops
// asking for room for the claim's expected size, and then refuses slow claims, those of tenants that
// hold more, and younger ones.
func (b *Budget) makeRoom(waiter *Claim) {
	var slow, younger []*Claim
	// leaving is held by refused claims, and working by those that should shrink soon.
	var leaving, working int64
	for e := b.claims.Back(); e != nil; e = e.Prev() {
		switch c := e.Value.(*Claim); {
		case c.held == 0:
		case c.leaving():
			leaving += c.held
		case c.want > 0 && c.serial > waiter.serial && c.mayGiveWayTo(waiter):
			younger = append(younger, c)
		case c.interrupt != nil && time.Since(c.clientWaitBegan) > b.wait/5 && c.mayGiveWayTo(waiter):
			slow = append(slow, c)
		case c.want == 0 && !c.longLived:
			working += c.held
		}
	}
	// Claims at work will soon give memory back, but a trickle of small ones is no reason to wait.
	if working+leaving > max(waiter.want, waiter.expected)/16 {
		younger = nil
	} else {
		waiter.eager = true
		if b.fits(waiter, b.precedence()) {
			b.grant()
			return
		}
	}
	shortfall := waiter.want - b.room(waiter) - leaving - working
	if !b.precedence().allows(waiter) { // it would not get what others gave up
		return
	}
	slices.SortFunc(slow, func(x, y *Claim) int { return cmp.Compare(y.held, x.held) })
	chosen := map[*Claim]bool{}
	for _, c := range slices.Concat(slow, b.overShare(waiter), younger) {
		if shortfall > 0 && !chosen[c] {
			chosen[c] = true
			shortfall -= c.held
		}
	}
	if shortfall > 0 {
		return
	}
	for c := range chosen {
		if c.want > 0 || slices.Contains(slow, c) {
			b.refuse(c, ErrBusy)
		} else {
			c.giveWay(errGaveWay)
		}
	}
}
