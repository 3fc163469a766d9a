package nodepool

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Errors that Generate wraps, for callers to tell apart.
var (
	ErrUnavailable = redact.Errorf("no decode node is available")
	ErrOverloaded  = redact.Errorf("every decode node is full")
	ErrRejected    = redact.Errorf("the decode node refused the request")
)

// maxFailures bounds the nodes that a request may lose without gaining a token,
// since it may be what kills them. maxTries also counts those that never had it.
const maxFailures, maxTries = 4, 64

// errOverruled ends an attempt whose stop token was replaced, so that the reply is resumed.
var errOverruled = redact.Errorf("the stop token was overruled")

// Request is a prompt to continue. Most fields are those of pb.Start.
type Request struct {
	Prompt *pb.Prompt
	// Route is what the router hashes: the prompt's tokens, or numbers that stand in for them.
	Route          []int32
	Sampling       *pb.Sampling
	MaxTokens      int
	StopTokens     []int32
	ToolCallTokens []int32
	Grammar        *pb.Grammar
	AllowedTokens  []int32
	// MinLength is how many tokens, with those of Route, come before a stop token.
	MinLength int
	// Scores, if not nil, asks for the prompt's logprobs.
	Scores *Scores
	// Overrule, if not nil, is asked about the token that stops the reply. If it returns
	// tokens and MaxTokens leaves room, they take that one's place and the reply goes on.
	Overrule func(stop int32) []int32
	// OnLookup, if not nil, is told how much of the prompt missed the cache, before that is computed.
	// It may be called again with a better count. For an external engine, the first is an estimate.
	OnLookup func(missed int)
}

// Origin says who served a prompt, and from which tiers.
type Origin struct {
	*pb.Started
	DecodeNode string
	// PrefillNode is empty unless pages were handed off.
	PrefillNode string
	Fingerprint string
	// Queued is how long the request waited before its first token, for a node or in one's queue.
	Queued time.Duration
	// Preemptions counts the times so far that the request lost its pages, on any node.
	Preemptions int
}

// Generate runs a request and calls yield with each token, once and in order,
// whichever nodes it takes. The origin is the same in every call: that of the
// node that sent the first. The result is nil only if the last token had a finish
// reason or yield returned false. On return, the work is cancelled everywhere.
func (p *Pool) Generate(ctx context.Context, req Request, yield func(*Origin, *pb.Token) bool) error {
	tenant := share.Tenant{Name: req.Prompt.GetTenant(), Weight: req.Prompt.GetWeight()}
	g := &generation{
		pool:   p,
		req:    req,
		yield:  yield,
		claim:  admission.From(ctx),
		prompt: route.NewPrompt(tenant.Name, req.Prompt.GetCacheSalt(), req.Route).WithWeight(tenant.Weight),
		full:   map[*member]bool{},
		failed: map[*member]failure{},
	}
	ctx, cancel := g.claim.WhileQueued(share.NewContext(ctx, tenant))
	defer cancel()
	err := g.run(ctx)
	return cmp.Or(g.claim.GaveWay(), err)
}

// run tries one node after another.
func (g *generation) run(ctx context.Context) error {
	p := g.pool
	for failures, tries := 0, 0; ; {
		begun := time.Now()
		at, err := g.place(ctx)
		g.queued.Add(int64(time.Since(begun)))
		if err != nil {
			return err
		}
		before := len(g.emitted)
		err = g.tracedAttempt(ctx, at)
		p.release(at)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if errors.Is(err, errOverruled) {
			continue
		}
		if len(g.emitted) == 0 { // nothing has been sent, so a node of any fingerprint can take over
			g.origin = nil
			g.lookedUp(len(g.req.Route)) // a client that leaves now owes nothing for this node
		}
		switch code := status.Code(err); {
		case code == codes.InvalidArgument:
			return rejection(err)
		case len(g.emitted) > 0 && !p.engine.canResume():
			p.metrics.failovers.Inc()
			return redact.Errorf("%w: %s failed, and an external engine's reply cannot go on from another: %w", ErrUnavailable, redact.Safe(at.name), at.cause(err))
		case code == codes.ResourceExhausted && g.origin == nil:
			g.full[at.node] = true
			g.refusal = redact.As(statusMessage(err), "%s: %v", redact.Safe(at.name), statusMessage(err))
			continue
		case code == codes.Unavailable, code == codes.Canceled, isRefusal(code), at.work.Err() != nil:
			// The node is gone or going, or has no room yet for a reply that is under way.
		default:
			return redact.Errorf("%s failed: %w", redact.Safe(at.name), statusMessage(err))
		}
		if len(g.emitted) > before {
			failures, tries = 0, 0
		}
		tries++
		if at.lost(err) {
			failures++
			p.metrics.failovers.Inc()
			slog.Warn("lost a decode node, resuming the request", "node", at.name, "emitted", len(g.emitted), "cause", redact.Of(at.cause(err)))
		}
		if failures == maxFailures || tries == maxTries {
			return redact.Errorf("%w: %d attempts failed, the last on %s: %w", ErrUnavailable, tries, redact.Safe(at.name), at.cause(err))
		}
		// More patience for a restart must not slow the retry on a node that is up.
		pause := min(p.config.RestartWait, defaultRestartWait) / (maxFailures - 1)
		g.failed[at.node] = failure{epoch: at.epoch, retryAt: time.Now().Add(pause)}
	}
}

// generation is the state that a request carries from node to node.
type generation struct {
	pool   *Pool
	req    Request
	yield  func(*Origin, *pb.Token) bool
	claim  *admission.Claim
	prompt route.Prompt

	origin  *Origin // nil until a node has started
	emitted []int32
	// full has the nodes that had no room for the request, and refusal is what the last of them said.
	full    map[*member]bool
	refusal error
	failed  map[*member]failure
	// queued (in nanoseconds) and preemptions are atomic, since a handoff's relay adds to them too.
	queued, preemptions atomic.Int64
}

// failure keeps a request off a node until it restarts or a pause has passed.
// A call can fail before a heartbeat does, and retrying at once would
// spend every attempt on the same dead process.
type failure struct {
	epoch   int
	retryAt time.Time
}

// place finds a decode node. It waits for RestartWait, and beyond that while one is on its way.
func (g *generation) place(ctx context.Context) (placement, error) {
	p := g.pool
	wait := p.config.RestartWait
	if p.config.Supervised != nil {
		wait = p.patience() // only the next heartbeat finds that a successor is being started
	}
	earliest := time.Now().Add(wait)
	for {
		p.mu.Lock()
		changed := p.changed
		deadline := p.awaitedUntil(earliest)
		p.mu.Unlock()

		now, wake := time.Now(), deadline
		at, ok := p.placeDecode(g.prompt, p.engine.contextNeeded(g.req), func(m *member) bool {
			if f := g.failed[m]; f.epoch == m.epoch && now.Before(f.retryAt) {
				if f.retryAt.Before(wake) {
					wake = f.retryAt
				}
				return false
			}
			if g.origin == nil {
				return !g.full[m]
			}
			return m.route.Fingerprint == g.origin.Fingerprint
		})
		switch {
		case ok:
			return at, nil
		case g.origin == nil && len(g.full) > 0:
			return at, redact.Errorf("%w: %w", ErrOverloaded, g.refusal)
		case !now.Before(deadline):
			return at, p.unavailable(redact.Safe("none became ready within " + wait.String()))
		}
		if err := p.await(ctx, changed, wake, g.origin == nil); err != nil {
			return at, err
		}
	}
}
