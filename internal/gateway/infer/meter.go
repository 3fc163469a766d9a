package infer

import (
	"context"
	"sync"
)

// Meter holds requests to a limit on computed tokens: prompt tokens that missed the cache, and generated ones.
type Meter interface {
	// AwaitTokens returns once a request may start whose prompts are expected to cost so many tokens.
	AwaitTokens(ctx context.Context, expected int) error
	// Settle charges tokens, or refunds them if they are negative, and stops expecting so many.
	Settle(tokens, expected int)
}

// Meter has the job's tokens charged to m. If it returns nil, the job must be started.
func (j *Job) Meter(ctx context.Context, m Meter) error {
	expected := 0
	for _, g := range j.set.generations {
		b := newBill(g, m)
		expected += b.expected
		j.bills = append(j.bills, b)
	}
	return m.AwaitTokens(ctx, expected)
}

// bill charges for one prompt and its choices. It follows the events as they are made,
// so that a client pays for them whether or not it stays to read them.
type bill struct {
	meter Meter

	mu sync.Mutex
	// expected is the part of AwaitTokens' figure that is this prompt's, until its first charge.
	expected int
	// missed is how much of the prompt the nodes set out to compute.
	missed  int
	charged int
	// answered says that there has been an event, after which the usage counts and missed does not.
	answered bool
}

func newBill(g *generation, m Meter) *bill {
	b := &bill{meter: m, expected: g.pool.ExpectedMisses(g.work)}
	g.work.OnLookup = b.lookedUp
	send := g.send
	g.send = func(ctx context.Context, event Event) bool {
		b.follow(event.Usage)
		return send(ctx, event)
	}
	return b
}

func (b *bill) lookedUp(missed int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.missed = missed
}

func (b *bill) follow(u Usage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.answered = true
	b.chargeUpTo(max(u.Prompt-u.Cached, 0) + u.Completion)
}

// close charges for a prompt whose client left before the first token, since the pages
// that were computed for it stay cached. A prompt that the pool failed or refused costs nothing.
func (b *bill) close(clientLeft bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if clientLeft && !b.answered {
		b.chargeUpTo(b.missed)
	} else {
		b.chargeUpTo(b.charged)
	}
}

// chargeUpTo refunds if an external engine has corrected its count of cached tokens upwards.
func (b *bill) chargeUpTo(total int) {
	b.meter.Settle(total-b.charged, b.expected)
	b.charged = total
	b.expected = 0
}
