package infer

import (
	"github.com/terrace-kv/terrace/internal/gateway/admin/cause"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// matchedSketch returns the prompt's sketch, with the model that it ran on and how much of it matched.
func (g *generation) matchedSketch(origin *nodepool.Origin) cause.Sketch {
	cached := origin.GetDeviceTokens() + origin.GetRamTokens() + origin.GetDiskTokens() + origin.GetPeerTokens()
	return g.sketch().On(origin.Fingerprint).With(cause.Match{
		Matched:    int(max(origin.GetMatchedTokens(), cached)),
		Tokens:     g.usage.Prompt,
		PageTokens: int(origin.GetLandmarks().GetPageTokens()),
	})
}

// noteReasoning tells Causes if a reply that has ended had reasoning, which the next turn may lack.
func (g *generation) noteReasoning(origin *nodepool.Origin, event Event) {
	if event.Finish != NotFinished && g.usage.Reasoning > 0 {
		g.Causes.Reasoned(g.sketch().On(origin.Fingerprint))
	}
}
