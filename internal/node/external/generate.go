package external

import (
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

type prefillService struct {
	pb.UnimplementedPrefillServiceServer
	*Node
}

// Prefill asks the engine for one token, and waits until the prompt's pages have reached the store.
func (s prefillService) Prefill(req *pb.PrefillRequest, stream pb.PrefillService_PrefillServer) (err error) {
	visit, err := s.enter(stream.Context(), req.GetPrompt())
	if err != nil {
		return err
	}
	defer func() { err = visit.end(err) }()
	if s.storeEpoch.Load() == 0 {
		return errNoStore
	}
	shared, err := visit.awaitTurn()
	if err != nil {
		return err
	}
	ctx := visit.ctx
	j := job{id: rand.Text(), prompt: req.GetPrompt(), maxTokens: 1, prefill: true, shared: shared, begin: visit.begin}
	r := new(reply)
	defer visit.traceRun(time.Time{}, r)
	w := s.watch(ctx, j, true)
	err = s.engine.generate(ctx, visit.model, j, func(c *chunk) error {
		r.take(c)
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := r.last(); err != nil {
		return err
	}
	size := uint32(s.config.PageSize)
	needed := (max(r.prompt, 1) - 1) / size * size
	w.await(writeTimeout, func() bool {
		if w.stored {
			return true
		}
		// SGLang tells its connector nothing of requests, so a write that ends where the prompt does is taken for this one's.
		return w.found == nil && s.config.Kind == SGLang && (r.cached >= needed || w.written[needed] || w.written[r.prompt/size*size])
	})
	found := s.origin(w, r)
	visit.computed(r.prompt - min(total(found), r.prompt))
	delays := &pb.Delays{QueueMicros: uint64(visit.waited.Microseconds())}
	return stream.Send(&pb.PrefillResponse{StoredTokens: needed, Done: true, Found: found, Delays: delays})
}

type decodeService struct {
	pb.UnimplementedDecodeServiceServer
	*Node
}

// Generate passes the engine's reply on. Only the gateway can estimate what is cached, so
// any remote_prefill_min asks for a prefill.
func (s decodeService) Generate(stream pb.DecodeService_GenerateServer) (err error) {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if len(start.GetEmitted()) > 0 {
		return redact.Statusf(codes.InvalidArgument, "an external engine cannot go on with another's reply")
	}
	visit, err := s.enter(stream.Context(), start.GetPrompt())
	if err != nil {
		return err
	}
	defer func() { err = visit.end(err) }()
	ctx := visit.ctx
	var prefilled *pb.Started
	if start.GetRemotePrefillMin() > 0 {
		visit.computed(0)
		prefilled, err = awaitPrefill(ctx, stream)
		if err != nil {
			return err
		}
	}
	shared, err := visit.awaitTurn()
	if err != nil {
		return err
	}
	j := job{id: rand.Text(), prompt: start.GetPrompt(), maxTokens: int(start.GetMaxTokens()), shared: shared, begin: visit.begin}
	r := new(reply)
	w := s.watch(ctx, j, false)
	var told *pb.Started
	send := func(token *pb.Token) error {
		if told == nil && s.config.Kind == VLLM {
			w.await(noteTimeout, func() bool { return w.found != nil })
		}
		if told == nil || token.GetFinish() != pb.FinishReason_FINISH_REASON_UNSPECIFIED {
			found := afterHandOff(s.origin(w, r), prefilled)
			if told == nil {
				token.Delays = &pb.Delays{QueueMicros: uint64(visit.waited.Microseconds())}
				visit.computed(r.prompt - min(total(found), r.prompt))
				if err := stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: found}}); err != nil {
					return err
				}
			} else if !proto.Equal(found, told) {
				token.Piece.Found = found
			}
			told = found
		}
		return stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: token}})
	}
	var queued <-chan time.Duration
	var firstChunk time.Time
	defer func() { visit.traceRun(firstChunk, r) }()
	err = s.engine.generate(ctx, visit.model, j, func(c *chunk) error {
		if queued == nil {
			firstChunk = time.Now()
			queued = visit.meter.measure(ctx)
		}
		before := r.completion
		piece := r.take(c)
		visit.charge(max(r.completion, before) - before)
		if piece != nil {
			return send(&pb.Token{Piece: piece})
		}
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case wait := <-queued:
		r.queued += wait
	case <-time.After(noteTimeout): // a statistic must not hold up the reply
	}
	last, err := r.last()
	if err != nil {
		return err
	}
	return send(last)
}

// awaitPrefill returns what the prefill node found, or nil if none took part.
func awaitPrefill(ctx context.Context, stream pb.DecodeService_GenerateServer) (*pb.Started, error) {
	_, span := tracing.Start(ctx, "queue", tracing.WaitsFor.String("prefill_node"))
	defer span.End()
	if err := stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_NeedPrefill{NeedPrefill: &pb.NeedPrefill{}}}); err != nil {
		return nil, err
	}
	type answer struct {
		found *pb.Started
		err   error
	}
	// Only the call's end interrupts Recv, and the request may lose its place before that.
	answered := make(chan answer, 1)
	go func() {
		for {
			message, err := stream.Recv()
			if err != nil || message.GetPrefill().GetDone() {
				answered <- answer{message.GetPrefill().GetFound(), err}
				return
			}
		}
	}()
	select {
	case a := <-answered:
		return a.found, a.err
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}
