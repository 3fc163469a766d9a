package infer

import (
	"context"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// promptOnly is a generation with Params.NoReply, on the built-in engine.
//
// It asks a node for one token, and drops that. A reply's last token is never computed, so the
// node caches exactly the prompt, with its partial page and its window or state.
type promptOnly struct{ *generation }

func (g promptOnly) runChoice(ctx context.Context, choice int, onToken func()) error {
	// It has no stop token, at which the store might take the turn for finished and evict it sooner.
	work := nodepool.Request{Prompt: g.work.Prompt, Route: g.work.Route, MaxTokens: 1, Scores: g.work.Scores, OnLookup: g.work.OnLookup}
	return g.pool.Generate(ctx, work, func(origin *nodepool.Origin, _ *pb.Token) bool {
		g.emit(ctx, origin, Event{Choice: choice, Finish: Length}, Usage{Prompt: len(work.Route)})
		onToken()
		return false
	})
}
