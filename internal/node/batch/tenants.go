package batch

import (
	"cmp"
	"slices"
	"sort"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// loanSteps is how many steps' prompt tokens a light tenant may have ahead of its turn.
const loanSteps = 64

// tenantQueue is one tenant's part of the scheduler. It exists while the tenant has a sequence there.
// Within it, sequences are ordered as if the tenant had the node to itself. shares.go orders the tenants.
type tenantQueue struct {
	*share.Account
	// opened is the arrival of its first sequence. It breaks ties between tenants.
	opened int

	waiting []*seq // in order of priority, and then of turn
	active  []*seq // in order of arrival

	// prefilled counts its prompt tokens in all steps. It is the clock of deadlines.
	prefilled int
	// admitted counts the tokens that its admitted sequences lacked. It is the clock of turns.
	admitted int

	// holders counts its sequences that hold each page, and blocks adds up those pages, once each.
	holders map[*devicetier.Page]int
	blocks  int

	// next is the index of the waiting sequence that it would admit next, or len(waiting).
	// It is valid only within admitWaiting.
	next int
	// shutOutAt is scheduler.stepped when it last had an active sequence, or none to admit.
	shutOutAt int
}

// queueFor returns the queue of a sequence's tenant, which has that sequence's weight from now on.
func (sc *scheduler) queueFor(s *seq) *tenantQueue {
	if q := sc.findQueue(s.tenant); q != nil {
		q.Weight = s.weight
		return q
	}
	q := &tenantQueue{
		Account:   sc.ledger.Open(share.Tenant{Name: s.tenant, Weight: s.weight}),
		opened:    sc.arrivals,
		holders:   map[*devicetier.Page]int{},
		shutOutAt: sc.stepped,
	}
	sc.tenants = append(sc.tenants, q)
	return q
}

// findQueue returns nil for a tenant that has no sequence.
func (sc *scheduler) findQueue(tenant string) *tenantQueue {
	for _, q := range sc.tenants {
		if q.Name == tenant {
			return q
		}
	}
	return nil
}

func (sc *scheduler) closeIfEmpty(q *tenantQueue) {
	if len(q.waiting)+len(q.active) == 0 {
		sc.ledger.Close(q.Account)
		sc.tenants = without(sc.tenants, q)
	}
}

// compareTurns orders one tenant's waiting sequences.
func compareTurns(a, b *seq) int {
	return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.turn(), b.turn()))
}

func (sc *scheduler) enqueue(s *seq) {
	q := s.queue
	at := sort.Search(len(q.waiting), func(i int) bool { return compareTurns(q.waiting[i], s) > 0 })
	q.waiting = slices.Insert(q.waiting, at, s)
	sc.queued++
}

func (sc *scheduler) dequeue(s *seq) {
	s.queue.waiting = without(s.queue.waiting, s)
	sc.queued--
}

// head returns the sequence that the tenant would admit next, or nil.
func (q *tenantQueue) head() *seq {
	if q.next == len(q.waiting) {
		return nil
	}
	return q.waiting[q.next]
}

func (q *tenantQueue) load() share.Load {
	return share.Load{Tenant: q.Tenant, Waiting: len(q.waiting), Running: len(q.active)}
}

// hold counts a page of so many blocks for one more of the tenant's sequences.
func (q *tenantQueue) hold(page *devicetier.Page, blocks int) {
	q.holders[page]++
	if q.holders[page] == 1 {
		q.blocks += blocks
	}
}

// letGo undoes hold.
func (q *tenantQueue) letGo(page *devicetier.Page, blocks int) {
	q.holders[page]--
	if q.holders[page] == 0 {
		delete(q.holders, page)
		q.blocks -= blocks
	}
}

// toCompute is the number of prompt tokens that a sequence is known to need of this node. It is at
// least 1 for one that waits only for room, and 0 for one that waits for other work.
func (s *seq) toCompute() int {
	switch {
	case s.state == running && s.pending() > 1:
		return s.pending()
	case s.state == running, s.state == ended, s.inHandOff(), s.place.following:
		return 0
	case s.replying() || s.place.deadline == unknown:
		return 1
	}
	return max(s.place.missing, 1)
}

// reviewTenants tells the ledger what each tenant has to compute.
func (sc *scheduler) reviewTenants() {
	for _, q := range sc.tenants {
		q.Prompts = 0
		q.Tokens = 0
		for _, list := range [][]*seq{q.active, q.waiting} {
			for _, s := range list {
				tokens := s.toCompute()
				q.Prompts += min(tokens, 1)
				q.Tokens += tokens
			}
		}
	}
	sc.ledger.Review()
}

// pushOutFor frees a place in the full queue for a new sequence, or returns why that is refused.
// The place comes from the tenant with the most waiting. If that is its own, it needs a better priority.
func (sc *scheduler) pushOutFor(s *seq) error {
	most := share.Load{Tenant: share.Tenant{Name: s.tenant, Weight: s.weight}}
	own := sc.findQueue(s.tenant)
	if own != nil {
		most = own.load()
	}
	most.Waiting++
	var victim *seq
	for _, q := range sc.tenants {
		if q == own || q.load().Compare(most) <= 0 {
			continue
		}
		if last := q.lastUnstarted(); last != nil {
			victim = last
			most = q.load()
		}
	}
	if victim != nil {
		sc.refuse(victim, share.ErrGaveWay)
		return nil
	}
	if own != nil {
		victim = own.lastUnstarted()
	}
	if victim == nil || victim.priority <= s.priority {
		return share.ErrMostWaiting
	}
	sc.refuse(victim, share.ErrOutranked)
	return nil
}

// lastUnstarted returns the last waiting sequence that has never run, here or on another node, or nil.
func (q *tenantQueue) lastUnstarted() *seq {
	for _, s := range slices.Backward(q.waiting) {
		if !s.place.started && len(s.tokens) == s.kv.promptTokens {
			return s
		}
	}
	return nil
}
