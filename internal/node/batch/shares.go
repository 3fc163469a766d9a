package batch

import (
	"cmp"
	"sort"

	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// Tenants share two things. One is the prompt tokens of steps, in the ledger's order. The other is room.
// A tenant's level is the larger of its parts of the running slots and of the device's blocks, over its weight.
//
// A tenant that would stay below the highest level is admitted first. It may preempt a higher
// tenant, but only down to its own new level, so that one has no claim to take the room back.
// Between tenants that have no such claim, room goes in the ledger's order.
//
// Levels cannot divide one slot, or a device that one sequence fills. So a tenant that has been
// shut out for turnSteps, and for as many more as its prompt would take, goes before all others.
// It may preempt any sequence that has had a turn.

// A stream's turn is turnSteps tokens of its reply, and one more for every turnPerReloaded tokens that it
// would load again. A prompt's turn makes it longer by a promptTurn-th. Both take longer than that load.
// A prompt's turn is also at least one step, which each preemption doubles up to turnSteps, or a long one
// would gain a step for each round of others' replies. A prompt that is within lastSteps of its end may finish.
const (
	turnDoublings   = 6
	turnSteps       = 1 << turnDoublings
	turnPerReloaded = 256
	promptTurn      = 16
	lastSteps       = 4
)

// standing is the strength of a tenant's claim to room. The lowest goes first.
type standing int

const (
	// promised has preempted for its sequence, and waits for those pages to reach the store.
	promised standing = iota
	// overdue has been shut out for too long.
	overdue
	// below would be at or below the highest level.
	below
	// above has no claim to another tenant's room.
	above
)

// claim is a tenant's case for admitting its next sequence.
type claim struct {
	seq      *seq
	standing standing
	// level is the tenant's, with that sequence.
	level float64
	rank  share.Rank
}

func (c claim) compare(other claim) int {
	switch {
	case c.standing != other.standing:
		return cmp.Compare(c.standing, other.standing)
	case c.standing == overdue:
		return cmp.Compare(c.seq.queue.shutOutAt, other.seq.queue.shutOutAt)
	case c.standing == below && c.level != other.level:
		return cmp.Compare(c.level, other.level)
	}
	return c.rank.Compare(other.rank)
}

// bestClaim returns the claim that goes first. Its seq is nil if nobody could be admitted.
func (sc *scheduler) bestClaim() (best claim) {
	if len(sc.tenants) == 1 {
		return claim{seq: sc.tenants[0].head(), standing: above}
	}
	var highest, weights float64
	for _, q := range sc.tenants {
		highest = max(highest, sc.level(q, 0, 0))
		weights += q.Share()
	}
	for _, q := range sc.tenants {
		s := q.head()
		if s == nil {
			continue
		}
		c := claim{seq: s, standing: above, level: sc.level(q, 1, sc.need(s)), rank: q.Rank(q.activeTokens())}
		// These are the steps that the tenant would have had, to keep pace with the others.
		missed := float64(sc.stepped-q.shutOutAt) * q.Share() / (weights - q.Share())
		switch {
		case s.place.promised:
			c.standing = promised
		case missed >= float64(s.toCompute()/sc.limits.Chunk+turnSteps):
			c.standing = overdue
		case c.level <= highest:
			c.standing = below
		}
		if best.seq == nil || c.compare(best) < 0 {
			best = c
		}
	}
	return best
}

// activeTokens is what the tenant's active sequences have yet to be charged for their prompts.
func (q *tenantQueue) activeTokens() (tokens int) {
	for _, s := range q.active {
		tokens += s.toCompute()
	}
	return tokens
}

// level is a tenant's level, if it had so many more slots and blocks.
func (sc *scheduler) level(q *tenantQueue, slots, blocks int) float64 {
	slots += len(q.active)
	blocks += q.blocks
	for _, s := range q.active {
		blocks += sc.owed(s)
	}
	return sc.levelOf(q, slots, blocks)
}

func (sc *scheduler) levelOf(q *tenantQueue, slots, blocks int) float64 {
	return max(float64(slots)/float64(sc.limits.Running), float64(blocks)/float64(sc.blocks)) / q.Share()
}

// takeFromOthers preempts other tenants' sequences for a claim, until it has room or may take no more.
// It returns false if it needs a sequence that is in a step.
func (sc *scheduler) takeFromOthers(c claim) bool {
	s := c.seq
	for !sc.willFit(s) {
		v := sc.victimFor(c)
		if v == nil {
			break
		}
		if v.stepping {
			sc.awaitsStepEnd = true
			return false
		}
		if !v.inHandOff() && !v.replying() {
			v.requeueByDeadline()
		}
		sc.preempt(v)
		sc.sharePreemptions++
		sc.findNext(v.queue, 0)
		s.place.promised = sc.willFit(s)
	}
	return true
}

// victimFor returns the sequence to preempt for a claim, from the highest tenant that must give one up, or nil.
func (sc *scheduler) victimFor(c claim) (victim *seq) {
	own := sc.level(c.seq.queue, 0, 0)
	highest := 0.0
	for _, q := range sc.tenants {
		level := sc.level(q, 0, 0)
		if q == c.seq.queue || level <= highest {
			continue
		}
		slots, blocks := sc.heldPastLoading(q)
		var first *seq
		for _, v := range q.active {
			var yields bool
			switch {
			case v.state != running:
				yields = v.handOff == awaitingPages && level >= own
			case c.standing == above:
			case sc.hadTurn(v) && (c.standing == overdue || len(q.active) == 1 && level > c.level):
				yields = true
			default:
				yields = sc.levelOf(q, slots-1, blocks-sc.owed(v)-v.unsharedBlocks()) >= c.level
			}
			if yields && (first == nil || v.yieldsBefore(first)) {
				first = v
			}
		}
		if first != nil {
			victim = first
			highest = level
		}
	}
	return victim
}

// heldPastLoading is what a tenant holds, without its sequences that are loading. Those cannot be preempted
// yet. If they counted as what it keeps, they would take the place of its oldest replies, again and again.
func (sc *scheduler) heldPastLoading(q *tenantQueue) (slots, blocks int) {
	blocks = q.blocks
	for _, s := range q.active {
		if s.state == loading {
			blocks -= s.unsharedBlocks()
		} else {
			slots++
			blocks += sc.owed(s)
		}
	}
	return slots, blocks
}

// unsharedBlocks is the number of blocks that s holds and no other sequence does.
func (s *seq) unsharedBlocks() int {
	pages := s.kv.chains[fullGroup].pages
	shared := sort.Search(len(pages), func(i int) bool { return s.queue.holders[pages[i]] < 2 })
	return s.kv.held - shared*s.layout.PageBlocks(fullGroup)
}

// yieldsBefore orders one tenant's active sequences by how little their preemption costs it.
func (s *seq) yieldsBefore(other *seq) bool {
	switch {
	case s.inHandOff() != other.inHandOff():
		return s.inHandOff()
	case s.place.urgency != other.place.urgency:
		return s.place.urgency > other.place.urgency
	case s.replying() != other.replying():
		return other.replying()
	case s.replying():
		return s.place.arrival > other.place.arrival
	}
	return s.place.deadline > other.place.deadline
}

// hadTurn reports whether a running sequence has come far enough since it last started. Only
// new tokens count, so two that take turns both advance even if no store keeps their pages.
func (sc *scheduler) hadTurn(s *seq) bool {
	from := s.place.furthest
	if s.replying() {
		return s.kv.computed >= max(from, s.kv.promptTokens)+turnSteps+len(s.tokens)/turnPerReloaded
	}
	steps := 1 << min(s.preemptions, turnDoublings)
	return s.kv.computed > from+max(from/promptTurn, (steps-1)*sc.limits.Chunk) && s.pending() > lastSteps*sc.limits.Chunk
}

// preemptForPages frees pages when replies have outgrown the device. It takes the tenant that
// holds the most for its weight, and of that one's least urgent sequences the newest.
//
// A tenant's only sequence goes last if it is back from a preemption and has not had its turn.
// Or one that nearly fills the device would be stopped by others' replies before it gained a token.
func (sc *scheduler) preemptForPages() {
	holding := func(s *seq) float64 {
		if len(s.queue.active) == 1 && s.preemptions > 0 && !sc.hadTurn(s) {
			return 0
		}
		return s.queue.Weighted(s.queue.blocks)
	}
	var victim *seq
	for _, s := range sc.active {
		if s.state != running {
			continue
		}
		if victim == nil || cmp.Or(cmp.Compare(holding(s), holding(victim)), cmp.Compare(s.place.urgency, victim.place.urgency)) >= 0 {
			victim = s
		}
	}
	sc.preempt(victim)
}
