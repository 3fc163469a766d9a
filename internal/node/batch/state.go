package batch

import (
	"fmt"
	"slices"
)

// state is where a sequence is in its life. Only the methods in this file change it.
//
//	submit        admit          start           end
//	-----> waiting ----> loading -----> running -----> ended
//	          ^             |              |
//	          +-------------+--------------+      any state ------> left
//	                    preempt                              leave
//
// These invariants hold whenever Loop.mu is free. The tests check them after every change.
//
//  1. scheduler.waiting has the waiting sequences, in order of turn. scheduler.active has the
//     loading, running and ended ones, in order of arrival, and at most Limits.Running.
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
	// left is out of the scheduler. Its last pages may still be on their way to the store.
	left
)

func (s state) String() string {
	return [...]string{"waiting", "loading", "running", "ended", "left"}[s]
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
	if len(sc.waiting) >= sc.limits.Queued {
		return ErrBusy
	}
	sc.arrivals++
	s.place = place{
		arrival:   sc.arrivals,
		joined:    sc.admitted,
		arrivedAt: sc.prefilled,
		deadline:  unknown,
		following: true, // until admitWaiting has looked for a leader
	}
	s.place.missing = len(s.tokens) - sc.onDevice(s)*sc.layout.PageSize
	sc.enqueue(s)
	sc.noteServed(s)
	return nil
}

// admit sets room aside for a sequence, and gives it the leading pages that the device has.
func (sc *scheduler) admit(s *seq) {
	transition(&s.state, loading, waiting)
	sc.waiting = without(sc.waiting, s)
	sc.active = insertByArrival(sc.active, s)
	s.place.inherited = unknown
	sc.admitted += s.place.missing + sc.layout.PageSize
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
	s.place.deadline = min(s.place.deadline, sc.prefilled+s.pending())
	sc.endIfPrefilled(s)
}

// preempt sends a sequence back to the queue. Its pages become ordinary cached ones.
func (sc *scheduler) preempt(s *seq) {
	transition(&s.state, waiting, loading, running)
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
	if s.state == waiting {
		sc.waiting = without(sc.waiting, s)
	} else {
		sc.noteServed(s)
	}
	transition(&s.state, left, waiting, loading, running, ended)
	s.handOff = noHandOff
	s.place.following = false
	sc.vacate(s)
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
}

func (s *seq) beginHandOff() { transition(&s.handOff, awaitingPages, noHandOff) }
func (s *seq) beginFetch()   { transition(&s.handOff, fetchingPages, awaitingPages) }
func (s *seq) endFetch()     { transition(&s.handOff, awaitingPages, fetchingPages) }
func (s *seq) endHandOff()   { transition(&s.handOff, noHandOff, awaitingPages) }

func (s *seq) inHandOff() bool { return s.handOff != noHandOff }
