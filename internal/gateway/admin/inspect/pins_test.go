package inspect_test

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
)

func TestEveryPinIsListedUnderTheKeyThatPinGave(t *testing.T) {
	t.Parallel()
	s := start(t, 2, server.Config{RAMBytes: 1 << 20})
	long := chain("long", nil, 19)
	fork := chain("fork", &long[9], 3)
	small := chain("small", &kvstore.Page{Tenant: "bob"}, 2)
	s.put(0, slices.Concat(long, fork, []kvstore.Page{windowOf(long[4])})...)
	s.put(1, append(small, chain("large", nil, 5)...)...)
	pin := func(p kvstore.Page, seconds float64) string {
		return must(s.pool().Pin(t.Context(), inspect.PinRequest{Target: inspect.Target{Prefix: hexOf(p.Key)}, Seconds: seconds})).Key
	}
	expect := func(q inspect.PinsRequest, want ...string) {
		t.Helper()
		var got []string
		for q.Limit = 1; q.After != "" || got == nil; {
			part := must(s.pool().Pins(t.Context(), q))
			got = append([]string{}, got...)
			for _, last := range part.Pins {
				got = append(got, last.Key)
			}
			q.After = part.Next
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	expect(inspect.PinsRequest{})

	head := pin(long[1], 3000)
	bobs := pin(small[1], 1000)
	expect(inspect.PinsRequest{}, head, bobs)
	rows := s.tree(inspect.TreeRequest{Depth: 1, Width: 1})
	if r := rows[0]; r.Pages != 10 || r.PinnedPages != 2 || r.PinnedKey != head {
		t.Errorf("the partly pinned row is %+v", r)
	}
	if r := rows[2]; r.Omitted != 1 || r.TotalPinnedPages != 2 {
		t.Errorf("the row that hides a pin is %+v", r)
	}
	if tier := must(s.pool().Stats(t.Context(), struct{}{})).Tiers[0]; tier.PinnedBytes != 2*pageBytes {
		t.Errorf("the tier is %+v", tier)
	}

	// The first pin outlasts the longer ones, and the next does not.
	pin(long[4], 1000)
	ends := []string{head, bobs, pin(long[12], 2000), pin(fork[2], 2000)}
	expect(inspect.PinsRequest{}, ends...)
	expect(inspect.PinsRequest{Tenant: new("bob")}, bobs)
}
