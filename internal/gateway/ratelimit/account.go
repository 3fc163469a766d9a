package ratelimit

import (
	"context"
	"sync"
	"time"
)

// account is what one tenant may spend, and has spent.
type account struct {
	mu               sync.Mutex
	requests, tokens bucket
	// concurrent is the limit on running, or zero for none.
	concurrent, running int64
	// expected is what the prompts that have started, and have not been charged yet, are thought to cost.
	expected int64
	// changed, unless it is nil, is closed when a request that waits should look again.
	changed chan struct{}
}

// change runs f under the lock, with the buckets up to date.
func (a *account) change(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.requests.advance(now)
	a.tokens.advance(now)
	f()
}

func (a *account) setLimits(limits Limits) {
	a.change(func() {
		a.requests.limit = limits.Requests
		a.tokens.limit = limits.Tokens
		a.concurrent = limits.Concurrent
		a.wake()
	})
}

func (a *account) idle() (idle bool) {
	a.change(func() { idle = a.running == 0 && a.expected == 0 && a.requests.spent == 0 && a.tokens.spent == 0 })
	return idle
}

// retry runs try under the lock, and again whenever its refusal may have ended, for at most patience.
func (a *account) retry(ctx context.Context, patience time.Duration, try func() (refusal *LimitError, final bool)) error {
	deadline := time.Now().Add(patience)
	for {
		var refusal *LimitError
		var final bool
		var changed chan struct{}
		a.change(func() {
			refusal, final = try()
			if !final && a.changed == nil {
				a.changed = make(chan struct{})
			}
			changed = a.changed
		})
		if refusal == nil {
			return nil
		}
		left := time.Until(deadline)
		if final || left <= 0 {
			return refusal
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(min(left, refusal.Wait)):
		}
	}
}

// wake, standing and refusal are called with the lock held.
func (a *account) wake() {
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

func (a *account) standing() Standing {
	return Standing{Requests: a.requests.allowance(), Tokens: a.tokens.allowance()}
}

func (a *account) refusal(name string, limit int64, wait time.Duration) *LimitError {
	return &LimitError{Standing: a.standing(), Name: name, Limit: limit, Wait: wait}
}
