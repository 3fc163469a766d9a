package nodepool

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// handoff runs the remote prefills that one decode node asks for. They are
// relayed in the background, so that the decode node's death is noticed during
// a long one.
type handoff struct {
	gen    *generation
	decode placement

	// Every Prefill call lives as long as leases, and so do the pages it made.
	leases    context.Context
	endLeases context.CancelFunc

	relaying sync.WaitGroup
	// source is the name of the last prefill node that took part.
	source atomic.Value

	// Only the running relay uses the fields below.

	// failed has the prefill nodes that have failed, each with its epoch at the time.
	failed map[*member]int
	// local says that the decode node computes the rest itself.
	local bool
}

func newHandoff(ctx context.Context, gen *generation, decode placement) *handoff {
	h := &handoff{gen: gen, decode: decode, failed: map[*member]int{}}
	h.leases, h.endLeases = context.WithCancel(ctx)
	return h
}

// begin answers a need_prefill. Whatever goes wrong, the node gets its `done`
// and computes the rest itself.
func (h *handoff) begin(decode pb.DecodeService_GenerateClient, need *pb.NeedPrefill) {
	h.wait() // a stream takes one sender at a time
	send := func(resp *pb.PrefillResponse) {
		// A broken stream is reported to its reader.
		_ = decode.Send(&pb.GenerateRequest{Event: &pb.GenerateRequest_Prefill{Prefill: resp}})
	}
	h.relaying.Go(func() {
		if !h.prefill(need, send) {
			send(&pb.PrefillResponse{Done: true})
		}
	})
}

// prefill reports whether it has relayed a `done`. It passes over nodes that refuse the work.
func (h *handoff) prefill(need *pb.NeedPrefill, send func(*pb.PrefillResponse)) bool {
	pool := h.gen.pool
	for !h.local {
		at, ok := pool.placePrefill(h.gen.prompt, need, h.decode, func(m *member) bool {
			return h.failed[m] != m.epoch && m.hasContextFor(len(h.gen.req.Prompt.GetTokens().GetIds())+1)
		})
		h.local = !ok
		if h.local {
			pool.metrics.local.Inc()
			break
		}
		ctx, span := at.startSpan(h.leases, "handoff")
		err := h.relay(ctx, at, need, send)
		if err != nil && ctx.Err() == nil {
			tracing.Fail(span, redact.Of(at.cause(err)))
		}
		span.End()
		pool.release(at)
		if err == nil {
			pool.metrics.remote.Inc()
		}
		if err == nil || h.leases.Err() != nil {
			return err == nil
		}
		h.failed[at.node] = at.epoch
		if at.lost(err) {
			pool.metrics.failovers.Inc()
			slog.Warn("remote prefill failed", "node", at.name, "cause", redact.Of(at.cause(err)))
			break
		}
	}
	return false
}

// relay passes on a prefill node's responses up to `done`, and leaves its stream open.
func (h *handoff) relay(ctx context.Context, at placement, need *pb.NeedPrefill, send func(*pb.PrefillResponse)) error {
	ctx, cancel := at.call(ctx)
	context.AfterFunc(ctx, cancel)
	request := &pb.PrefillRequest{Prompt: h.gen.promptFor(at), HeldTokens: need.GetHeldTokens(), LentTokens: need.GetLentTokens()}
	stream, err := pb.NewPrefillServiceClient(at.conn).Prefill(ctx, request)
	if err != nil {
		return unsent{err}
	}
	h.source.CompareAndSwap(nil, at.name)
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		h.source.Store(at.name)
		h.gen.queued.Add(int64(resp.GetDelays().GetQueueMicros()) * int64(time.Microsecond))
		h.gen.preemptions.Add(int64(resp.GetDelays().GetParked()))
		resp.Store = at.store
		send(resp)
		if resp.GetDone() {
			return nil
		}
	}
}

// end releases the leases and names the last prefill node that took part.
func (h *handoff) end() string {
	h.endLeases()
	name, _ := h.source.Load().(string)
	return name
}

// wait blocks until no relay is running.
func (h *handoff) wait() { h.relaying.Wait() }
