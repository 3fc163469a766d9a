package nodepool

import (
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// engine is the part of routing and failover that depends on which engine the nodes run.
type engine interface {
	// canResume reports whether a reply that has begun can go on from another node.
	canResume() bool
	// contextNeeded is the shortest context of a node that may take the request.
	contextNeeded(req Request) int
	// offersPrefill reports whether a decode node may ask for a prefill node, given the
	// router's estimate of the uncached tokens and the fewest that are worth a handoff.
	offersPrefill(uncached, remoteMin int) bool
	// cachedTokens is how much of the prompt a decode node has when it asks for a prefill node.
	cachedTokens(need *pb.NeedPrefill, decode route.Ticket) int
	// reportsLookup reports whether a node says what is cached before it computes the rest.
	reportsLookup() bool
}

// newEngine takes Config.Engine.
func newEngine(name string) engine {
	if name == "" {
		return builtinEngine{}
	}
	return externalEngine{}
}

// Engine returns Config.Engine.
func (p *Pool) Engine() string { return p.config.Engine }

// Adapters returns the names of the LoRA adapters that the model's engines have listed.
func (p *Pool) Adapters() (names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.members {
		if m.pool == p {
			names = append(names, m.about.GetAdapters()...)
		}
	}
	return names
}

// builtinEngine's nodes take token ids, and know exactly what they have cached.
type builtinEngine struct{}

func (builtinEngine) canResume() bool { return true }

func (builtinEngine) contextNeeded(req Request) int { return len(req.Route) + req.MaxTokens }

// offersPrefill leaves the decision to the node.
func (builtinEngine) offersPrefill(_, _ int) bool { return true }

func (builtinEngine) cachedTokens(need *pb.NeedPrefill, _ route.Ticket) int {
	return int(need.GetCachedTokens())
}

func (builtinEngine) reportsLookup() bool { return true }

// externalEngine's nodes take text, and do not know what their engine has cached.
// The router's estimate is used in place of that.
type externalEngine struct{}

func (externalEngine) canResume() bool { return false }

// contextNeeded is zero, since the node lowers the reply's limit to fit.
func (externalEngine) contextNeeded(Request) int { return 0 }

func (externalEngine) offersPrefill(uncached, remoteMin int) bool { return uncached >= remoteMin }

func (externalEngine) cachedTokens(_ *pb.NeedPrefill, decode route.Ticket) int { return decode.Cached }

func (externalEngine) reportsLookup() bool { return false }
