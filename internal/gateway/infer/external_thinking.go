package infer

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// SGLang ignores a thinking budget unless it has --enable-strict-thinking. So when reasoning
// runs past its budget, the gateway stops it, and asks for the answer with thinking off. It cannot
// make the model go on from that reasoning, since only the engine knows the tags around it.

// generateInBudget generates one try. send gets the pieces of a single reply, even if that took two requests.
func (g *externalRequest) generateInBudget(ctx context.Context, choice int, try attempt, send sender) error {
	if g.req.Params.ThinkingBudget == nil {
		return g.generate(ctx, choice, try, send)
	}
	// stopped is the last piece of reasoning that was stopped.
	var stopped *pb.Piece
	var firstOrigin *nodepool.Origin
	answering := false
	err := g.generate(ctx, choice, try, func(origin *nodepool.Origin, token *pb.Token) bool {
		answering = answering || slices.ContainsFunc(token.GetPiece().GetParts(), isAnswer)
		if !send(origin, token) {
			return false
		}
		if !answering && g.overBudget(token) {
			stopped = token.GetPiece()
			firstOrigin = origin
		}
		return stopped == nil
	})
	if err != nil || stopped == nil {
		return err
	}

	try.spent = int(stopped.GetCompletionTokens())
	return g.generate(ctx, choice, try, func(_ *nodepool.Origin, token *pb.Token) bool {
		if piece := token.GetPiece(); piece != nil {
			piece.Parts = slices.DeleteFunc(piece.Parts, ofKind(pb.PartKind_PART_KIND_REASONING)) // some models always think
			piece.PromptTokens = stopped.GetPromptTokens()
			piece.CompletionTokens += stopped.GetCompletionTokens()
			piece.ReasoningTokens += stopped.GetReasoningTokens()
		}
		return send(firstOrigin, token) // the second request finds the first one's pages, which are no hit
	})
}

func isAnswer(part *pb.Part) bool {
	return part.GetKind() != pb.PartKind_PART_KIND_REASONING && strings.TrimSpace(part.GetText()) != ""
}

// overBudget reports whether the engine has let reasoning pass its budget, in a reply that still has room for an answer.
func (g *externalRequest) overBudget(token *pb.Token) bool {
	piece := token.GetPiece()
	spent := int(piece.GetCompletionTokens())
	hasRoom := g.work.MaxTokens == 0 || spent < g.work.MaxTokens
	unfinished := token.GetFinish() == pb.FinishReason_FINISH_REASON_UNSPECIFIED
	return unfinished && hasRoom && int(piece.GetReasoningTokens()) > *g.req.Params.ThinkingBudget+engineSlack
}

// turnThinkingOff changes a copy of an engine's request.
func turnThinkingOff(fields map[string]any) {
	given, _ := fields["chat_template_kwargs"].(map[string]json.RawMessage)
	variables := map[string]json.RawMessage{}
	maps.Copy(variables, given)
	variables[chat.EnableThinking] = []byte("false")
	variables["thinking"] = []byte("false") // which is DeepSeek's name for it
	fields["chat_template_kwargs"] = variables
	delete(fields, "thinking")
}
