package route

import (
	"cmp"
	"math"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Node is one life of a prefill or decode node.
type Node struct {
	// Only nodes with equal fingerprints can use each other's pages.
	Fingerprint string
	// Store identifies the store on the node's host.
	Store string
	// StoreDown says that the node cannot reach its store.
	StoreDown bool

	// load is the node's last report, without its served prompts.
	load *pb.Load
	// reports counts the reports so far.
	reports int
	// measured has the costs that the node reported, with zero for those it has not measured.
	measured costs
	// costs is measured with the gaps filled in by setCosts.
	costs costs
	// own counts this router's requests on the node, and others those of other routers.
	own, others int
	// toCompute and toHold count the tokens sent to the node since its last report:
	// those it must compute, and those it must find room for.
	toCompute, toHold int
	// toComputeFor has each tenant's part of toCompute.
	toComputeFor map[string]int
	// lastPick is the value of Router.picks when the node was last picked.
	lastPick uint64

	// How many tokens of the prompt being routed are on the node's device, in its own
	// store, and in any store. index.locate sets them.
	onDevice, onHost, anywhere int
}

// costs are those of pb.Costs.
type costs struct{ compute, load, peerLoad, stream, request float64 }

// defaultCosts stands in for what no node has measured. It is about right for a GPU.
var defaultCosts = costs{compute: 1e-4, load: 1e-6, peerLoad: 5e-6, stream: 2e-3, request: 5}

func (c costs) with(other costs, f func(mine, theirs float64) float64) costs {
	return costs{
		compute:  f(c.compute, other.compute),
		load:     f(c.load, other.load),
		peerLoad: f(c.peerLoad, other.peerLoad),
		stream:   f(c.stream, other.stream),
		request:  f(c.request, other.request),
	}
}

// or fills in what has not been measured.
func (c costs) or(other costs) costs {
	return c.with(other, func(mine, theirs float64) float64 { return cmp.Or(mine, theirs) })
}

// setCosts sets each node's costs. One that has not measured a cost is taken to be as
// good as the best that has, or else it might never be given the work to measure.
func setCosts(groups ...[]*Node) {
	var best costs
	for _, nodes := range groups {
		for _, n := range nodes {
			best = best.or(n.measured).with(n.measured.or(best), math.Min)
		}
	}
	for _, nodes := range groups {
		for _, n := range nodes {
			n.costs = n.measured.or(best).or(defaultCosts)
		}
	}
}

// cached is how many tokens of the prompt being routed the node need not compute.
func (n *Node) cached() int { return max(n.onDevice, n.anywhere) }

// loadTime is the time to load a cached prefix of so many tokens.
func (n *Node) loadTime(cached int) float64 {
	c := n.costs
	device := min(n.onDevice, cached)
	host := min(max(n.onDevice, n.onHost), cached)
	return float64(host-device)*c.load + float64(cached-host)*max(c.peerLoad, c.load)
}
