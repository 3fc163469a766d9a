package nodepool

import (
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// ExpectedMisses estimates how many of a request's prompt tokens will have to be computed.
func (p *Pool) ExpectedMisses(req Request) int {
	if req.Scores != nil { // for which the whole prompt is computed again
		return len(req.Route)
	}
	prompt := route.NewPrompt(req.Prompt.GetTenant(), req.Prompt.GetCacheSalt(), req.Route)
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(req.Route) - p.router.Seen(prompt)
}

// lookedUp tells the caller that a node is to compute all of the prompt but so many tokens.
func (g *generation) lookedUp(cached int) {
	if g.req.OnLookup != nil {
		g.req.OnLookup(max(len(g.req.Route)-cached, 0))
	}
}

func cachedTokens(s *pb.Started) int {
	return int(s.GetDeviceTokens() + s.GetRamTokens() + s.GetDiskTokens() + s.GetPeerTokens())
}
