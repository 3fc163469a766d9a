package nodepool

import (
	"context"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
)

// maxWaiting bounds the new requests that wait for one model's decode node to be ready.
const maxWaiting = 1024

var errTooManyWaiting = redact.Errorf("%w: %d requests are waiting for one already, and this tenant has the most", ErrUnavailable, maxWaiting)

// waitingRoom has the new requests that have no node yet. Its zero value is empty.
type waitingRoom struct {
	count   int
	tenants map[string]*waitingTenant
}

type waitingTenant struct {
	share.Tenant
	// seats has a channel for each request, oldest first. It is closed if the request loses its place.
	seats []chan struct{}
}

func (t *waitingTenant) load() share.Load { return share.Load{Tenant: t.Tenant, Waiting: len(t.seats)} }

// enter returns a seat, or nil. In a full room it takes the newest of a tenant that has more waiting.
func (w *waitingRoom) enter(tenant share.Tenant) chan struct{} {
	own := w.tenants[tenant.Name]
	if own == nil {
		own = new(waitingTenant)
	}
	own.Tenant = tenant
	if w.count == maxWaiting {
		most := own.load()
		most.Waiting++
		for _, t := range w.tenants {
			if t.load().Compare(most) > 0 {
				most = t.load()
			}
		}
		if most.Name == tenant.Name {
			return nil
		}
		seats := w.tenants[most.Name].seats
		newest := seats[len(seats)-1]
		w.leave(most.Name, newest)
		close(newest)
	}
	if w.tenants == nil {
		w.tenants = map[string]*waitingTenant{}
	}
	seat := make(chan struct{})
	own.seats = append(own.seats, seat)
	w.tenants[tenant.Name] = own
	w.count++
	return seat
}

// leave gives up a seat, unless it was lost.
func (w *waitingRoom) leave(tenant string, seat chan struct{}) {
	t := w.tenants[tenant]
	if t == nil {
		return
	}
	before := len(t.seats)
	t.seats = slices.DeleteFunc(t.seats, func(other chan struct{}) bool { return other == seat })
	w.count -= before - len(t.seats)
	if len(t.seats) == 0 {
		delete(w.tenants, tenant)
	}
}

// await waits for a change in who is ready, or until a time. A new request needs a seat for that.
func (p *Pool) await(ctx context.Context, changed <-chan struct{}, until time.Time, isNew bool) error {
	_, span := tracing.Start(ctx, "queue", tracing.WaitsFor.String("node"))
	defer span.End()
	var seat chan struct{}
	if isNew {
		tenant := share.FromContext(ctx)
		p.mu.Lock()
		seat = p.waiting.enter(tenant)
		p.mu.Unlock()
		if seat == nil {
			return errTooManyWaiting
		}
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.waiting.leave(tenant.Name, seat)
		}()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.ctx.Done():
		return redact.Errorf("%w: the gateway is stopping", ErrUnavailable)
	case <-seat:
		return errTooManyWaiting
	case <-changed:
	case <-time.After(time.Until(until)):
	}
	return nil
}
