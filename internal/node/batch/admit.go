package batch

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// A sequence is admitted when the pages for its present tokens can be set aside,
// counting those that it shares once. shares.go says which tenant's is next.
//
// Within a tenant, the lowest priority value goes first. Among equals short prompts go first,
// but a long prompt waits for at most as many of their tokens as it has itself. To make room,
// a tenant preempts its own sequences that only wait for a prefill node, and its own prompts that a
// more urgent or far shorter one would pass anyway.

// unknown is later than any deadline.
const unknown = math.MaxInt

// place is what decides when a sequence is admitted, and when its prompt is computed.
// Time is counted in tokens, on its tenant's two clocks.
type place struct {
	// arrival numbers the sequences.
	arrival int
	// missing is the number of tokens that no cache is known to have.
	missing int
	// joined is tenantQueue.admitted when it queued.
	joined int
	// arrivedAt is tenantQueue.prefilled when it arrived.
	arrivedAt int
	// deadline is when its prompt would be computed if it had the engine to itself.
	// It is unknown until the request has looked in the stores.
	deadline int
	// inherited is the earliest deadline of its followers, or unknown.
	inherited int
	// urgency is the lowest of its own priority and its followers'.
	urgency int64
	// following is set while it waits for pages that another sequence, its leader, is making.
	following bool
	// onDevice is the number of leading pages that it has seen on the device while waiting.
	onDevice int
	// wantsFetch is set while its request would fetch pages ahead.
	wantsFetch bool
	// promised is set while it waits for the pages of other tenants' sequences that it has preempted.
	promised bool
	// started is set once it has run, and furthest is the most tokens that it had computed by its latest start.
	started  bool
	furthest int
}

// turn orders a tenant's sequences of one priority. Preempted streams come first, oldest first.
func (s *seq) turn() int {
	if s.replying() {
		return math.MinInt + s.place.arrival
	}
	return s.place.joined + s.place.missing
}

// found notes that a cache can supply this many of a sequence's tokens.
func (sc *scheduler) found(s *seq, tokens int) {
	s.place.missing = len(s.tokens) - tokens
	s.place.deadline = min(s.place.deadline, s.queue.prefilled+s.place.missing)
	if s.state == waiting {
		sc.dequeue(s)
		sc.enqueue(s)
	}
}

// admitWaiting lets waiting sequences in, in turn, while their pages fit. The first that does
// not fit holds up all others, or a long prompt would never find room.
func (sc *scheduler) admitWaiting() {
	sc.awaitsStepEnd = false
	for _, s := range sc.active {
		s.forgetFollowers()
	}
	for _, q := range sc.tenants {
		sc.findNext(q, 0)
		if len(q.active) > 0 || q.head() == nil {
			q.shutOutAt = sc.stepped
		}
	}
	sc.reviewTenants()
	for sc.queued > 0 {
		c := sc.bestClaim()
		if c.seq == nil || !sc.fits(c.seq) && !sc.makeRoom(c) {
			break
		}
		q := c.seq.queue
		at := slices.Index(q.waiting, c.seq) // making room queues others
		sc.admit(c.seq)
		sc.findNext(q, at)
	}
	for _, q := range sc.tenants {
		for _, s := range q.waiting[min(q.next, len(q.waiting)):] {
			if s.place.following && !s.inHandOff() {
				sc.findLeader(s)
			}
		}
	}
	sc.assignFetchers()
}

// findNext sets q.next to the first waiting sequence, from an index on, that waits only for room.
func (sc *scheduler) findNext(q *tenantQueue, from int) {
	for q.next = from; q.next < len(q.waiting); q.next++ {
		s := q.waiting[q.next]
		if !s.inHandOff() && !sc.findLeader(s) {
			return
		}
	}
}

// findLeader notes and reports whether a waiting sequence follows another. It wakes one that no longer does.
func (sc *scheduler) findLeader(s *seq) bool {
	following := sc.follows(s)
	if s.place.following && !following {
		sc.wake(s)
	}
	s.place.following = following
	return following
}

// onDevice counts the leading pages of a waiting sequence that the device has had.
func (sc *scheduler) onDevice(s *seq) int {
	keys := s.reusableKeys(fullGroup)
	for s.place.onDevice < len(keys) && sc.pool.Has(keys[s.place.onDevice]) {
		s.place.onDevice++
	}
	return s.place.onDevice
}

