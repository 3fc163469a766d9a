package infer

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Neither engine can limit calls to some of the tools in its prompt, and SGLang takes all tools
// out of the prompt for tool_choice none. A shorter list would lose the cached conversation. So such
// a request is first tried with all its tools, and the gateway drops the calls that are not allowed.
// Only if the model starts its answer with one is the request sent again, with the shorter list.

// limitsCalls reports whether the gateway must keep the model from calling some of the tools that the engine has.
func (g *externalRequest) limitsCalls() bool {
	tools := g.req.Tools
	if tools.Barred {
		return len(tools.All) > 0 && g.pool.Engine() != vllmName // whose tool_choice none leaves the prompt as it is
	}
	named := tools.Required && len(tools.Only) == 1
	return len(tools.Only) > 0 && !named
}

// allowsCall reports whether the tool of that name may be called.
func (t Tools) allowsCall(name string) bool {
	return !t.Barred && (len(t.Only) == 0 || slices.Contains(t.Only, name))
}

// narrowTools leaves in an engine's request only the tools that may be called.
func narrowTools(fields map[string]any, tools Tools) {
	listed, _ := fields["tools"].([]json.RawMessage)
	listed = slices.DeleteFunc(slices.Clone(listed), func(raw json.RawMessage) bool {
		var tool struct{ Function struct{ Name string } }
		_ = json.Unmarshal(raw, &tool) // the API has already parsed it
		return !tools.allowsCall(tool.Function.Name)
	})
	fields["tools"] = listed
	if len(listed) == 0 {
		delete(fields, "tools")
		delete(fields, "parallel_tool_calls")
	}
}

// callFilter drops the calls of one reply that are not allowed.
type callFilter struct {
	tools Tools
	// dropping says that the last call to begin was one of those.
	dropping bool
	// answered says that text or an allowed call has come, and strayed that another call came first.
	answered, strayed bool
}

func (f *callFilter) drops(part *pb.Part) bool {
	switch part.GetKind() {
	case pb.PartKind_PART_KIND_REASONING:
		return false
	case pb.PartKind_PART_KIND_TEXT:
		f.answered = f.answered || strings.TrimSpace(part.GetText()) != ""
		return false
	case pb.PartKind_PART_KIND_CALL:
		f.dropping = !f.tools.allowsCall(part.GetText())
		f.strayed = f.strayed || f.dropping && !f.answered
		f.answered = f.answered || !f.dropping
	}
	return f.dropping
}

func (f *callFilter) filter(token *pb.Token) {
	piece := token.GetPiece()
	if piece == nil {
		return
	}
	kept := piece.GetParts()[:0]
	for _, part := range piece.GetParts() {
		if !f.drops(part) {
			kept = append(kept, part)
		}
	}
	piece.Parts = kept
}

// tryAllTools generates a reply, and holds it back until its answer starts. If that is with
// a call that is not allowed, send gets nothing, and the reply's origin is returned.
func (g *externalRequest) tryAllTools(ctx context.Context, choice int, send sender) (discarded *nodepool.Origin, err error) {
	calls := callFilter{tools: g.req.Tools}
	var held []*pb.Token
	err = g.generateInBudget(ctx, choice, attempt{}, func(origin *nodepool.Origin, token *pb.Token) bool {
		calls.filter(token)
		if calls.strayed {
			discarded = origin
			return false
		}
		held = append(held, token)
		if !calls.answered && token.GetFinish() == pb.FinishReason_FINISH_REASON_UNSPECIFIED {
			admission.From(ctx).Add(g.heldBytes(token.GetPiece()))
			return true
		}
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
