package batch

import (
	"fmt"
	"slices"
)

// state is where a sequence is in its life. Only the methods in this file change it.
//
//	submit        admit          start           end
//	-----> waiting ----> loading -----> running -----> ended
//	        | ^             |              |
//	 refuse | +-------------+--------------+      any state ------> left
//	        v           preempt                              leave
//	     refused
//
// These invariants hold whenever Loop.mu is free. The tests check them after every change.
//
//  1. A tenant's queue has its waiting sequences, in order of priority and turn, and scheduler.queued counts
//     them all. scheduler.active has the loading, running and ended ones, in order of arrival, and
//     at most Limits.Running. Each of those is in its tenant's active list too, and no queue is empty.
//  2. A waiting sequence holds no pages and has nothing computed. Only it can be a follower.
//  3. A sequence's held count is the blocks of its pages, plus those of a load under way.
//     The pool has no other blocks in use.
//  4. A running sequence has a token to compute, and holds every page that attention reads for it.
//  5. Its whole pages of the full group are published. Any page that a step may write is private.
//  6. Only a running or ended sequence is in a step, and only one in a step waits to leave.
//  7. Only a waiting or loading sequence is in a hand-off, and only a loading one fetches.
//  8. Each chain has a key for every whole page of tokens.
//  9. A sequence whose computed tokens end inside a page holds that page in every group, privately.
//     Steps write only past those tokens, so another sequence may copy them at any time.
//     The exception is a state page, which may be copied only once no step can write it.
//  10. A sequence with a state group holds the snapshot at its last whole page. That group's
//     block table has engine.NoPage wherever it holds no page.
//  11. A sequence that scores its prompt has computed no position that has yet to give its score.
//  12. A tenant's blocks are those of the pages that its sequences hold, counted once each.
//  13. At most two sequences fetch ahead, and they are waiting.
type state int

const (
	// waiting is in the queue, new or preempted.
	waiting state = iota
	// loading has room set aside, which its request is filling with cached pages.
	loading
	// running takes part in steps.
	running
	// ended has finished or failed. It keeps its pages until its request closes.
	ended
	// refused has lost its place in a full queue, before it ever ran. Its request has yet to close.
	refused
	// left is out of the scheduler. Its last pages may still be on their way to the store.
	left
)

func (s state) String() string {
	return [...]string{"waiting", "loading", "running", "ended", "refused", "left"}[s]
}

// handOffState is where a sequence is in a hand-off from a prefill node.
type handOffState int

const (
	noHandOff handOffState = iota
	// awaitingPages waits for the prefill node. It is not admitted meanwhile, and if it
	// already was, it is preempted for any request that needs the room.
	awaitingPages
	// fetchingPages is loading some of the prefill node's pages, and cannot be preempted.
	fetchingPages
)

func (s handOffState) String() string {
	return [...]string{"no hand-off", "awaiting pages", "fetching pages"}[s]
}

// transition panics on a change that the diagram lacks, since pages could then be
// reused while they are being read.
func transition[S state | handOffState](current *S, to S, from ...S) {
	if !slices.Contains(from, *current) {
		panic(fmt.Sprintf("batch: a sequence cannot go from %v to %v", *current, to))
	}
	*current = to
}

// submit puts a new sequence in the queue.
func (sc *scheduler) submit(s *seq) error {
	if sc.queued >= sc.limits.Queued {
		if err := sc.pushOutFor(s); err != nil {
			return err
		}
	}
	sc.arrivals++
	s.queue = sc.queueFor(s)
	s.place = place{
		arrival:   sc.arrivals,
		joined:    s.queue.admitted,
		arrivedAt: s.queue.prefilled,
		deadline:  unknown,
		following: true, // until admitWaiting has looked for a leader
	}
	s.place.missing = len(s.tokens) - sc.onDevice(s)*sc.layout.PageSize
	sc.enqueue(s)
	sc.noteServed(s)
	return nil
}

