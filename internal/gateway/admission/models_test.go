package admission

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// saturate adds long-lived claims until one is refused, and returns what those before it hold.
func saturate(t *testing.T, b *Budget, model, tenant string) (held int64) {
	t.Helper()
	const each = size / 512
	for ; ; held += each {
		ctx, c := b.Open(share.NewContext(t.Context(), share.Tenant{Name: tenant}))
		if errors.Is(c.Grow(ctx, each), ErrBusy) || errors.Is(c.MarkLongLivedFor(model), ErrBusy) {
			c.Close()
			return held
		}
		if err := c.MarkLongLivedFor(model); err != nil {
			t.Fatalf("a reply after its summary got %v", err)
		}
	}
}

func TestASaturatedModelLeavesRoomForOtherModelsAndTenants(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(size, wait, noCaches)
		for _, c := range []struct {
			model, tenant string
			least, most   float64
		}{
			{"large", "alice", 0.66, 0.67},
			{"large", "bob", 0.10, 0.12},
			{"small", "carol", 0.09, 0.15},
		} {
			if got := float64(saturate(t, b, c.model, c.tenant)) / size; got < c.least || got > c.most {
				t.Errorf("%+v got %.3f of the budget", c, got)
			}
		}
	})
}
