package batch

import (
	"errors"
	"slices"
	"sort"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// Limits bound the scheduler.
type Limits struct {
	// Chunk is the most prompt tokens in a step, and SharedChunk the most in a
	// step that also advances a running stream.
	Chunk, SharedChunk int
	// Running is the most requests that hold pages, and Queued the most that wait.
	Running, Queued int
}

var errNotANumber = errors.New("the model's logits are not numbers; the checkpoint may be damaged")

// scheduler decides who holds pages and what each step computes. It has no
// goroutine, I/O or clock: Loop supplies those.
//
// A sequence is admitted when the pages for its present tokens can be set
// aside. Nothing is set aside for a reply, since most are far shorter than
// max_tokens. If replies outgrow the pool, the newest sequence is parked: its
// pages become ordinary cached ones, and it queues again. The oldest therefore
// always advances, given that one longest sequence fits.
type scheduler struct {
	layout *engine.Layout
	limits Limits
	pool   *devicetier.Pool

	arrivals int
	// prefilled counts the prompt tokens of all steps, and is the clock of deadlines.
	prefilled       int
	waiting, active []*seq // each in order of arrival
	writes          []*write
	endedTurns      []*seq
	parked, dropped int

	// woken have news for their requests.
	woken []*seq
}

// part is a sequence's share of a step.
type part struct {
	seq    *seq
	tokens int
}

func (sc *scheduler) submit(s *seq) error {
	if len(sc.waiting) >= sc.limits.Queued {
		return ErrBusy
	}
	sc.arrivals++
	s.arrival = sc.arrivals
	sc.waiting = append(sc.waiting, s)
	return nil
}

// admit lets waiting sequences in, oldest first, while their pages fit.
func (sc *scheduler) admit() {
	for i := 0; i < len(sc.waiting) && len(sc.active) < sc.limits.Running; {
		s := sc.waiting[i]
		if sc.follows(s) {
			i++
			continue
		}
		if !sc.fits(s) {
			return
		}
		sc.waiting = slices.Delete(sc.waiting, i, i+1)
		sc.active = insertByArrival(sc.active, s)
		s.state = loading
		for page, key := range s.chains[fullGroup].keys[:s.reusable()] {
			if !sc.pool.Has(key) {
				break
			}
			s.put(fullGroup, page, sc.pool.Acquire(key))
		}
		sc.woken = append(sc.woken, s)
	}
}

// follows reports whether an active sequence is about to supply the next page
// that s lacks. Waiting for it beats making that page twice.
func (sc *scheduler) follows(s *seq) bool {
	keys := s.chains[fullGroup].keys[:s.reusable()]
	for s.seen < len(keys) && sc.pool.Has(keys[s.seen]) {
		s.seen++
	}
	for _, leader := range sc.active {
		theirs := leader.chains[fullGroup].keys
		both := min(len(keys), len(theirs))
		if leader.state != ended && s.seen < both && theirs[s.seen] == keys[s.seen] {
			leader.checkpoints.Add(sort.Search(both, func(i int) bool { return theirs[i] != keys[i] }))
			return true
		}
	}
	return false
}

func (sc *scheduler) fits(s *seq) bool {
	stats := sc.pool.Stats()
	room := stats.Free + stats.Cached
	for _, other := range sc.active {
		room -= sc.owed(other)
	}
	// Pages that others hold already cost nothing.
	shared := 0
	for _, key := range s.chains[fullGroup].keys[:s.reusable()] {
		if !sc.pool.InUse(key) {
			break
		}
		shared += sc.layout.PageBlocks(fullGroup)
	}
	return sc.owed(s)-shared <= room
}

// owed is the number of blocks that s has yet to take for its present tokens.
func (sc *scheduler) owed(s *seq) int {
	if s.state == ended {
		return 0
	}
	return max(Blocks(sc.layout, len(s.tokens), min(sc.limits.Chunk, max(s.pending(), 1)))-s.held, 0)
}

// start makes a loaded sequence runnable.
func (sc *scheduler) start(s *seq) {
	// Pages past the usable prefix are shared and immutable, so the recompute
	// gets pages of its own.
	sc.releaseFrom(s, sc.layout.Pages(s.computed))
	s.state, s.deadline = running, sc.prefilled+s.pending()
	sc.settle(s)
}

// plan returns the next step: a token for every stream, and then prompt tokens
// by deadline. So short work passes long work, but only until that has been passed
// by as many tokens as it has left.
func (sc *scheduler) plan() []part {
	for {
		parts, starved := sc.tryPlan()
		if !starved {
			for _, p := range parts {
				if p.seq.stepping = true; p.seq.pending() > 1 {
					sc.prefilled += p.tokens
				}
			}
			return parts
		}
		for _, s := range slices.Backward(sc.active) {
			if s.state == running {
				sc.park(s)
				break
			}
		}
	}
}

func (sc *scheduler) tryPlan() (parts []part, starved bool) {
	streaming := func(s *seq) bool { return s.state == running && s.replying && s.pending() == 1 }
	budget := sc.limits.Chunk
	if slices.ContainsFunc(sc.active, streaming) {
		budget = min(budget, sc.limits.SharedChunk)
	}
	// Streams stay in order of arrival, in which they get the last pages.
	due := func(s *seq) int { return min(s.pending()-1, 1) * s.deadline }
	for _, s := range slices.SortedStableFunc(slices.Values(sc.active), func(a, b *seq) int { return due(a) - due(b) }) {
		if s.state != running || s.maskDue {
			continue
		}
		tokens := 1
		if s.pending() > 1 {
			tokens = min(s.pending(), budget)
			budget -= tokens
		}
		switch {
		case tokens == 0:
		case sc.grow(s, tokens):
			parts = append(parts, part{s, tokens})
		case sc.pool.Stats().Draining == 0:
			return nil, true
		}
		// Otherwise s sits this step out, as the copies that free its page end.
	}
	return parts, false
}

// grow gives s the pages that its next tokens go in.
func (sc *scheduler) grow(s *seq, tokens int) bool {
	for g := range s.chains {
		for i := s.computed / sc.layout.PageSize; i < sc.layout.Pages(s.computed+tokens); i++ {
			if s.chains[g].page(i) != nil {
				continue
			}
			page := sc.alloc(g)
			// A stream outranks the cache, when the store cannot keep up.
			for page == nil && s.replying && sc.dropLeafWrite() {
				page = sc.alloc(g)
			}
			if page == nil {
				return false
			}
			s.put(g, i, page)
		}
	}
	return true
}

func (sc *scheduler) alloc(group int) *devicetier.Page {
	if page := sc.pool.Alloc(sc.layout.PageBlocks(group)); page != nil {
		return page
	}
	sc.dropOptionalWrites()
	return sc.pool.Alloc(sc.layout.PageBlocks(group))
}

// canRepeat reports whether the step under way can be followed, unseen, by one
// more token for each of its streams. Nothing else may have work to do, and no
// page may fill: publishing one can swap it for an equal page and free it.
// A stream with a mask needs a new one for each token.
func (sc *scheduler) canRepeat(parts []part) bool {
	others := -len(parts)
	for _, s := range sc.active {
		if s.state == running {
			others++
		}
	}
	return others == 0 && !slices.ContainsFunc(parts, func(p part) bool {
		s := p.seq
		return s.state != running || s.leaving || s.sample == nil || s.sample.Mask != nil || s.pending() != 1 ||
			len(s.tokens)+1 >= s.maxLength || (s.computed+1)%sc.layout.PageSize == 0
	})
}

// commit records a finished step. If it is repeated, the engine still has the
// pages, and a stream that stops here gets a token too many, which is dropped.
func (sc *scheduler) commit(parts []part, sampled []sample.Token, err error, repeated bool) {
	for _, p := range parts {
		s := p.seq
		s.stepping = repeated
		switch {
		case s.state == ended:
			sampled = sampled[min(1, len(sampled)):]
		case err != nil:
			s.state, s.err = ended, err
		default:
			from := s.computed
			s.computed += p.tokens
			if s.sample != nil && s.pending() == 0 {
				if sampled[0].ID == sample.Invalid {
					s.state, s.err = ended, errNotANumber
				} else {
					s.accept(sampled[0])
				}
				sampled = sampled[1:]
			}
			sc.publishComputed(s, from)
			sc.settle(s)
		}
		sc.woken = append(sc.woken, s)
		if s.leaving {
			sc.leave(s)
		}
	}
}

// settle ends a prefill that has nothing left to compute.
func (sc *scheduler) settle(s *seq) {
	if s.sample == nil && s.pending() == 0 {
		s.state = ended
		sc.publishTail(s)
	}
}

func (sc *scheduler) park(s *seq) {
	sc.vacate(s)
	s.state, s.computed, s.seen = waiting, 0, 0
	sc.waiting = insertByArrival(sc.waiting, s)
	sc.parked++
}

// leave removes a sequence. The pages that it computed stay cached.
func (sc *scheduler) leave(s *seq) {
	if s.leaving = true; s.stepping {
		return
	}
	sc.waiting = slices.DeleteFunc(sc.waiting, func(other *seq) bool { return other == s })
	sc.vacate(s)
	if s.state, s.computed = ended, 0; s.endedTurn {
		s.endedTurn, sc.endedTurns = false, append(sc.endedTurns, s)
	}
}

func (sc *scheduler) vacate(s *seq) {
	sc.keepWindow(s)
	sc.releaseFrom(s, 0)
	sc.retainWindows(s)
	sc.active = slices.DeleteFunc(sc.active, func(other *seq) bool { return other == s })
}

func insertByArrival(list []*seq, s *seq) []*seq {
	return slices.Insert(list, sort.Search(len(list), func(i int) bool { return list[i].arrival > s.arrival }), s)
}
