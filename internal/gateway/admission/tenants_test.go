package admission

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// sole is a tenant that had the gateway to itself when it came.
const sole = "sole"

func open(t *testing.T, b *Budget, name string) (context.Context, *Claim) {
	tenant := share.Tenant{Name: name, Weight: 1}
	if name == sole {
		tenant.Weight = 0
	}
	return b.Open(share.NewContext(t.Context(), tenant))
}

// flood sends requests that wait for a node, or reply, until the test ends. It counts those that gave way.
func flood(t *testing.T, b *Budget, tenant string, replying bool) *atomic.Int32 {
	gaveWay := new(atomic.Int32)
	for range 100 {
		go func() {
			for t.Context().Err() == nil {
				ctx, c := open(t, b, tenant)
				if c.Grow(ctx, size/64) == nil {
					c.MarkLongLived()
					if replying {
						_ = c.BeginReply()
					}
					queued, cancel := c.WhileQueued(ctx)
					<-queued.Done()
					cancel()
					if errors.Is(c.BeginReply(), ErrBusy) {
						gaveWay.Add(1)
					}
				}
				c.Close()
			}
		}()
	}
	synctest.Wait()
	return gaveWay
}

func TestATenantThatFillsTheBudgetGetsNoOtherRefused(t *testing.T) {
	for _, c := range []struct {
		heavy    string
		replying bool
		needs    int64
		within   time.Duration
		gaveWay  int32
	}{
		{heavy: "heavy", replying: true, needs: size / 16},
		{heavy: "heavy", needs: size / 4, within: wait / 10, gaveWay: 24},
		{heavy: sole, needs: size / 32, within: wait / 10, gaveWay: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := New(size, wait, noCaches)
			gaveWay := flood(t, b, c.heavy, c.replying)
			began := time.Now()
			ctx, light := open(t, b, "light")
			if err := light.Grow(ctx, c.needs); err != nil || time.Since(began) > c.within || b.Used() > size {
				t.Errorf("%+v: got %v after %v", c, err, time.Since(began))
			}
			light.MarkLongLived()
			time.Sleep(wait / 2)
			if gaveWay.Load() != c.gaveWay || light.GaveWay() != nil {
				t.Errorf("%+v: %d requests gave way, and the light one has %v", c, gaveWay.Load(), light.GaveWay())
			}
		})
	}
}

func TestNothingGivesWayToATenantThatHoldsMoreOrOnceItReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(size, wait, noCaches)
		ctx, slow := open(t, b, "light")
		if err := slow.Grow(ctx, size/32); err != nil {
			t.Fatal(err)
		}
		go slow.AtClientsPace(func() {}, func() { <-ctx.Done() })
		gaveWay := flood(t, b, "heavy", true)
		ctx, large := open(t, b, "heavy")
		if err := large.Grow(ctx, size/64); !errors.Is(err, ErrBusy) || slow.Err() != nil {
			t.Errorf("the heavy tenant got %v, and a slow client of the light one %v", err, slow.Err())
		}
		ctx, large = open(t, b, "third")
		if err := large.Grow(ctx, size/4); !errors.Is(err, ErrBusy) || gaveWay.Load() > 0 {
			t.Errorf("got %v, and %d replies gave way", err, gaveWay.Load())
		}
	})
}
