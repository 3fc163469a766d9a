package nodepool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	"github.com/terrace-kv/terrace/kvstore/peers"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// placement assigns a request to a node, and has a snapshot of that node. It must be released.
type placement struct {
	node   *member
	ticket route.Ticket
	name   string
	epoch  int
	life   uint64
	conn   *grpc.ClientConn
	work   context.Context
	// peers are the addresses of the stores other than the node's own.
	peers []string
	// remoteMin is the fewest uncached tokens for which a decode node asks for a prefill node. Zero is never.
	remoteMin uint32
	// store is the address of a prefill node's store, if the decode node has another.
	store string
}

// call returns a context that also ends when the node's work should move.
func (at placement) call(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(forLife(ctx, at.life))
	stop := context.AfterFunc(at.work, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// startSpan begins the span of a call to the node.
func (at placement) startSpan(ctx context.Context, name string) (context.Context, trace.Span) {
	return tracing.Start(ctx, name, attribute.String("terrace.node", at.name))
}

// forLife marks a call as meant for one life of a node. Between two heartbeats another
// process may take the address, and it then refuses the call. The mark replaces any that
// ctx has, since a prefill's context comes from its decode call's.
func forLife(ctx context.Context, life uint64) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs(pb.LifeHeader, strconv.FormatUint(life, 10)))
}

// usable reports whether a member can take work. The caller holds p.mu, as it
// does for whyUnpaired, reaches and candidates.
func (p *Pool) usable(m *member) bool { return m.down == nil && p.whyUnpaired(m) == nil }

func (m *member) hasContextFor(tokens int) bool { return int(m.about.GetContextLength()) >= tokens }

// whyUnpaired returns the reason that a node can get no work whatever the other nodes are, or nil.
func (p *Pool) whyUnpaired(m *member) error {
	if m.role == Store {
		return nil
	}
	if err := p.checkModel(m.about.GetEngine(), servedName(m.about)); err != nil {
		return err
	}
	if vocab := int(m.about.GetVocabSize()); p.config.Vocab != 0 && vocab != p.config.Vocab {
		return fmt.Errorf("its model has a vocabulary of %d tokens, and the gateway's has %d", vocab, p.config.Vocab)
	}
	if m.role == Prefill && m.route.StoreDown {
		return errors.New("its store does not answer")
	}
	return nil
}

// reaches reports whether a decode node can read the pages that a prefill node writes.
// A node that says nothing of its store is taken to share one with all.
func reaches(decode *route.Node, prefill *member) bool {
	if store := prefill.route.Store; store == decode.Store || store == "" || decode.Store == "" && !decode.StoreDown {
		return !decode.StoreDown
	}
	return prefill.store != nil && prefill.store.down == nil
}

// candidates lists the usable nodes of a role that pass a filter, leaving out those
// that have missed a heartbeat if there are others.
func (p *Pool) candidates(role Role, filter func(*member) bool) (nodes []*route.Node) {
	var suspects []*route.Node
	for _, m := range p.members {
		switch {
		case m.role != role || !p.usable(m) || !filter(m):
		case m.suspect:
			suspects = append(suspects, m.route)
		default:
			nodes = append(nodes, m.route)
		}
	}
	if len(nodes) == 0 {
		return suspects
	}
	return nodes
}

// placeDecode routes a prompt to a decode node whose context has so many tokens, and
// that passes the filter, which runs under p.mu.
func (p *Pool) placeDecode(prompt route.Prompt, tokens int, filter func(*member) bool) (placement, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	decode := p.candidates(Decode, func(m *member) bool { return m.hasContextFor(tokens) && filter(m) })
	if len(decode) == 0 {
		return placement{}, false
	}
	remoteMin := p.config.RemotePrefillMin
	prefill := p.candidates(Prefill, func(*member) bool { return remoteMin > 0 })
	at := p.placed(p.router.Decode(prompt, decode, prefill, remoteMin))
	at.node.longest = max(at.node.longest, tokens)
	wanted := p.engine.offersPrefill(prompt.Tokens()-at.ticket.Cached, remoteMin)
	if wanted && slices.ContainsFunc(prefill, func(n *route.Node) bool { return n.Fingerprint == at.ticket.Node.Fingerprint }) {
		at.remoteMin = uint32(remoteMin)
	}
	return at, true
}

// placePrefill routes a prompt to a prefill node that passes the filter, unless there
// is none or the decode node would be sooner itself.
func (p *Pool) placePrefill(prompt route.Prompt, need *pb.NeedPrefill, decodeAt placement, filter func(*member) bool) (placement, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	decode := decodeAt.ticket.Node
	failed := need.GetFailedStores()
	if len(failed) > 0 {
		decodeAt.node.unreadable = failed[0]
		decodeAt.node.unreadableAt = time.Now()
	}
	readable := func(store *member) bool {
		return store == nil || !store.suspect && !slices.Contains(failed, store.address)
	}
	cached := p.engine.cachedTokens(need, decodeAt.ticket)
	ticket, ok := p.router.Prefill(prompt, cached, decode, p.candidates(Prefill, func(m *member) bool {
		return m.route.Fingerprint == decode.Fingerprint && reaches(decode, m) && readable(m.store) && filter(m)
	}))
	if !ok {
		return placement{}, false
	}
	at := p.placed(ticket)
	if at.node.store != nil && ticket.Node.Store != decode.Store {
		at.store = at.node.store.address
	}
	return at, true
}

func (p *Pool) placed(ticket route.Ticket) placement {
	m := p.members[slices.IndexFunc(p.members, func(m *member) bool { return m.route == ticket.Node })]
	m.calls++
	at := placement{
		node:   m,
		ticket: ticket,
		name:   m.name,
		epoch:  m.epoch,
		life:   m.about.GetLife(),
		conn:   m.conn,
		work:   m.work,
	}
	for _, s := range p.members {
		if s.role == Store && s.down == nil && !s.suspect && s.address != m.route.Store && len(at.peers) < peers.Most {
			at.peers = append(at.peers, s.address)
		}
	}
	return at
}

func (p *Pool) release(at placement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at.ticket.Done()
	at.node.calls--
	if at.node.calls == 0 {
		at.node.longest = 0
	}
}
