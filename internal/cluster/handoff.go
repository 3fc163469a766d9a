package cluster

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// handoff runs the remote prefills that one decode node asks for. They are
// relayed in the background, so that the decode node's death is noticed during
// a long one.
type handoff struct {
	gen         *generation
	fingerprint string

	// Every Prefill call lives as long as leases, and so do the pages it made.
	leases    context.Context
	endLeases context.CancelFunc

	relaying sync.WaitGroup
	failed   placement // belongs to the running relay
	source   atomic.Value
}

func newHandoff(ctx context.Context, gen *generation, fingerprint string) *handoff {
	h := &handoff{gen: gen, fingerprint: fingerprint}
	h.leases, h.endLeases = context.WithCancel(ctx)
	return h
}

// begin answers a need_prefill. Whatever goes wrong, the node gets its `done`
// and computes the rest itself.
func (h *handoff) begin(decode pb.DecodeService_GenerateClient, held uint32) {
	h.wait() // a stream takes one sender at a time
	send := func(resp *pb.PrefillResponse) {
		// A broken stream is reported to its reader.
		_ = decode.Send(&pb.GenerateRequest{Event: &pb.GenerateRequest_Prefill{Prefill: resp}})
	}
	h.relaying.Go(func() {
		pool := h.gen.pool
		at, ok := pool.place(Prefill, h.gen.hashes, func(m *member) bool {
			return m.fingerprint == h.fingerprint && (m != h.failed.node || m.epoch != h.failed.epoch)
		})
		if ok {
			defer pool.release(at)
			err := h.relay(at, held, send)
			if err == nil || h.leases.Err() != nil {
				return
			}
			slog.Warn("remote prefill failed", "node", at.name, "cause", plain(err))
			h.failed = at
		}
		send(&pb.PrefillResponse{Done: true})
	})
}

// relay passes on a prefill node's responses up to `done`, and leaves its stream open.
func (h *handoff) relay(at placement, held uint32, send func(*pb.PrefillResponse)) error {
	h.source.CompareAndSwap(nil, at.name)
	stream, err := pb.NewPrefillServiceClient(at.node.conn).Prefill(h.leases, &pb.PrefillRequest{Prompt: h.gen.req.Prompt, HeldTokens: held})
	if err != nil {
		return err
	}
	for {
		resp, err := stream.Recv()
		if err != nil {
			return err
		}
		h.source.Store(at.name)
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