// follows reports whether an active sequence is about to supply the next page that s
// lacks, its snapshot, or the whole of its tail. Waiting for it beats making that page twice,
// and the leader meanwhile runs by the follower's deadline. That cannot hurry a prefill node,
// so a follower that needs only a small part of a hand-off asks for its own.
func (sc *scheduler) follows(s *seq) bool {
	keys := s.reusableKeys(fullGroup)
	next := sc.onDevice(s)
	for _, leader := range s.queue.active {
		theirs := leader.kv.chains[fullGroup].keys
		both := min(len(keys), len(theirs))
		if next == len(keys) && sc.awaitsTail(s, leader) {
			leader.leads(s)
			return true
		}
		if leader.state == ended || next >= both || theirs[next] != keys[next] {
			if sc.awaitsSnapshot(s, leader, next) {
				leader.kv.checkpoints.Add(next)
				leader.leads(s)
				return true
			}
			continue
		}
		fork := sort.Search(both, func(i int) bool { return theirs[i] != keys[i] })
		leader.kv.checkpoints.Add(fork)
		if !leader.inHandOff() || 2*(fork-next) >= len(theirs)-next {
			leader.leads(s)
			return true
		}
	}
	return false
}

// leads makes s run by a follower's deadline and priority.
func (s *seq) leads(follower *seq) {
	s.place.inherited = min(s.place.inherited, follower.place.arrivedAt+follower.place.missing)
	s.place.urgency = min(s.place.urgency, follower.priority)
}

func (s *seq) forgetFollowers() {
	s.place.inherited = unknown
	s.place.urgency = s.priority
}

func (sc *scheduler) fits(s *seq) bool {
	return len(sc.active) < sc.limits.Running && sc.need(s) <= sc.room()
}

// willFit reports whether s fits once the pages that are on their way to the store are free.
func (sc *scheduler) willFit(s *seq) bool {
	return len(sc.active) < sc.limits.Running && sc.lacking(s) <= 0
}

// lacking is the number of blocks that s would still lack then.
func (sc *scheduler) lacking(s *seq) int { return sc.need(s) - sc.room() - sc.pool.Stats().Draining }

// room is the number of blocks that nobody holds or is owed.
func (sc *scheduler) room() int {
	stats := sc.pool.Stats()
	room := stats.Free + stats.Cached
	for _, s := range sc.active {
		room -= sc.owed(s)
	}
	return room
}

// need is the room that admitting s takes. Pages that others hold cost nothing.
func (sc *scheduler) need(s *seq) int {
	keys := s.reusableKeys(fullGroup)
	shared := sort.Search(len(keys), func(i int) bool { return !sc.pool.InUse(keys[i]) })
	return sc.owed(s) - shared*sc.layout.PageBlocks(fullGroup)
}

// owed is the number of blocks that s has yet to take for its present tokens.
func (sc *scheduler) owed(s *seq) int {
	if s.state == ended {
		return 0
	}
	needed := Blocks(sc.layout, len(s.tokens), min(sc.limits.Chunk, max(s.pending(), 1)))
	return max(needed+s.borrowedBlocks()-s.kv.held, 0)
}

// makeRoom preempts sequences that should yield to a claim, other tenants' first, and reports
// whether it fits now. It may fit only once their last pages have reached the store.
func (sc *scheduler) makeRoom(c claim) bool {
	s := c.seq
	s.place.promised = s.place.promised && sc.willFit(s)
	if len(sc.tenants) > 1 && !sc.takeFromOthers(c) {
		return false
	}
	sc.takeFromOwn(s)
	return sc.fits(s)
}

// takeFromOwn preempts the sequences of its own tenant that should yield to s, if that is enough.
func (sc *scheduler) takeFromOwn(s *seq) {
	var yielding []*seq
	most := 0
	for _, v := range s.queue.active {
		if v.yieldsTo(s) {
			yielding = append(yielding, v)
			most += v.kv.held + sc.owed(v)
		}
	}
	if len(yielding) == 0 || sc.lacking(s) > most {
		return
	}
	slices.SortFunc(yielding, func(a, b *seq) int {
		return cmp.Or(cmp.Compare(b.place.urgency, a.place.urgency), cmp.Compare(b.place.deadline, a.place.deadline))
	})
	for _, v := range yielding {
		if sc.willFit(s) {
			break
		}
		if !v.inHandOff() {
			v.requeueByDeadline()
			v.place.joined = max(v.place.joined, s.turn()-v.place.missing) // it comes after s
		}
		sc.preempt(v)
	}
}

// requeueByDeadline gives a prompt that is about to be preempted the turn that its deadline stands for.
func (s *seq) requeueByDeadline() {
	s.place.missing = s.pending()
	s.place.joined = s.queue.admitted + s.place.deadline - s.queue.prefilled - s.place.missing
}

// yieldsTo reports whether an active sequence should give up its room to a waiting one of its tenant.
func (s *seq) yieldsTo(other *seq) bool {
	switch {
	case s.state == loading:
		return s.handOff == awaitingPages
	case s.state != running || s.replying() || s.stepping || s.pending() <= 1:
		return false
	case s.place.urgency != other.priority:
		return s.place.urgency > other.priority
	}
	return s.place.deadline-other.place.missing > other.place.deadline
}

func insertByArrival(list []*seq, s *seq) []*seq {
	at := sort.Search(len(list), func(i int) bool { return list[i].place.arrival > s.place.arrival })
	return slices.Insert(list, at, s)
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
