package external

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// An engine knows no tenants, and takes requests in order of arrival. So a node that tenants share keeps
// the engine's queue short, and lets the other requests wait here in fair order. It cannot see that queue,
// and takes it to be the requests that the engine has not begun to answer. No fixed length would suit both
// a slow engine and one that takes hundreds of requests at once, so the length follows the engine's pace.

const (
	// The engine's queue may always have fewPrompts requests. For a tenant alone it may have manyPrompts,
	// while those have under manyTokens together, so that short prompts still fill the engine's batches.
	fewPrompts, manyPrompts = 8, 32
	manyTokens              = 1 << 15
	// loanTokens is share.Ledger's Loan.
	loanTokens = 1 << 17
)

// stage is how far a visit has come.
type stage int

const (
	// arriving does not want the engine yet, as during a hand-off.
	arriving stage = iota
	// held waits for its turn.
	held
	// given is in the engine's queue.
	given
	// begun is being answered, and can no longer lose its place.
	begun
)

// queue has a node's visits. It has no goroutine, I/O or clock. Node.mu guards it.
type queue struct {
	// most bounds the visits, and mostGiven the engine's queue while the node is shared.
	most, mostGiven int
	// shared is set once the node is known to have several tenants, and named once one with a name has come.
	shared, named bool
	// last is the name of the tenant that came last, or nil.
	last *string
	pace pace

	visits   []*visit // in order of arrival
	ledger   share.Ledger
	accounts map[string]*share.Account
}

func newQueue(most, mostGiven int) queue {
	return queue{
		most:      most,
		mostGiven: cmp.Or(mostGiven, most),
		ledger:    share.Ledger{Loan: loanTokens},
		accounts:  map[string]*share.Account{},
	}
}

// add takes a visit in. If the node is full, another may lose its place for it.
func (q *queue) add(v *visit, tenant share.Tenant) error {
	// Tenants may also come through different gateways, each of which has only one.
	q.shared = q.shared || tenant.HasRivals() || q.last != nil && *q.last != tenant.Name
	q.named = q.named || tenant.Name != ""
	q.last = &tenant.Name
	if len(q.visits) >= q.most {
		if err := q.pushOutFor(v, tenant); err != nil {
			return err
		}
	}
	v.account = q.accounts[tenant.Name]
	if v.account == nil {
		v.account = q.ledger.Open(tenant)
		q.accounts[tenant.Name] = v.account
	}
	v.account.Tenant = tenant
	q.visits = append(q.visits, v)
	return nil
}

// hidesPriority reports whether a request's priority could pass another tenant's request in the engine.
func (q *queue) hidesPriority() bool { return q.shared && q.named }

// remove takes a visit out, unless it has lost its place already.
func (q *queue) remove(v *visit) {
	at := slices.Index(q.visits, v)
	if at < 0 {
		return
	}
	q.visits = slices.Delete(q.visits, at, at+1)
	if !slices.ContainsFunc(q.visits, func(other *visit) bool { return other.account == v.account }) {
		q.ledger.Close(v.account)
		delete(q.accounts, v.account.Name)
	}
}

// pushOutFor refuses the least urgent and newest request of the tenant that has the most without an
// answer. If that is the arrival's own, the arrival needs a better priority, or is refused itself.
func (q *queue) pushOutFor(arrival *visit, tenant share.Tenant) error {
	loads := q.loads(begun)
	most := loads[tenant.Name]
	most.Tenant = tenant
	most.Waiting++
	for _, load := range loads {
		if load.Name != tenant.Name && load.Compare(most) > 0 {
			most = load
		}
	}
	var victim *visit
	for _, v := range q.visits {
		if v.account.Name == most.Name && v.stage != begun && (victim == nil || v.priority >= victim.priority) {
			victim = v
		}
	}
	switch {
	case most.Name != tenant.Name:
		victim.refuse(share.ErrGaveWay)
	case q.shared && victim != nil && victim.priority > arrival.priority:
		victim.refuse(share.ErrOutranked)
	default:
		return share.ErrMostWaiting
	}
	q.remove(victim)
	return nil
}

// loads counts each tenant's visits. Those before a stage count as waiting.
func (q *queue) loads(running stage) map[string]share.Load {
	loads := map[string]share.Load{}
	for _, v := range q.visits {
		load := loads[v.account.Name]
		load.Tenant = v.account.Tenant
		if v.stage < running {
			load.Waiting++
		} else {
			load.Running++
		}
		loads[load.Name] = load
	}
	return loads
}

// giveTurns lets held visits go to the engine, while its queue has room.
func (q *queue) giveTurns(now time.Time) {
	q.pace.advance(now)
	for q.engineHasRoom() {
		next := q.next()
		if next == nil {
			return
		}
		next.stage = given
		close(next.turn)
	}
}

func (q *queue) engineHasRoom() bool {
	if !q.shared {
		return true
	}
	prompts, tokens := 0, 0
	for _, v := range q.visits {
		if v.stage == given {
			prompts++
			tokens += v.tokens
		}
	}
	most := fewPrompts
	if len(q.accounts) == 1 && tokens < manyTokens {
		most = manyPrompts
	}
	// Answers to short prompts say nothing of how soon long ones would be answered.
	if tokens < manyTokens+2*q.pace.tokens {
		most += len(q.pace.answers)
	}
	return prompts < min(most, q.mostGiven)
}

// next brings the ledger up to date, and returns the held visit that goes first, or nil.
func (q *queue) next() (next *visit) {
	for _, a := range q.accounts {
		a.Prompts = 0
		a.Tokens = 0
	}
	// owed has the estimated tokens of the prompts that the engine has, which have yet to be charged.
	owed := map[*share.Account]int{}
	for _, v := range q.visits {
		if v.stage == held || v.stage == given {
			v.account.Prompts++
			v.account.Tokens += max(v.tokens, 1)
		}
		switch v.stage {
		case given:
			owed[v.account] += max(v.tokens, 1)
		case begun:
			owed[v.account] += v.tokens
		}
	}
	q.ledger.Review()
	for _, v := range q.visits {
		switch {
		case v.stage != held:
		case next == nil:
			next = v
		case v.account == next.account:
			if v.priority < next.priority {
				next = v
			}
		case v.account.Rank(owed[v.account]).Compare(next.account.Rank(owed[next.account])) < 0:
			next = v
		}
	}
	return next
}

// report returns what a router needs of the queue. A request in a hand-off counts as running.
func (q *queue) report() *pb.Load {
	load := &pb.Load{TokensAhead: []uint64{0}}
	tenants := map[*share.Account]*pb.TenantLoad{}
	for _, v := range q.visits {
		own := tenants[v.account]
		if own == nil {
			own = &pb.TenantLoad{Tenant: v.account.Name, Weight: v.account.Weight, TokensAhead: []uint64{0}}
			tenants[v.account] = own
			load.Tenants = append(load.Tenants, own)
		}
		if v.stage == held {
			own.Queued++
			load.Queued++
		} else {
			own.Running++
			load.Running++
		}
		own.TokensAhead[0] += uint64(v.tokens)
		load.TokensAhead[0] += uint64(v.tokens)
	}
	load.Tenants = share.Busiest(load.Tenants)
	return load
}
