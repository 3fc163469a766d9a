package route

import (
	"iter"
	"math/bits"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// A node shares itself between tenants, so a prompt waits for its own tenant's queue, and for
// the others only as far as their weights let them keep pace with that. Whatever the node has
// not reported as another tenant's is taken to be the prompt's own.

// rivals yields the other tenants that the node has reported, each with its weight over the prompt's.
func (n *Node) rivals(p Prompt) iter.Seq2[*pb.TenantLoad, float64] {
	return func(yield func(*pb.TenantLoad, float64) bool) {
		for _, t := range n.load.GetTenants() {
			if t.GetTenant() != p.tenant.Name && !yield(t, share.Tenant{Weight: t.GetWeight()}.Share()/p.tenant.Share()) {
				return
			}
		}
	}
}

// tokensAhead reads a pb.Load's TokensAhead for a prompt of this many tokens.
func tokensAhead(sizes []uint64, tokens int) (ahead, all int) {
	if len(sizes) == 0 {
		return 0, 0
	}
	return int(sizes[min(bits.Len(uint(tokens)), len(sizes)-1)]), int(sizes[len(sizes)-1])
}

// computeTokens is the cost, in tokens, of computing so many of a prompt's here. It adds the
// queued tokens that go first, and those that the prompt delays, up to its own length.
func (n *Node) computeTokens(p Prompt, tokens int) float64 {
	ownAhead, all := tokensAhead(n.load.GetTokensAhead(), tokens)
	ownAll := all
	ownRequests := int(n.load.GetRunning() + n.load.GetQueued())
	for t := range n.rivals(p) {
		ahead, theirs := tokensAhead(t.GetTokensAhead(), tokens)
		ownAhead -= ahead
		ownAll -= theirs
		ownRequests -= int(t.GetRunning() + t.GetQueued())
	}
	ownSent := n.toComputeFor[p.tenant.Name]
	own := float64(ownSent + ownAhead + tokens)
	passing := 0.0
	for t, ratio := range n.rivals(p) {
		_, theirs := tokensAhead(t.GetTokensAhead(), tokens)
		if !share.IsLight(ownRequests+1, ownSent+ownAll+tokens, theirs) {
			passing += min(float64(theirs), own*ratio)
		}
	}
	delayed := min(float64(all-ownAhead)-passing, float64(tokens))
	return own + passing + min(float64(n.toCompute-ownSent), own) + delayed
}

// admissionTime is the time until a prompt is admitted.
func (n *Node) admissionTime(p Prompt) float64 {
	blocked := int(n.load.GetBlocked())
	if n.load == nil || blocked == 0 && n.toHold+p.tokens-n.onDevice <= int(n.load.GetRoomTokens()) {
		return 0
	}
	ownRunning := int(n.load.GetRunning())
	for t := range n.rivals(p) {
		blocked -= int(t.GetBlocked())
		ownRunning -= int(t.GetRunning())
	}
	own := float64(blocked + 1)
	turns := own
	for t, ratio := range n.rivals(p) {
		if blocked == 0 && float64(t.GetRunning())-1 >= float64(ownRunning+1)*ratio {
			return 0 // the node preempts that tenant
		}
		turns += min(float64(t.GetBlocked()), own*ratio)
	}
	return turns * n.costs.request / float64(max(n.load.GetRunning(), 1))
}

// requests counts those that would share the node's steps with a prompt. Other tenants' queued ones do not go before it.
func (n *Node) requests(p Prompt) int {
	requests := n.own + n.others
	for t := range n.rivals(p) {
		requests -= int(t.GetQueued())
	}
	return max(requests, 0)
}

// expect counts tokens that the node has been sent to compute since its last report. They may be negative.
func (n *Node) expect(tenant string, tokens int) {
	if n.toComputeFor == nil {
		n.toComputeFor = map[string]int{}
	}
	n.toCompute += tokens
	n.toComputeFor[tenant] += tokens
}
