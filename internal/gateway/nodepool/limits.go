package nodepool

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// checkLimits fails a token that the request rules out. A node of an older release
// skips the fields that it does not know, and its reply must not pass for a right one.
func (g *generation) checkLimits(token *pb.Token) error {
	req := &g.req
	stops := token.GetFinish() == pb.FinishReason_FINISH_REASON_STOP
	if stops && req.Grammar != nil { // a complete text ends the reply, whatever the limits
		return nil
	}
	if stops && len(req.Route)+len(g.emitted) < req.MinLength {
		return redact.Errorf("it ignored min_tokens, so it may be an older release")
	}
	if len(req.AllowedTokens) > 0 && !slices.Contains(req.AllowedTokens, token.GetId()) {
		return redact.Errorf("it ignored allowed_token_ids, so it may be an older release")
	}
	return nil
}
