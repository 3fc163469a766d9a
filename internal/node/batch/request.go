package batch

import (
	"context"
	"errors"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/node/speculate"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/peers"
)

// request is a job as its own goroutine sees it. No other goroutine touches it.
type request struct {
	loop *Loop
	seq  *seq
	// promptTokens leaves out what another node emitted.
	promptTokens int
	// hasPeers is set if the job names other hosts' stores.
	hasPeers bool
	// lentTokens is Job.LentTokens.
	lentTokens int
	// matcher is nil without a grammar.
	matcher *grammar.Matcher
	// allowed is the mask of Job.AllowedTokens, or nil.
	allowed []uint32

	// tiers has, for each group, where each reusable page was last seen.
	tiers [][]kvstore.Tier
	// inStore has, for each group, what the stores last knew of each reusable page.
	// It is nil if this host's store did not answer.
	inStore [][]kvstore.Presence
	origin  origin
	// dropCopies ends the lease on what was fetched ahead.
	dropCopies context.CancelFunc

	queued                time.Duration
	admittedAt, startedAt time.Time
	// uncached counts the tokens that were left to compute at the first start.
	uncached int
}

// Delays is what has held a request up.
type Delays struct {
	// Queued is how long it only waited, before its first step.
	Queued      time.Duration
	Preemptions int
}

// submit queues a job. The request must be closed.
func (l *Loop) submit(job Job) (*request, error) {
	if err := l.check(job); err != nil {
		return nil, redact.Errorf("%w: %w", ErrInvalid, err)
	}
	job.MaxTokens = min(job.MaxTokens, l.config.Context-len(job.Prompt))
	r := &request{
		loop:         l,
		seq:          newSeq(&l.config.Layout, l.config.Namespace, job),
		promptTokens: len(job.Prompt),
		hasPeers:     len(job.PeerStores) > 0,
		lentTokens:   job.LentTokens,
		dropCopies:   func() {},
	}
	if l.config.Peer == nil {
		job.PeerStores = nil
	}
	r.seq.stores = peers.NewView(l.config.Store, l.config.Peer, job.PeerStores)
	r.seq.tenantTokens = l.metrics.tenants.Computed(job.Tenant)
	if job.Sampling != nil {
		r.restrict(job)
	}
	if job.Grammar != nil && job.Sampling != nil {
		if err := r.constrain(job); err != nil {
			return nil, err
		}
	}
	err := ErrClosed
	l.update(func() {
		if l.mu.closed {
			return
		}
		err = l.mu.sched.submit(r.seq)
		if err == nil {
			l.requests.Add(1)
		}
	})
	if errors.Is(err, ErrBusy) {
		l.metrics.tenants.Refused(job.Tenant)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// close stops the work within a step. Pages already computed stay cached.
func (r *request) close() {
	l := r.loop
	r.dropCopies()
	l.update(func() {
		if r.seq.state == refused {
			l.metrics.tenants.Refused(r.seq.tenant)
		}
		l.mu.sched.leave(r.seq)
		if !r.admittedAt.IsZero() {
			l.mu.costs.request.add(time.Since(r.admittedAt), 1)
		}
	})
	l.requests.Done()
}

// start has the engine compute whatever load did not supply. At the first
// start, it returns the hint for the stores.
func (r *request) start() (hint kvstore.Hint) {
	l, s := r.loop, r.seq
	r.origin.freeze()
	r.dropCopies()
	var ngram *speculate.Ngram
	first := r.startedAt.IsZero()
	if first {
		r.startedAt = time.Now()
		if l.config.Speculation.Ngram && !s.isPrefill() && r.matcher == nil && r.allowed == nil {
			ngram = speculate.NewNgram(s.tokens)
		}
	}
	l.update(func() {
		if ngram != nil {
			s.reply.ngram = ngram
		}
		l.mu.sched.storeAgain(s, r.inStore)
		if first {
			hint = l.mu.sched.planHint(s, r.inStore)
			r.uncached = s.pending()
		}
		l.mu.sched.start(s)
	})
	return hint
}

// awaitNews waits until news, which runs under the lock, is true. It loads and
// starts the request again after each preemption.
func (r *request) awaitNews(ctx context.Context, news func() bool) error {
	for {
		var got bool
		var failure error
		err := r.wait(ctx, func() bool {
			got = news()
			failure = r.seq.err
			readmitted := r.seq.state == loading
			return got || failure != nil || readmitted
		})
		if err != nil || got {
			return err
		}
		if failure != nil {
			return failure
		}
		r.lookUp(ctx)
		r.load(ctx)
		r.copyTail()
		r.start()
	}
}

// wait returns once ready, which runs under the lock, is true. It fails if the request has lost its place in the queue.
func (r *request) wait(ctx context.Context, ready func() bool) error {
	for ctx.Err() == nil {
		var ok bool
		var refusal error
		r.loop.read(func() {
			if r.seq.state == refused {
				refusal = r.seq.err
			} else {
				ok = ready()
			}
		})
		if ok || refusal != nil {
			return refusal
		}
		select {
		case <-r.seq.wake:
		case <-ctx.Done():
		case <-r.loop.closing:
			return ErrClosed
		}
	}
	return ctx.Err()
}

func (r *request) delays() Delays {
	r.loop.mu.Lock()
	defer r.loop.mu.Unlock()
	return Delays{Queued: r.queued + max(r.seq.firstStep.Sub(r.startedAt), 0), Preemptions: r.seq.preemptions}
}
