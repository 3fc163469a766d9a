package external

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// line drives a queue as visits do, in front of an engine that answers them in order.
type line struct {
	queue
	t        *testing.T
	refusals map[*visit]error
	now      time.Time
}

func newLine(t *testing.T, most, mostGiven int) *line {
	return &line{queue: newQueue(most, mostGiven), t: t, refusals: map[*visit]error{}}
}

func (l *line) send(tenant share.Tenant, count, tokens int, priority int64) (sent []*visit) {
	l.t.Helper()
	for range count {
		v := &visit{priority: priority, tokens: tokens, turn: make(chan struct{})}
		v.refuse = func(err error) { l.refusals[v] = err }
		if err := l.add(v, tenant); err != nil {
			l.t.Fatal(err)
		}
		v.stage = held
		l.giveTurns(l.now)
		sent = append(sent, v)
	}
	return sent
}

// answer ends the engine's oldest request, which had so many tokens cached.
func (l *line) answer(cached map[string]int) *visit {
	v := l.visits[slices.IndexFunc(l.visits, func(v *visit) bool { return v.stage == given })]
	l.ledger.Charge(v.account, v.tokens-cached[v.account.Name])
	l.ledger.Settle()
	l.remove(v)
	l.giveTurns(l.now)
	return v
}

// beginAll has the engine begin to answer its whole queue, after a time. It returns how many those were.
func (l *line) beginAll(after time.Duration) int {
	l.now = l.now.Add(after)
	queued := slices.DeleteFunc(slices.Clone(l.visits), func(v *visit) bool { return v.stage != given })
	for _, v := range queued {
		v.stage = begun
		l.pace.add(l.now, v.tokens)
		l.giveTurns(l.now)
	}
	return len(queued)
}

func (l *line) inEngineQueue() (count int) {
	for _, v := range l.visits {
		if v.stage == given {
			count++
		}
	}
	return count
}

func TestTheEnginesQueueIsShortOnlyOnASharedNode(t *testing.T) {
	for _, c := range []struct {
		tenant       share.Tenant
		tokens, want int
	}{
		{share.Tenant{}, 100_000, 100},
		{share.Tenant{Name: "sole"}, 100_000, 100},
		{share.Tenant{Name: "a", Weight: 1}, 100, manyPrompts},
		{share.Tenant{Name: "a", Weight: 1}, 100_000, fewPrompts},
		{share.Tenant{Weight: 1}, 100_000, fewPrompts},
	} {
		l := newLine(t, 100, 0)
		l.send(c.tenant, 100, c.tokens, 0)
		if load := l.report(); int(load.Running) != c.want || int(load.Queued) != 100-c.want {
			t.Errorf("%+v: got %v", c, load)
		}
	}

	l := newLine(t, 100, 0)
	l.send(share.Tenant{Name: "sole"}, 20, 100, 0)
	if l.hidesPriority() {
		t.Error("the only tenant's priority is kept from the engine")
	}
	l.send(share.Tenant{Name: "of another gateway"}, 20, 100, 0)
	if l.inEngineQueue() != 20 || !l.hidesPriority() {
		t.Errorf("with a second tenant, the engine has %d requests", l.inEngineQueue())
	}
}

func TestTheEnginesQueueFollowsItsPace(t *testing.T) {
	a, b := share.Tenant{Name: "a", Weight: 1}, share.Tenant{Name: "b", Weight: 1}
	// The long prompts are cached.
	for _, tokens := range []int{100, 100_000} {
		l := newLine(t, 1000, 0)
		l.send(b, 1, tokens, 0)
		l.send(a, 999, tokens, 0)
		var rounds []int
		for range 6 {
			rounds = append(rounds, l.beginAll(paceSpan/10))
		}
		if want := []int{8, 16, 32, 64, 128, 256}; !slices.Equal(rounds, want) {
			t.Errorf("of prompts of %d tokens, a quick engine got %v at a time", tokens, rounds)
		}
	}

	l := newLine(t, 1000, 0)
	l.send(a, 300, 100, 0)
	for l.beginAll(paceSpan/10) > 0 {
	}
	l.send(b, 100, 100_000, 0)
	if got := l.inEngineQueue(); got != fewPrompts {
		t.Errorf("after short prompts, the engine got %d long ones", got)
	}

	l = newLine(t, 1000, 0)
	l.send(b, 50, 10_000, 0)
	l.send(a, 50, 10_000, 0)
	for range 20 {
		l.now = l.now.Add(paceSpan)
		l.pace.add(l.now, l.answer(nil).tokens)
		l.giveTurns(l.now)
		if got := l.inEngineQueue(); got != fewPrompts {
			t.Fatalf("a slow engine has %d requests waiting", got)
		}
	}
}

func TestTenantsTakeTurnsAtAnEngineByComputedTokens(t *testing.T) {
	a, b := share.Tenant{Name: "a"}, share.Tenant{Name: "b", Weight: 1}
	for _, c := range []struct {
		weight float64
		cached int
		want   int
	}{{1, 0, 12}, {3, 0, 18}, {1, 800, 20}} {
		l := newLine(t, 100, 1)
		a.Weight = c.weight
		l.send(b, 30, 1000, -5)
		l.send(a, 30, 1000, 5)
		order := ""
		for range 24 {
			order += l.answer(map[string]int{"a": c.cached}).account.Name
		}
		if got := strings.Count(order, "a"); got < c.want-1 || got > c.want+1 {
			t.Errorf("%+v: the order is %s", c, order)
		}
	}
}

func TestAFullNodeRefusesTheTenantWithTheMostWaiting(t *testing.T) {
	heavy, light := share.Tenant{Name: "heavy", Weight: 1}, share.Tenant{Name: "light", Weight: 1}
	l := newLine(t, 6, 1)
	flood := l.send(heavy, 6, 1000, 0)
	if err := l.add(new(visit), heavy); !errors.Is(err, share.ErrMostWaiting) {
		t.Errorf("the heavy tenant got %v", err)
	}
	short := l.send(light, 1, 10, 9)[0]
	urgent := l.send(heavy, 1, 1000, -1)[0]
	if !errors.Is(l.refusals[flood[5]], share.ErrGaveWay) || !errors.Is(l.refusals[flood[4]], share.ErrOutranked) || len(l.refusals) != 2 {
		t.Errorf("the refusals are %v", l.refusals)
	}
	for i, want := range []*visit{flood[0], short, urgent, flood[1], flood[2], flood[3]} {
		if l.answer(nil) != want {
			t.Errorf("answer %d is out of order", i)
		}
	}
	if len(l.accounts) > 0 {
		t.Errorf("%d accounts are left", len(l.accounts))
	}

	for range 6 {
		l.send(heavy, 1, 1000, 0)[0].stage = begun
	}
	if err := l.add(new(visit), light); !errors.Is(err, share.ErrFull) {
		t.Errorf("beside replies that have begun, a request got %v", err)
	}
}
