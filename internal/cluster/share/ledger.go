package share

import (
	"cmp"
	"math"
	"slices"
)

const (
	// A tenant is light if it has at most fewPrompts to compute, and another has lightRatio times their tokens.
	fewPrompts = 2
	lightRatio = 2
	// maxDebts bounds the tenants that are remembered after their last request has left.
	maxDebts = 256
)

// Ledger orders tenants by the tokens that a node has computed for them. It has no goroutine,
// I/O or clock, and is not safe for concurrent use.
//
// It is fair queueing. Of the tenants that have prompts to compute, the one that has had the fewest tokens
// for its weight goes next, and each account holds only its lead over that one. No lead is negative,
// so a tenant gains nothing by being idle. Tokens that nobody else was waiting for add to no lead.
//
// Taking strict turns would double a light tenant's wait beside a flood, and end the flood no sooner.
// So a light tenant goes first, on loan: once it leads by Loan tokens, it takes turns like any other.
type Ledger struct {
	// Loan also bounds the past's effect, since no lead grows past twice as much.
	Loan int

	open []*Account
	// debts has the leads of tenants that have left.
	debts map[string]float64
}

// Account is the entry of a tenant that has requests on the node.
type Account struct {
	Tenant
	// Prompts counts its requests that wait for this node to compute or admit them, and Tokens
	// what those lack. The node sets both, and then calls Ledger.Review.
	Prompts, Tokens int

	// lead is in weighted tokens.
	lead  float64
	light bool
}

// Open returns an account for a tenant that has none open.
func (l *Ledger) Open(t Tenant) *Account {
	a := &Account{Tenant: t, lead: l.debts[t.Name]}
	delete(l.debts, t.Name)
	l.open = append(l.open, a)
	return a
}

// Close ends an account. Its lead is kept, or a tenant that sends one request at a time would never have one.
func (l *Ledger) Close(a *Account) {
	l.open = slices.DeleteFunc(l.open, func(other *Account) bool { return other == a })
	if a.lead == 0 || len(l.debts) == maxDebts {
		return
	}
	if l.debts == nil {
		l.debts = map[string]float64{}
	}
	l.debts[a.Name] = a.lead
}

// Charge counts tokens that were computed for a tenant. Settle must follow.
func (l *Ledger) Charge(a *Account, tokens int) {
	a.lead = min(a.lead+a.Weighted(tokens), a.Weighted(2*l.Loan))
}

// Settle measures every lead from the tenant that is furthest behind, of those that have prompts.
func (l *Ledger) Settle() {
	least := math.Inf(1)
	for _, a := range l.open {
		if a.Prompts > 0 {
			least = min(least, a.lead)
		}
	}
	if least == 0 {
		return
	}
	for _, a := range l.open {
		a.lead = max(a.lead-least, 0)
	}
	for name, lead := range l.debts {
		if lead > least {
			l.debts[name] = lead - least
		} else {
			delete(l.debts, name)
		}
	}
}

// Review finds the tenants that go first on loan.
func (l *Ledger) Review() {
	most := 0
	for _, a := range l.open {
		most = max(most, a.Tokens)
	}
	for _, a := range l.open {
		a.light = IsLight(a.Prompts, a.Tokens, most) && a.lead < a.Weighted(l.Loan)
	}
}

// IsLight reports whether so many prompts and tokens are little beside another tenant's tokens.
func IsLight(prompts, tokens, others int) bool {
	return prompts <= fewPrompts && lightRatio*tokens <= others
}

// Rank is a tenant's place in line.
type Rank struct {
	light bool
	lead  float64
}

// Rank returns the place that the tenant would have after so many more tokens.
func (a *Account) Rank(tokens int) Rank { return Rank{a.light, a.lead + a.Weighted(tokens)} }

// Compare is negative if r goes first.
func (r Rank) Compare(other Rank) int {
	switch {
	case r.light == other.light:
		return cmp.Compare(r.lead, other.lead)
	case r.light:
		return -1
	}
	return 1
}
