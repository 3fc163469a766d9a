package batch

import (
	"cmp"
	"slices"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/node/speculate"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Limits bound the scheduler.
type Limits struct {
	// Chunk is the most prompt tokens in a step, and SharedChunk the most in a
	// step that also advances a running stream.
	Chunk, SharedChunk int
	// Scored is the most prompt tokens that a step scores. It is engine.Limits.Scored.
	Scored int
	// Running is the most requests that hold pages, and Queued the most that wait.
	Running, Queued int
}

var errNotANumber = redact.Errorf("the model's logits are not numbers; the checkpoint may be damaged")

// scheduler decides who holds pages and what each step computes. It has no
// goroutine, I/O or clock: Loop supplies those.
//
// Nothing is set aside for a reply, since most are far shorter than max_tokens.
// If replies outgrow the pool, a sequence is preempted: its pages become ordinary
// cached ones, and it queues again. So some stream always advances, given that one longest
// sequence fits. Admission can preempt too (admit.go), but a stream only for another tenant (shares.go).
type scheduler struct {
	layout *engine.Layout
	limits Limits
	pool   *devicetier.Pool
	// blocks is the pool's size.
	blocks int
	drafts speculator
	// unshared turns shared-prefix attention off.
	unshared bool

	// tenants has the waiting sequences, which queued counts, and ledger the order of those tenants.
	tenants []*tenantQueue
	queued  int
	ledger  share.Ledger
	// active has every tenant's active sequences, in order of arrival.
	active []*seq
	// fetching has the waiting sequences that may fetch ahead.
	fetching []*seq
	// awaitsStepEnd is set while admission wants to preempt a sequence that is in a step.
	awaitsStepEnd bool
	// woken have news for their requests.
	woken []*seq

	// arrivals counts the sequences that were ever submitted.
	arrivals int
	// stepped counts the parts of all steps.
	stepped int

	// writes wait for the writer, oldest first.
	writes []*write
	// endedTurns have left, and their pages are to be demoted in the store.
	endedTurns []*seq

	// served has the latest prompts, for routers, and servedCount counts all.
	served      []*pb.Served
	servedCount uint64
	// These are for metrics. sharePreemptions counts those of the preemptions that admitted another tenant.
	preemptions, sharePreemptions, droppedWrites int
}

func newScheduler(layout *engine.Layout, limits Limits, blocks int) scheduler {
	return scheduler{
		layout: layout,
		limits: limits,
		pool:   devicetier.New(blocks),
		blocks: blocks,
		ledger: share.Ledger{Loan: loanSteps * limits.Chunk},
	}
}

func (sc *scheduler) wake(s *seq) { sc.woken = append(sc.woken, s) }

// part is a sequence's share of a step.
type part struct {
	seq     *seq
	tokens  int
	samples bool
	// scoring is nil unless the step scores some of the prompt.
	scoring *engine.Scoring
	// proposed has the draft tokens on offer. The step verifies the first drafts of them.
	proposed []speculate.Draft
	drafts   int
	// computed is set by commit: the tokens that were kept.
	computed int
}

// plan returns the next step: a token for every stream, and then prompt tokens, by tenant,
// priority and deadline. So a tenant's short prompts go first, and its long prompt waits for
// at most as many of their tokens as it still has to compute.
func (sc *scheduler) plan() []part {
	parts, starved := sc.tryPlan()
	for starved {
		sc.preemptForPages()
		parts, starved = sc.tryPlan()
	}
	for _, p := range parts {
		p.seq.stepping = true
		if p.seq.pending() > 1 {
			p.seq.queue.prefilled += p.tokens
		}
	}
	return sc.byPrefix(parts)
}

// compareDue orders a step. Streams are all due at once, so they stay in order of arrival,
// and the oldest gets the last free page.
func (sc *scheduler) compareDue(a, b *seq) int {
	switch {
	case a.pending() <= 1 && b.pending() <= 1:
		return 0
	case a.pending() <= 1 || b.pending() <= 1:
		return cmp.Compare(a.pending(), b.pending())
	case a.queue != b.queue:
		rank := func(q *tenantQueue) share.Rank { return q.Rank(min(q.Tokens, sc.limits.Chunk)) }
		return cmp.Or(rank(a.queue).Compare(rank(b.queue)), cmp.Compare(a.queue.opened, b.queue.opened))
	}
	due := func(s *seq) int { return min(s.place.deadline, s.place.inherited) }
	return cmp.Or(cmp.Compare(a.place.urgency, b.place.urgency), cmp.Compare(due(a), due(b)))
}

// tryPlan is starved if a sequence needs a page, and none will come free by itself.
func (sc *scheduler) tryPlan() (parts []part, starved bool) {
	streaming := func(s *seq) bool { return s.state == running && s.replying() && s.pending() == 1 }
	budget := sc.limits.Chunk
	if slices.ContainsFunc(sc.active, streaming) {
		budget = min(budget, sc.limits.SharedChunk)
	}
	scoreBudget := sc.limits.Scored
	order := slices.Clone(sc.active)
	slices.SortStableFunc(order, sc.compareDue)
	for _, s := range order {
		if s.state != running || s.awaitsMask() {
			continue
		}
		tokens, scores := 1, 0
		if s.pending() > 1 {
			tokens, _ = s.fitScores(min(s.pending(), budget), scoreBudget)
			tokens = sc.fitSnapshots(s, tokens)
			_, scores = s.fitScores(tokens, scoreBudget)
			budget -= tokens
			scoreBudget -= scores
		}
		switch {
		case tokens == 0:
		case sc.grow(s, tokens):
			samples := !s.isPrefill() && tokens == s.pending()
			parts = append(parts, part{seq: s, tokens: tokens, samples: samples, scoring: s.nextScoring(scores)})
		case sc.pool.Stats().Draining == 0:
			return nil, true
		}
		// Otherwise s sits this step out, as the copies that free its page end.
	}
	return parts, false
}

// grow gives s the pages that its next tokens go in.
func (sc *scheduler) grow(s *seq, tokens int) bool {
	end := s.kv.computed + tokens
	for g := range s.kv.chains {
		for i := s.wholePages(); i < sc.layout.Pages(end); i++ {
			if s.kv.chains[g].page(i) != nil || !s.wantsPage(g, i, end) {
				continue
			}
			page := sc.allocForStep(g)
			// A stream outranks the cache, when the store cannot keep up.
			for page == nil && s.replying() && sc.dropLeafWrite() {
				page = sc.allocForStep(g)
			}
			if page == nil {
				return false
			}
			s.put(g, i, page)
		}
	}
	return true
}

// allocForStep gives up no snapshot's write. On a full device each one holds the room for the
// next, so all would be lost. A prompt waits for them as it does for its full pages.
func (sc *scheduler) allocForStep(group int) *devicetier.Page {
	if sc.layout.HasState() {
		return sc.pool.Alloc(sc.layout.PageBlocks(group))
	}
	return sc.alloc(group)
}

func (sc *scheduler) alloc(group int) *devicetier.Page {
	if page := sc.pool.Alloc(sc.layout.PageBlocks(group)); page != nil {
		return page
	}
	sc.dropOptionalWrites()
	return sc.pool.Alloc(sc.layout.PageBlocks(group))
}

// canRepeat reports whether the step under way can be followed, unseen, by one
// more token for each of its streams. Nothing else may have work to do.
func (sc *scheduler) canRepeat(parts []part) bool {
	runnable := 0
	for _, s := range sc.active {
		if s.state == running {
			runnable++
		}
	}
	if runnable != len(parts) || sc.awaitsStepEnd {
		return false
	}
	for _, p := range parts {
		if !p.repeatable() {
			return false
		}
	}
	return !sc.wouldDraft(parts)
}

func (p part) repeatable() bool {
	s := p.seq
	switch {
	case s.state != running || s.leaving:
		return false
	case s.isPrefill() || s.pending() != 1 || p.drafts > 0:
		return false
	case s.reply.sample.Mask != nil: // the engine repeats no step with one
		return false
	case len(s.tokens)+1 >= s.reply.horizon():
		return false
	}
	// Publishing a page that has filled can swap it for an equal one, and free it.
	return (s.kv.computed+1)%s.layout.PageSize != 0
}

// commit records a finished step. If it is repeated, the engine still has the
// pages, and a stream that stops here gets a token too many, which is dropped.
func (sc *scheduler) commit(parts []part, sampled []sample.Token, err error, repeated bool) {
	for i, p := range parts {
		s := p.seq
		s.stepping = repeated
		parts[i].proposed = nil
		parts[i].computed = 0
		var own []sample.Token
		if err == nil && p.samples {
			own = sampled[:1+p.drafts]
			sampled = sampled[1+p.drafts:]
		}
		switch {
		case s.state == ended:
			sc.commitOverrun(s, err)
		case err != nil:
			s.end(err)
		case !s.takeScores(p.scoring):
			s.end(errNotANumber)
		default:
			from := s.kv.computed
			s.kv.computed += p.tokens
			sc.verify(p, own)
			parts[i].computed = s.kv.computed - from
			sc.ledger.Charge(s.queue.Account, parts[i].computed)
			sc.publishComputed(s, from)
			sc.endIfPrefilled(s)
		}
		sc.wake(s)
		if s.leaving {
			sc.leave(s)
		}
	}
	sc.stepped += len(parts)
	sc.ledger.Settle()
}
