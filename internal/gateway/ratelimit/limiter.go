// Package ratelimit holds each tenant of one gateway to its requests and computed tokens
// a minute, and to its concurrent requests.
//
// What a request computes is known only afterwards. So a request runs if any of its tenant's tokens
// are left, and is charged as it goes. That may put the tenant in debt, and its next requests are refused
// until the debt is paid. No request is too large to run, and none is ended for what it spends.
package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// The limits' names, in the key file, in errors and in metrics.
const (
	RequestsName   = "requests-per-minute"
	TokensName     = "tokens-per-minute"
	ConcurrentName = "concurrent-requests"
)

const (
	// slotWait is how long a request waits for another to end. A client can have a whole
	// reply, or have hung up, a moment before its request ends here.
	slotWait = 250 * time.Millisecond
	// promptWait is how long a request waits to learn what its tenant's earlier prompts cost.
	promptWait = 5 * time.Second
)

// Limits are a tenant's. Each is zero for none.
type Limits struct {
	// Requests and Tokens are for each minute.
	Requests, Tokens int64
	Concurrent       int64
}

// Standing is what a tenant has left.
type Standing struct{ Requests, Tokens Allowance }

// LimitError is the error of a request that is over a limit.
type LimitError struct {
	Standing
	// Name and Limit are those of the limit that the tenant must wait for longest.
	Name  string
	Limit int64
	// Wait is how long that is, unless the tenant spends more meanwhile. For concurrent requests it is a guess.
	Wait time.Duration
}

// Seconds returns Wait, rounded up.
func (r *LimitError) Seconds() int64 { return int64((r.Wait + time.Second - 1) / time.Second) }

func (r *LimitError) Error() string {
	return fmt.Sprintf("this tenant has reached its rate limit of %s=%d; try again in %ds", r.Name, r.Limit, r.Seconds())
}

// Redacted is Error, which has none of a request's text.
func (r *LimitError) Redacted() string { return r.Error() }

// Limiter is safe for concurrent use.
type Limiter struct {
	mu       sync.Mutex
	accounts map[string]*account
}

// New returns a limiter that limits nobody yet.
func New() *Limiter { return &Limiter{accounts: map[string]*account{}} }

// Set gives tenants their limits, and keeps what they have spent. A tenant
// that is left out is forgotten only by a Set that finds it idle and owing nothing.
func (l *Limiter) Set(limits map[string]Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tenant, a := range l.accounts {
		if _, listed := limits[tenant]; !listed && a.idle() {
			delete(l.accounts, tenant)
		}
	}
	for tenant, own := range limits {
		l.account(tenant).setLimits(own)
	}
}

// account is called with l.mu held.
func (l *Limiter) account(tenant string) *account {
	if l.accounts[tenant] == nil {
		l.accounts[tenant] = new(account)
	}
	return l.accounts[tenant]
}

// Enter counts a request, and returns a pass that the caller must close. Its error is a *LimitError or that of ctx.
func (l *Limiter) Enter(ctx context.Context, tenant string) (*Pass, error) {
	l.mu.Lock()
	a := l.account(tenant)
	l.mu.Unlock()

	pass := &Pass{account: a}
	err := a.retry(ctx, slotWait, func() (refusal *LimitError, final bool) {
		forRequest, forToken := a.requests.wait(1), a.tokens.wait(1)
		switch {
		case forToken > forRequest:
			return a.refusal(TokensName, a.tokens.limit, forToken), true
		case forRequest > 0:
			return a.refusal(RequestsName, a.requests.limit, forRequest), true
		case a.concurrent > 0 && a.running >= a.concurrent:
			return a.refusal(ConcurrentName, a.concurrent, time.Second), false
		}
		a.running++
		a.requests.spend(1)
		pass.Standing = a.standing()
		return nil, true
	})
	if err != nil {
		return nil, err
	}
	return pass, nil
}

// Pass is one request's place within its tenant's limits. It is safe for concurrent use.
type Pass struct {
	// Standing is as of the request's arrival, and counts the request itself.
	Standing
	account *account
	// started says that AwaitTokens has let the request start. The account's lock guards it.
	started bool
}

// AwaitTokens lets the request start, if tokens are left beside those that its tenant's prompts
// are expected to cost. Without it, any number of prompts could start before the first was charged.
// It then expects so many more, until Settle has been given them. Its error is a *LimitError or that of ctx.
// A request's second generation, such as the reply after a summary, is never refused.
func (p *Pass) AwaitTokens(ctx context.Context, expected int) error {
	a := p.account
	err := a.retry(ctx, promptWait, func() (refusal *LimitError, final bool) {
		if wait := a.tokens.wait(1 + a.expected); wait > 0 && !p.started {
			return a.refusal(TokensName, a.tokens.limit, wait), a.tokens.wait(1) > 0
		}
		a.expected += int64(expected)
		p.started = true
		return nil, true
	})
	if _, refused := errors.AsType[*LimitError](err); refused {
		a.change(func() { a.requests.spend(-1) }) // a refusal costs nothing
	}
	return err
}

// Settle charges tokens, or refunds them if they are negative, and stops expecting so many.
func (p *Pass) Settle(tokens, expected int) {
	a := p.account
	a.change(func() {
		a.tokens.spend(float64(tokens))
		a.expected -= int64(expected)
		if expected > 0 {
			a.wake()
		}
	})
}

// Close ends the request. Its last tokens may be charged afterwards.
func (p *Pass) Close() {
	a := p.account
	a.change(func() {
		a.running--
		a.wake()
	})
}
