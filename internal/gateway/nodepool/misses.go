package nodepool

import (
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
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
