package external

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// visit is a request's time on the node.
type visit struct {
	node  *Node
	model model
	meter *queueMeter
	// ctx ends with the call, when the visit loses its place, and when the engine stops
	// answering, as a frozen one closes nothing.
	ctx       context.Context
	refuse    context.CancelCauseFunc
	stopWatch func() bool
	priority  int64
	// turn is closed when the visit may go to the engine.
	turn chan struct{}
	// tenantTokens counts its tenant's computed tokens.
	tenantTokens prometheus.Counter
	// waited is how long it was held, and sent when that ended.
	waited time.Duration
	sent   time.Time

	// Node.mu guards the fields below.

	account *share.Account
	stage   stage
	tokens  int  // that it has yet to have computed, by the gateway's estimate
	alone   bool // no other prompt was ahead of it
}

const (
	// A compute rate is taken from a prompt of this many new tokens that waited for no other.
	measurableTokens = 512
	recentPrompts    = 256
)

// enter counts a request in, unless the engine is down or has too many. The visit must be ended.
func (n *Node) enter(ctx context.Context, p *pb.Prompt) (*visit, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.down != nil {
		return nil, n.down
	}
	v := &visit{
		node:         n,
		model:        n.model,
		meter:        n.meter,
		priority:     p.GetPriority(),
		turn:         make(chan struct{}),
		stage:        arriving,
		tenantTokens: n.tenants.Computed(p.GetTenant()),
		tokens:       int(p.GetEngine().GetEstimatedTokens()),
		alone:        !slices.ContainsFunc(n.queue.visits, func(other *visit) bool { return other.tokens > 0 }),
	}
	if err := n.queue.add(v, share.Tenant{Name: p.GetTenant(), Weight: p.GetWeight()}); err != nil {
		n.tenants.Refused(p.GetTenant())
		return nil, redact.Status(codes.ResourceExhausted, err)
	}
	v.ctx, v.refuse = context.WithCancelCause(ctx)
	v.stopWatch = context.AfterFunc(n.lost, func() { v.refuse(nil) })
	n.servedCount++
	n.served = append(n.served[max(len(n.served)-recentPrompts+1, 0):], &pb.Served{Marks: p.GetMarks()})
	return v, nil
}

// awaitTurn waits until the request may go to the engine, and reports whether tenants share that.
func (v *visit) awaitTurn() (shared bool, err error) {
	q := &v.node.queue
	since := time.Now()
	_, span := tracing.Start(v.ctx, "queue", tracing.WaitsFor.String("engine"))
	defer span.End()
	v.change(func() {
		v.stage = held
		q.giveTurns(since)
	})
	select {
	case <-v.turn:
	case <-v.ctx.Done():
		return false, status.FromContextError(v.ctx.Err()).Err()
	}
	v.sent = time.Now()
	v.change(func() {
		shared = q.hidesPriority()
		if q.shared {
			v.waited = v.sent.Sub(since)
		}
	})
	return shared, nil
}

// begin says that the request no longer counts in the engine's queue, and whether the engine has
// answered it. It fails if the request has lost its place.
func (v *visit) begin(answered bool) (err error) {
	v.change(func() {
		err = v.refusal()
		if err != nil || v.stage == begun {
			return
		}
		now := time.Now()
		v.stage = begun
		if answered {
			v.node.queue.pace.add(now, v.tokens)
		}
		v.node.queue.giveTurns(now)
	})
	return err
}

// refusal is not nil once the visit has lost its place.
func (v *visit) refusal() error {
	if cause := context.Cause(v.ctx); errors.Is(cause, share.ErrFull) {
		return redact.Status(codes.ResourceExhausted, cause)
	}
	return nil
}

// computed says that the prompt is no longer ahead of others, and how many of its tokens the engine has just computed.
func (v *visit) computed(tokens uint32) {
	v.change(func() {
		if v.alone && tokens >= measurableTokens {
			v.node.compute.add(time.Now(), time.Since(v.sent), tokens)
		}
		v.tokens = 0
		v.alone = false
	})
	v.charge(tokens)
}

// charge counts tokens that the engine has computed against the tenant's share.
func (v *visit) charge(tokens uint32) {
	v.tenantTokens.Add(float64(tokens))
	v.change(func() {
		v.node.queue.ledger.Charge(v.account, int(tokens))
		v.node.queue.ledger.Settle()
	})
}

// traceRun adds the spans of the engine's work, which a node sees only from outside.
// firstChunk is zero if the engine has sent none.
func (v *visit) traceRun(firstChunk time.Time, r *reply) {
	now := time.Now()
	tracing.Record(v.ctx, "prefill", v.sent, cmp.Or(firstChunk, now), tracing.InputTokens.Int(int(r.prompt)))
	if !firstChunk.IsZero() {
		tracing.Record(v.ctx, "decode", firstChunk, now, tracing.OutputTokens.Int(int(r.completion)))
	}
}

// end takes the error that the call ended with, and returns the one for its caller.
func (v *visit) end(err error) error {
	v.change(func() {
		v.node.queue.remove(v)
		v.node.queue.giveTurns(time.Now())
		if refusal := v.refusal(); refusal != nil {
			v.node.tenants.Refused(v.account.Name)
			err = refusal
		}
	})
	v.stopWatch()
	v.refuse(nil)
	return err
}

func (v *visit) change(f func()) {
	v.node.mu.Lock()
	defer v.node.mu.Unlock()
	f()
}
