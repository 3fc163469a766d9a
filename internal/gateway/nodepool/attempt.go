package nodepool

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// promptFor adds what the pool knows to the request's prompt.
func (g *generation) promptFor(at placement) *pb.Prompt {
	p := g.req.Prompt
	return &pb.Prompt{
		Input:      p.GetInput(),
		Tenant:     p.GetTenant(),
		CacheSalt:  p.GetCacheSalt(),
		Keep:       p.GetKeep(),
		Weight:     p.GetWeight(),
		Priority:   p.GetPriority(),
		PeerStores: at.peers,
		Marks:      g.prompt.Marks(),
	}
}

// tracedAttempt is attempt with a span, which is all that a trace has of a node that died.
func (g *generation) tracedAttempt(ctx context.Context, at placement) error {
	ctx, span := at.startSpan(ctx, "attempt")
	defer span.End()
	err := g.attempt(ctx, at)
	if err != nil && ctx.Err() == nil && !errors.Is(err, errOverruled) {
		tracing.Fail(span, redact.Of(at.cause(err)))
	}
	return err
}

// attempt runs the Generate exchange with one node.
func (g *generation) attempt(ctx context.Context, at placement) error {
	ctx, cancel := at.call(ctx)
	handoff := newHandoff(ctx, g, at)
	defer func() {
		cancel()
		handoff.wait()
	}()

	stream, err := pb.NewDecodeServiceClient(at.conn).Generate(ctx)
	if err != nil {
		return unsent{err}
	}
	start := &pb.Start{
		Prompt:           g.promptFor(at),
		Emitted:          g.emitted,
		Sampling:         g.req.Sampling,
		RemotePrefillMin: at.remoteMin,
		MaxTokens:        uint32(g.req.MaxTokens),
		StopTokens:       g.req.StopTokens,
		ToolCallTokens:   g.req.ToolCallTokens,
		Grammar:          g.req.Grammar,
		AllowedTokens:    g.req.AllowedTokens,
		MinTokens:        uint32(max(g.req.MinLength-len(g.req.Route), 0)),
		PromptLogprobs:   g.req.Scores.ask(),
	}
	// After io.EOF from Send, it is Recv that has the cause.
	if err := stream.Send(&pb.GenerateRequest{Event: &pb.GenerateRequest_Start{Start: start}}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !g.pool.engine.reportsLookup() {
		g.lookedUp(at.ticket.Cached)
	}
	var prefillNode string
	var preemptions uint32 // as last reported by this node
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return redact.Errorf("the reply ended without a finish reason")
		}
		if err != nil {
			return err
		}
		switch event := resp.GetEvent().(type) {
		case *pb.GenerateResponse_NeedPrefill:
			g.lookedUp(g.pool.engine.cachedTokens(event.NeedPrefill, at.ticket))
			handoff.begin(stream, event.NeedPrefill)
		case *pb.GenerateResponse_Started:
			g.lookedUp(cachedTokens(event.Started))
			prefillNode = handoff.end()
			if g.origin == nil {
				g.origin = &Origin{Started: event.Started, DecodeNode: at.name, Fingerprint: at.ticket.Node.Fingerprint}
				if event.Started.GetHandedOff() {
					g.origin.PrefillNode = prefillNode
				}
			}
		case *pb.GenerateResponse_PromptLogprobs:
			g.req.Scores.add(event.PromptLogprobs)
		case *pb.GenerateResponse_Token:
			if g.origin == nil {
				return redact.Errorf("it sent a token before starting")
			}
			if len(g.emitted) == 0 {
				if err := g.claim.BeginReply(); err != nil {
					return err
				}
			}
			if err := g.req.Scores.end(len(g.req.Route)); err != nil {
				return err
			}
			if err := g.checkLimits(event.Token); err != nil {
				return err
			}
			if delays := event.Token.GetDelays(); delays != nil || len(g.emitted) == 0 {
				if len(g.emitted) == 0 {
					g.origin.Queued = time.Duration(g.queued.Load()) + time.Duration(delays.GetQueueMicros())*time.Microsecond
				}
				added := delays.GetParked() - preemptions
				preemptions = delays.GetParked()
				g.origin.Preemptions = int(g.preemptions.Add(int64(added)))
			}
			g.origin.Queued += time.Duration(event.Token.GetPiece().GetQueueMicros()) * time.Microsecond
			if found := event.Token.GetPiece().GetFound(); found != nil {
				g.origin.Started = found
				g.origin.PrefillNode = ""
				if found.GetHandedOff() {
					g.origin.PrefillNode = prefillNode
				}
			}
			replacement := g.replacement(event.Token)
			if len(replacement) > 0 {
				return g.overrule(replacement)
			}
			if !g.emit(event.Token) || event.Token.GetFinish() != pb.FinishReason_FINISH_REASON_UNSPECIFIED {
				return nil
			}
		}
	}
}

// emit adds a token to the reply, and reports whether the caller wants more.
func (g *generation) emit(token *pb.Token) bool {
	g.emitted = append(g.emitted, token.GetId())
	return g.yield(g.origin, token)
}

// replacement returns the tokens that are to stand in for one, if any are.
func (g *generation) replacement(token *pb.Token) []int32 {
	if g.req.Overrule == nil || token.GetFinish() != pb.FinishReason_FINISH_REASON_STOP {
		return nil
	}
	ids := g.req.Overrule(token.GetId())
	if len(g.emitted)+len(ids) >= g.req.MaxTokens {
		return nil
	}
	return ids
}

func (g *generation) overrule(replacement []int32) error {
	for _, id := range replacement {
		if !g.emit(&pb.Token{Id: id}) {
			return nil
		}
	}
	return errOverruled
}
