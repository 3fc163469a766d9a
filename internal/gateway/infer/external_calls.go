package infer

import (
	"context"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// An engine that is given a format constrains the whole reply to it, so the model can call
// no tool. A request that has both is therefore first tried without its format. If the
// model calls a tool, that is the reply. If not, it answers again, under the format.

// heldTokenBytes covers a piece that is held back, or one candidate of its logprobs.
const heldTokenBytes = 256

func (g *externalRequest) heldBytes(piece *pb.Piece) int64 {
	return heldTokenBytes * int64(1+len(piece.GetLogprobs())*(1+first(0, g.req.Params.TopLogprobs)))
}

// mayCallBesideFormat reports whether a reply may be either tool calls or text in a format.
func (r *Request) mayCallBesideFormat() bool {
	return r.Format != nil && len(r.Tools.All) > 0 && !r.Tools.Required && !r.Tools.Barred
}

// tryCalls generates a reply, and holds it back until it has a call. From then on send gets all
// but its text, which would not be in the format. If no call comes, it returns the reply's origin.
func (g *externalRequest) tryCalls(ctx context.Context, choice int, try attempt, send sender) (discarded *nodepool.Origin, err error) {
	var held []*pb.Token
	called := false
	err = g.generateInBudget(ctx, choice, try, func(origin *nodepool.Origin, token *pb.Token) bool {
		piece := token.GetPiece()
		if piece != nil {
			piece.Parts = slices.DeleteFunc(piece.Parts, ofKind(pb.PartKind_PART_KIND_TEXT))
		}
		held = append(held, token)
		called = called || slices.ContainsFunc(piece.GetParts(), ofKind(pb.PartKind_PART_KIND_CALL))
		if !called {
			admission.From(ctx).Add(g.heldBytes(piece))
			discarded = origin
			return true
		}
		discarded = nil
		for _, token := range held {
			if !send(origin, token) {
				return false
			}
		}
		held = nil
		return true
	})
	return discarded, err
}

// afterDiscarded returns the origin to report: that of the try which found less. The second try may find the
// first one's pages, which are no hit. Or it may find none, if the model's template writes the format into the prompt.
func afterDiscarded(origin, discarded *nodepool.Origin) *nodepool.Origin {
	if discarded != nil && discarded.GetMatchedTokens() <= origin.GetMatchedTokens() {
		return discarded
	}
	return origin
}

func ofKind(kind pb.PartKind) func(*pb.Part) bool {
	return func(part *pb.Part) bool { return part.GetKind() == kind }
}
