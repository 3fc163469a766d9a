package infer

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// This file tells the request log which pages a request has left in the cache.

// closingStandIns covers the punctuation that routingTokens puts after a prompt's text. The next turn has other text there.
const closingStandIns = 4

// firstChoice is the reply whose pages the request log knows of.
type firstChoice struct {
	// fingerprint is that of its node.
	fingerprint string
	// length counts its tokens, as usage does.
	length int
	// tokens are known only with the built-in engine. They are only appended to, or replaced whole.
	tokens []int32
	// stopped says that the last of them is a stop token.
	stopped bool
}

func (g *generation) noteToken(token *pb.Token) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.first.tokens = append(g.first.tokens, token.GetId())
	g.first.stopped = token.GetFinish() == pb.FinishReason_FINISH_REASON_STOP
}

// noteDetour says that the reply goes on from these tokens, in place of those so far.
func (g *generation) noteDetour(tokens []int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.first.tokens = slices.Clone(tokens)
}

func (set *promptSet) begunSequences() (all []reqlog.Sequence) {
	for _, g := range set.generations[:min(len(set.generations), reqlog.MaxSequences)] {
		if g.begun() {
			all = append(all, g.sequence())
		}
	}
	return all
}

// sequence describes a generation that has begun.
func (g *generation) sequence() reqlog.Sequence {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := reqlog.Sequence{
		Tenant:       g.req.Tenant,
		Salt:         g.req.CacheSalt,
		Fingerprint:  g.first.fingerprint,
		Started:      g.report.Started,
		Prompt:       g.work.Route,
		PromptTokens: g.usage.Prompt,
	}
	if g.model.External {
		g.describeExternal(&s)
		return s
	}
	// A reply's last token is never computed.
	s.Reply = g.first.tokens[:max(len(g.first.tokens)-1, 0)]
	s.ReplyTokens = len(s.Reply)
	s.Hints = g.work.Prompt.GetKeep()
	calls := g.work.ToolCallTokens
	called := slices.ContainsFunc(g.first.tokens, func(id int32) bool { return slices.Contains(calls, id) })
	s.EndedTurn = g.first.stopped && len(calls) > 0 && !called
	return s
}

func (g *generation) describeExternal(s *reqlog.Sequence) {
	s.External = true
	s.ReplyTokens = max(g.first.length-1, 0)
	if len(g.req.Prompt.Tokens) == 0 {
		s.Prompt = s.Prompt[:max(len(s.Prompt)-closingStandIns, 0)]
	}
	if g.usage.Retained > 0 && len(g.req.Keep) > 0 {
		longest := slices.MaxFunc(g.req.Keep, func(a, b Keep) int { return cmp.Compare(a.For, b.For) })
		s.Hints = []*pb.Keep{{Tokens: uint32(g.usage.Retained), Seconds: uint32(longest.For / time.Second)}}
	}
}
