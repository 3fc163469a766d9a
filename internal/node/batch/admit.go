package batch

import (
	"math"
	"slices"
	"sort"
)

// A sequence is admitted when the pages for its present tokens can be set aside,
// counting those that it shares once. Short prompts go first, but a long prompt
// waits for at most as many of their tokens as it has itself. To make room, the
// scheduler preempts sequences that only wait for a prefill node, and prompts that
// a far shorter one would pass anyway.

// unknown is later than any deadline.
const unknown = math.MaxInt

// place is what decides when a sequence is admitted, and when its prompt is computed.
// Time is counted in tokens, on the scheduler's two clocks.
type place struct {
	// arrival numbers the sequences.
	arrival int
	// missing is the number of tokens that no cache is known to have.
	missing int
	// joined is scheduler.admitted when it queued.
	joined int
	// arrivedAt is scheduler.prefilled when it arrived.
	arrivedAt int
	// deadline is when its prompt would be computed if it had the engine to itself.
	// It is unknown until the request has looked in the stores.
	deadline int
	// inherited is the earliest deadline of its followers, or unknown.
	inherited int
	// following is set while it waits for pages that another sequence, its leader, is making.
	following bool
	// onDevice is the number of leading pages that it has seen on the device while waiting.
	onDevice int
}

// turn orders the queue. Preempted streams come first, oldest first.
func (s *seq) turn() int {
	if s.replying() {
		return math.MinInt + s.place.arrival
	}
	return s.place.joined + s.place.missing
}

func (sc *scheduler) enqueue(s *seq) {
	at := sort.Search(len(sc.waiting), func(i int) bool { return sc.waiting[i].turn() > s.turn() })
	sc.waiting = slices.Insert(sc.waiting, at, s)
}

// found notes that a cache can supply this many of a sequence's tokens.
func (sc *scheduler) found(s *seq, tokens int) {
	s.place.missing = len(s.tokens) - tokens
	s.place.deadline = min(s.place.deadline, sc.prefilled+s.place.missing)
	if s.state == waiting {
		sc.waiting = without(sc.waiting, s)
		sc.enqueue(s)
	}
}

// admitWaiting lets waiting sequences in, in turn, while their pages fit.
func (sc *scheduler) admitWaiting() {
	for _, s := range sc.active {
		s.place.inherited = unknown
	}
	full := false
	for i := 0; i < len(sc.waiting); i++ {
		s := sc.waiting[i]
		wasFollowing := s.place.following
		if s.inHandOff() || full && !wasFollowing {
			continue
		}
		s.place.following = sc.follows(s)
		if s.place.following {
			continue
		}
		if !full && !sc.fits(s) {
			full = !sc.makeRoom(s)
		}
		switch {
		case !full:
			i = slices.Index(sc.waiting, s) - 1 // making room queues others
			sc.admit(s)
		case wasFollowing:
			sc.wake(s)
		}
	}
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
	for _, leader := range sc.active {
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

// leads makes s run by a follower's deadline.
func (s *seq) leads(follower *seq) {
	s.place.inherited = min(s.place.inherited, follower.place.arrivedAt+follower.place.missing)
}

func (sc *scheduler) fits(s *seq) bool {
	return len(sc.active) < sc.limits.Running && sc.need(s) <= sc.room()
}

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

// makeRoom preempts sequences that should yield to s, if that is enough, and reports
// whether s fits now. It may fit only once their last pages have reached the store.
func (sc *scheduler) makeRoom(s *seq) bool {
	var yielding []*seq
	most := 0
	for _, v := range sc.active {
		if v.yieldsTo(s) {
			yielding = append(yielding, v)
			most += v.kv.held + sc.owed(v)
		}
	}
	lacking := func() int { return sc.need(s) - sc.room() - sc.pool.Stats().Draining }
	if len(yielding) == 0 || lacking() > most {
		return false
	}
	slices.SortFunc(yielding, func(a, b *seq) int { return b.place.deadline - a.place.deadline })
	for _, v := range yielding {
		if lacking() <= 0 && len(sc.active) < sc.limits.Running {
			break
		}
		if !v.inHandOff() { // its turn comes after that of s, and by its deadline
			v.place.missing = v.pending()
			v.place.joined = max(sc.admitted+v.place.deadline-sc.prefilled, s.turn()) - v.place.missing
		}
		sc.preempt(v)
	}
	return sc.fits(s)
}

// yieldsTo reports whether an active sequence should give up its room to a waiting one.
func (s *seq) yieldsTo(other *seq) bool {
	if s.state == loading {
		return s.handOff == awaitingPages
	}
	idlePrompt := s.state == running && !s.replying() && !s.stepping && s.pending() > 1
	return idlePrompt && s.place.deadline-other.place.missing > other.place.deadline
}

func insertByArrival(list []*seq, s *seq) []*seq {
	at := sort.Search(len(list), func(i int) bool { return list[i].place.arrival > s.place.arrival })
	return slices.Insert(list, at, s)
}

func without(list []*seq, s *seq) []*seq {
	return slices.DeleteFunc(list, func(other *seq) bool { return other == s })
}
