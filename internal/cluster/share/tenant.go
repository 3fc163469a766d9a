// Package share has the rules by which tenants share a queue, for the gateway and for every
// kind of node: whose work goes next (Ledger), and who gives way when the queue is full (Load).
package share

import (
	"cmp"
	"context"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
)

// A weight outside these bounds counts as the nearest one.
const minWeight, maxWeight = 1e-6, 1e6

// The ways in which a node's full queue refuses a request. All of them wrap ErrFull.
var (
	ErrFull        = redact.Errorf("the node's queue is full")
	ErrMostWaiting = redact.Errorf("%w, and this tenant has the most requests waiting", ErrFull)
	ErrGaveWay     = redact.Errorf("%w, and the request gave way to a tenant with fewer waiting", ErrFull)
	ErrOutranked   = redact.Errorf("%w, and the request gave way to one of this tenant's with a lower priority value", ErrFull)
)

// Tenant is whom a request is for.
type Tenant struct {
	Name string
	// Weight is its share beside other tenants' weights. Unless it is positive, it counts as 1.
	Weight float64
}

// Share returns the weight as it counts.
func (t Tenant) Share() float64 {
	if t.Weight > 0 {
		return min(max(t.Weight, minWeight), maxWeight)
	}
	return 1
}

// HasRivals reports whether the tenant's gateway has other tenants. One that has none gives it no weight.
func (t Tenant) HasRivals() bool { return t.Weight > 0 }

// Weighted scales an amount that the tenant has, so that it compares with other tenants'.
func (t Tenant) Weighted(amount int) float64 { return float64(amount) / t.Share() }

type tenantKey struct{}

// NewContext returns a context that tells the gateway's queues whom its request is for.
func NewContext(ctx context.Context, t Tenant) context.Context {
	return context.WithValue(ctx, tenantKey{}, t)
}

// FromContext returns the tenant that NewContext was given, or else the one without a name.
func FromContext(ctx context.Context) Tenant {
	t, _ := ctx.Value(tenantKey{}).(Tenant)
	return t
}

// Load counts a tenant's requests in one place.
type Load struct {
	Tenant
	Waiting, Running int
}

// Compare is positive if l gives way to other in a full queue. That is if it has more
// waiting for its weight, or as many and more running.
func (l Load) Compare(other Load) int {
	return cmp.Or(
		cmp.Compare(l.Weighted(l.Waiting), other.Weighted(other.Waiting)),
		cmp.Compare(l.Weighted(l.Running), other.Weighted(other.Running)),
	)
}