// refuse pushes a sequence out of the queue.
func (sc *scheduler) refuse(s *seq, why error) {
	transition(&s.state, refused, waiting)
	s.err = why
	sc.dequeue(s)
	sc.closeIfEmpty(s.queue)
	sc.wake(s)
}

// admit sets room aside for a sequence, and gives it the leading pages that the device has.
func (sc *scheduler) admit(s *seq) {
	transition(&s.state, loading, waiting)
	q := s.queue
	sc.dequeue(s)
	sc.active = insertByArrival(sc.active, s)
	q.active = insertByArrival(q.active, s)
	q.admitted += s.place.missing + sc.layout.PageSize
	q.shutOutAt = sc.stepped
	s.forgetFollowers()
	s.place.promised = false
	s.place.wantsFetch = false
	for page, key := range s.reusableKeys(fullGroup) {
		if !sc.pool.Has(key) {
			break
		}
		s.put(fullGroup, page, sc.pool.Acquire(key))
	}
	sc.wake(s)
}

// start lets a loaded sequence take part in steps.
func (sc *scheduler) start(s *seq) {
	transition(&s.state, running, loading)
	// Pages past the usable prefix are shared and immutable, so the recompute
	// gets pages of its own.
	sc.releaseFrom(s, sc.layout.Pages(s.kv.computed))
	s.place.deadline = min(s.place.deadline, s.queue.prefilled+s.pending())
	s.place.started = true
	s.place.furthest = max(s.place.furthest, s.kv.computed)
	sc.endIfPrefilled(s)
}

// preempt sends a sequence back to the queue. Its pages become ordinary cached ones.
func (sc *scheduler) preempt(s *seq) {
	transition(&s.state, waiting, loading, running)
	s.place.furthest = max(s.place.furthest, s.kv.computed)
	sc.vacate(s)
	s.place.onDevice = 0
	sc.enqueue(s)
	s.preemptions++
	sc.preemptions++
}

// end takes a sequence out of future steps. err is nil unless it has failed.
func (s *seq) end(err error) {
	transition(&s.state, ended, running)
	s.err = err
}

// endIfPrefilled ends a prefill that has nothing left to compute.
func (sc *scheduler) endIfPrefilled(s *seq) {
	if s.isPrefill() && s.pending() == 0 {
		s.end(nil)
		sc.storeTail(s)
	}
}

// leave removes a sequence, or has commit do so if the engine is using its pages.
// The pages that it computed stay cached.
func (sc *scheduler) leave(s *seq) {
	s.leaving = s.stepping
	if s.leaving {
		return
	}
	switch s.state {
	case refused:
		transition(&s.state, left, refused)
		return
	case waiting:
		sc.dequeue(s)
	default:
		sc.noteServed(s)
	}
	transition(&s.state, left, waiting, loading, running, ended)
	s.handOff = noHandOff
	s.place.following = false
	sc.vacate(s)
	sc.closeIfEmpty(s.queue)
	if !s.isPrefill() && s.reply.endedTurn {
		sc.endedTurns = append(sc.endedTurns, s)
	}
}

// vacate takes back all of a sequence's pages.
func (sc *scheduler) vacate(s *seq) {
	sc.keepTail(s)
	sc.keepWindow(s)
	sc.releaseFrom(s, 0)
	sc.retainWindows(s)
	s.kv.computed = 0
	sc.active = without(sc.active, s)
	s.queue.active = without(s.queue.active, s)
}

func (s *seq) beginHandOff() { transition(&s.handOff, awaitingPages, noHandOff) }
func (s *seq) beginFetch()   { transition(&s.handOff, fetchingPages, awaitingPages) }
func (s *seq) endFetch()     { transition(&s.handOff, awaitingPages, fetchingPages) }
func (s *seq) endHandOff()   { transition(&s.handOff, noHandOff, awaitingPages) }

func (s *seq) inHandOff() bool { return s.handOff != noHandOff }
