package ratelimit

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// tenant is one tenant of a limiter, in virtual time.
type tenant struct {
	*Limiter
	t *testing.T
}

func limited(t *testing.T, limits Limits, test func(tenant)) {
	synctest.Test(t, func(t *testing.T) {
		a := tenant{New(), t}
		a.set(limits)
		test(a)
	})
}

func (a tenant) set(limits Limits) { a.Set(map[string]Limits{"alice": limits}) }

func (a tenant) enter() *Pass {
	a.t.Helper()
	pass, err := a.Enter(a.t.Context(), "alice")
	if err != nil {
		a.t.Fatal(err)
	}
	return pass
}

func (a tenant) spend(tokens int) {
	a.t.Helper()
	pass := a.enter()
	pass.Settle(tokens, 0)
	pass.Close()
}

func (a tenant) refused(name string, wait time.Duration) {
	a.t.Helper()
	_, err := a.Enter(a.t.Context(), "alice")
	a.check(err, name, wait)
}

func (a tenant) check(err error, name string, wait time.Duration) {
	a.t.Helper()
	if r, ok := errors.AsType[*LimitError](err); !ok || r.Name != name || (r.Wait-wait).Abs() > time.Millisecond {
		a.t.Fatalf("got %#v, want a wait of %v for %s", err, wait, name)
	}
}

func TestRequestsComeBackEvenlyAndRefusalsCostNothing(t *testing.T) {
	limited(t, Limits{Requests: 3}, func(a tenant) {
		time.Sleep(time.Hour) // which saves up no more than a minute's
		for remaining := int64(2); remaining >= 0; remaining-- {
			want := Allowance{Limit: 3, Remaining: remaining, Reset: time.Duration(3-remaining) * 20 * time.Second}
			if got := a.enter().Requests; got.Remaining != want.Remaining || (got.Reset-want.Reset).Abs() > time.Millisecond {
				a.t.Errorf("got %+v, want %+v", got, want)
			}
		}
		for left := 20; left > 0; left-- {
			a.refused(RequestsName, time.Duration(left)*time.Second)
			time.Sleep(time.Second + time.Microsecond)
		}
		a.enter()
		if _, err := a.Enter(a.t.Context(), "bob"); err != nil {
			a.t.Errorf("another tenant got %v", err)
		}
	})
}

func TestALargeRequestRunsAndItsDebtOutlivesReloads(t *testing.T) {
	limited(t, Limits{Requests: 1, Tokens: 60}, func(a tenant) {
		a.spend(659)
		a.refused(TokensName, 10*time.Minute) // the longer of two waits
		a.Set(nil)
		a.set(Limits{Tokens: 60})
		a.refused(TokensName, 10*time.Minute)
		time.Sleep(time.Minute)
		a.set(Limits{Tokens: 300})
		a.refused(TokensName, time.Minute)
		a.set(Limits{})
		a.spend(1 << 40)
		a.Set(nil)
		if len(a.accounts) != 0 {
			a.t.Error("a tenant that has gone is remembered")
		}
	})
}

func TestARequestWaitsAMomentForASlot(t *testing.T) {
	limited(t, Limits{}, func(a tenant) {
		first := a.enter()
		a.set(Limits{Concurrent: 1}) // which counts what runs already
		a.refused(ConcurrentName, time.Second)
		time.AfterFunc(slotWait/2, first.Close)
		a.enter()
		ctx, leave := context.WithCancel(a.t.Context())
		leave()
		if _, err := a.Enter(ctx, "alice"); !errors.Is(err, context.Canceled) {
			a.t.Errorf("a client that left got %v", err)
		}
	})
}

func TestABurstWaitsToLearnWhatItsFirstPromptCost(t *testing.T) {
	for name, c := range map[string]struct {
		after time.Duration
		cost  int
		wait  time.Duration
	}{
		"a hit":   {time.Second, 1, 0},
		"a miss":  {time.Second, 660, 601 * time.Second},
		"unknown": {2 * promptWait, 1, 601 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			limited(t, Limits{Tokens: 60}, func(a tenant) {
				first, second := a.enter(), a.enter()
				if err := first.AwaitTokens(a.t.Context(), 660); err != nil {
					a.t.Fatal(err)
				}
				time.AfterFunc(c.after, func() { first.Settle(c.cost, 660) })
				began := time.Now()
				err := second.AwaitTokens(a.t.Context(), 660)
				if c.wait > 0 {
					a.check(err, TokensName, c.wait)
				} else if err != nil {
					a.t.Error(err)
				}
				if waited := time.Since(began); waited != min(c.after, promptWait) {
					a.t.Errorf("it waited %v", waited)
				}
				if err := first.AwaitTokens(a.t.Context(), 1); err != nil {
					a.t.Errorf("a second generation got %v", err)
				}
			})
		})
	}
}

func TestAClientThatObeysIsNeverRefusedTwiceAndGetsItsRate(t *testing.T) {
	const requests, tokens, largest = 30, 10_000, 30_000
	for seed := range uint64(20) {
		limited(t, Limits{Requests: requests, Tokens: tokens}, func(a tenant) {
			random := rand.New(rand.NewPCG(seed, 0))
			began := time.Now()
			const sent = 300
			spent := 0
			for range sent {
				pass, err := a.Enter(a.t.Context(), "alice")
				if refusal, ok := errors.AsType[*LimitError](err); ok {
					time.Sleep(refusal.Wait.Truncate(time.Millisecond) + time.Millisecond)
					pass = a.enter()
				}
				cost := random.IntN(largest >> (seed % 10))
				spent += cost
				pass.Settle(cost, 0)
				pass.Close()
			}
			used := max(sent/float64(requests), float64(spent)/tokens)
			if minutes := time.Since(began).Minutes(); minutes < used-1-largest/tokens || minutes > 1.1*used {
				a.t.Errorf("seed %d: %.1f minutes' allowance took %.1f minutes", seed, used, minutes)
			}
		})
	}
}
