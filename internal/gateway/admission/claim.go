package admission

import (
	"container/list"
	"context"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
)

// Claim is one request's part of a budget, for that request's goroutine to use. A nil Claim grants everything.
type Claim struct {
	budget  *Budget
	element *list.Element
	serial  uint64 // larger is younger
	waited  time.Duration
	answer  chan error // gets one value for each wait
	holder  *holder
	// queued ends, through giveWay, if the request loses its memory while it waits for a node.
	queued  context.Context
	giveWay context.CancelCauseFunc

	// The fields below are guarded by the budget's mutex.

	// held is the bytes that the claim has now.
	held int64
	// want is the bytes that the claim waits for. It is zero unless the claim is in the budget's queue.
	want int64
	// expected is a size that the claim is likely to reach.
	expected int64
	// eager lets the claim grow even though there is no room for its expected size.
	eager bool
	// longLived says that the claim will not give memory back soon.
	longLived bool
	// model is that of a long-lived claim, if the gateway has several.
	model string
	// replying says that a reply to the request has begun.
	replying bool
	// interrupt is set while the request waits for its client, which it has done since clientWaitBegan.
	interrupt       func()
	clientWaitBegan time.Time
	// err is set once the claim has been refused.
	err error
}

type claimKey struct{}

// Open returns an empty claim, which the caller must close, and a context that carries it.
// The claim is of the tenant that share.FromContext finds.
func (b *Budget) Open(ctx context.Context) (context.Context, *Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.opened++
	c := &Claim{budget: b, serial: b.opened, answer: make(chan error, 1), holder: b.join(share.FromContext(ctx))}
	c.queued, c.giveWay = context.WithCancelCause(context.Background())
	c.element = b.claims.PushBack(c)
	return context.WithValue(ctx, claimKey{}, c), c
}

// From returns the claim of a request's context, or nil.
func From(ctx context.Context) *Claim {
	c, _ := ctx.Value(claimKey{}).(*Claim)
	return c
}

// change runs f under the budget's lock.
func (c *Claim) change(f func(b *Budget)) {
	if c == nil {
		return
	}
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	f(c.budget)
}

// Expect says that the claim may well grow to n bytes. Claims that all grew at once could not finish.
func (c *Claim) Expect(n int64) {
	c.change(func(b *Budget) { c.expected = min(n, b.largest()) })
}

// Check returns ErrTooLarge if n more bytes would not fit even in an idle gateway.
func (c *Claim) Check(n int64) (err error) {
	c.change(func(b *Budget) {
		if limit := b.largest(); c.held+n > limit {
			err = redact.Errorf("%w: it may need %s of the gateway's memory, and one request may now have %s of --request-memory",
				ErrTooLarge, redact.Safe(humanize.IBytes(uint64(c.held+n))), redact.Safe(humanize.IBytes(uint64(limit))))
		}
	})
	return err
}

// Grow takes n more bytes, and waits for them if it must. After any error but ErrTooLarge, the request must end.
func (c *Claim) Grow(ctx context.Context, n int64) error {
	if err := c.Check(n); err != nil || n == 0 {
		return err
	}
	var err error
	queued := false
	c.change(func(b *Budget) {
		err = c.err
		if err != nil {
			return
		}
		c.want = n
		queued = !b.fits(c, b.precedence())
		if queued {
			b.enqueue(c)
			return
		}
		b.add(c, n)
		c.want = 0
	})
	if !queued {
		return err
	}
	return c.await(ctx)
}

func (c *Claim) await(ctx context.Context) error {
	began := time.Now()
	defer func() { c.waited += time.Since(began) }()
	ticker := time.NewTicker(c.budget.wait / 50)
	defer ticker.Stop()
	for {
		select {
		case err := <-c.answer:
			return err
		case <-ctx.Done():
		case <-ticker.C:
		}
		c.change(func(b *Budget) {
			switch {
			case c.want == 0: // it has its answer
			case ctx.Err() != nil:
				b.refuse(c, ctx.Err())
			case c.waited+time.Since(began) >= b.wait:
				b.refuse(c, ErrBusy)
			default:
				b.makeRoom(c)
			}
		})
	}
}

// Add counts n bytes that are in use already, whether or not they fit.
func (c *Claim) Add(n int64) {
	c.change(func(b *Budget) { b.add(c, n) })
}

// Shrink gives n bytes back.
func (c *Claim) Shrink(n int64) {
	c.change(func(b *Budget) {
		b.add(c, -min(n, c.held))
		b.grant()
	})
}

// MarkLongLived says that the request will keep what it holds until its reply ends.
func (c *Claim) MarkLongLived() {
	c.change(func(*Budget) { c.longLived = true })
}

// Held returns the bytes that the claim has now. Any goroutine may call it.
func (c *Claim) Held() (n int64) {
	c.change(func(*Budget) { n = c.held })
	return n
}

// Err is not nil once the claim has been refused.
func (c *Claim) Err() (err error) {
	c.change(func(*Budget) { err = c.err })
	return err
}

// AtClientsPace runs f, which waits for the client. If that takes long and another request needs
// the memory, the claim is refused and interrupt is called. That must make f return, and must not use the claim.
func (c *Claim) AtClientsPace(interrupt, f func()) {
	c.change(func(*Budget) {
		c.interrupt = interrupt
		c.clientWaitBegan = time.Now()
	})
	defer c.change(func(*Budget) { c.interrupt = nil })
	f()
}

// Close gives everything back.
func (c *Claim) Close() {
	c.change(func(b *Budget) {
		b.claims.Remove(c.element)
		b.add(c, -c.held)
		b.part(c.holder)
		b.grant()
	})
}
