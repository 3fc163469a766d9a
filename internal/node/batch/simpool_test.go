package batch

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/kvstore/retention"
	"github.com/terrace-kv/terrace/kvstore/storetest"
)

const simRemoteMin = 512

// policy is how a simulated pool differs from a real one.
type policy struct {
	oneStore, roundRobin, firstCome bool
	// unshared hides the tenants from routers and nodes, so that all wait in one queue.
	unshared bool
	// byAge hides them from the stores only, which then evict by age alone.
	byAge bool
	// quota, unless it is zero, is the part of each store that one tenant may fill.
	quota float64
}

// simPool is real loops and real routers, two as if in two gateways, in virtual time.
// Half of each host's nodes prefill.
type simPool struct {
	policy
	t      *testing.T
	nodes  []*simNode
	stores []*storetest.Simulated

	mu       sync.Mutex
	gateways [2]simGateway
	turns    [2]int // of round-robin, for each role
	// visited has the stores of the nodes that each conversation has been on. No other
	// can have its pages, and asking them all would only slow the simulation.
	visited map[[2]string]bool
	ids     []int32
}

type simNode struct {
	*Loop
	engine *simEngine
	store  string
}

type simGateway struct {
	router          *route.Router
	decode, prefill []*route.Node
	nodes           map[*route.Node]*simNode
}

func newSimPool(t *testing.T, nodes int, how policy) *simPool {
	p := &simPool{policy: how, t: t, visited: map[[2]string]bool{}, ids: make([]int32, scale*simContext)}
	stores := make([]*storetest.Simulated, max(nodes/8, 2))
	if how.oneStore {
		stores = stores[:1]
	}
	for i := range stores {
		ram := int64(nodes/len(stores)) * simRAM
		var quotas map[string]int64
		if how.quota > 0 {
			quotas = map[string]int64{"*": int64(how.quota * float64(ram))}
		}
		stores[i] = storetest.NewSimulated(ram, quotas)
		stores[i].OneTenant = how.byAge
	}
	p.stores = stores
	for i := range nodes {
		host := i * len(stores) / nodes
		n := &simNode{engine: new(simEngine), store: strconv.Itoa(host)}
		var err error
		if n.Loop, err = New(Config{
			Runner: n.engine, Device: simDevice{}, Layout: simLayout, Blocks: simBlocks, Context: simContext, Vocab: 1<<31 - 1,
			// A step of a stream stands for 16, and so does its share of a prompt.
			Limits: Limits{Chunk: 2048 / scale, SharedChunk: 128, Running: 128, Queued: 1 << 20},
			Store:  simLink(stores[host], hostBytesRate),
			Peer: func(address string) (peers.Store, error) {
				host, err := strconv.Atoi(address)
				return simLink(stores[host], peerBytesRate), err
			},
		}); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { n.Close(context.Background()) })
		p.nodes = append(p.nodes, n)
	}
	for i := range p.gateways {
		g := &p.gateways[i]
		g.router, g.nodes = route.New(), map[*route.Node]*simNode{}
		for i, n := range p.nodes {
			node := &route.Node{Store: n.store}
			g.nodes[node] = n
			if i%2 == 0 {
				g.prefill = append(g.prefill, node)
			} else {
				g.decode = append(g.decode, node)
			}
		}
	}
	go p.heartbeats(t.Context())
	return p
}

func (p *simPool) heartbeats(ctx context.Context) {
	known := make([]uint64, len(p.nodes))
	for !p.roundRobin && ctx.Err() == nil {
		p.mu.Lock()
		for i, n := range p.nodes {
			load := n.Load(known[i])
			served, c := load.Served, load.Costs
			known[i], load.RoomTokens = load.ServedCount, scale*load.RoomTokens
			c.Compute, c.Load, c.PeerLoad, c.Stream = c.Compute/scale, c.Load/scale, c.PeerLoad/scale, c.Stream/scale
			load.TokensAhead = realTokensAhead(load.TokensAhead)
			for _, tenant := range load.Tenants {
				tenant.TokensAhead = realTokensAhead(tenant.TokensAhead)
			}
			for _, g := range p.gateways {
				load.Served = served
				g.router.Report([][]*route.Node{g.prefill, g.decode}[i%2][i/2], load)
			}
		}
		p.mu.Unlock()
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// realTokensAhead converts a TokensAhead from simulated tokens.
func realTokensAhead(ahead []uint64) []uint64 {
	ahead = slices.Insert(ahead, 0, slices.Repeat(ahead[:1], 4)...)
	for k := range ahead {
		ahead[k] *= scale
	}
	return ahead
}

// place runs a router's choice, or takes the next of nodes, and returns a request there.
func (p *simPool) place(g *simGateway, role int, job Job, choose func() (route.Ticket, bool)) (r *request, n *simNode, at *route.Node, done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	end := func() {}
	if nodes := [][]*route.Node{g.prefill, g.decode}[role]; p.roundRobin {
		p.turns[role]++
		at = nodes[p.turns[role]%len(nodes)]
	} else if ticket, ok := choose(); ok {
		at, end = ticket.Node, ticket.Done
	} else {
		return nil, nil, nil, nil
	}
	n, conversation := g.nodes[at], job.Salt+"/"+strconv.Itoa(int(job.Prompt[0]))
	p.visited[[2]string{conversation, n.store}] = true
	var others []string
	for host := range p.stores {
		if address := strconv.Itoa(host); address != n.store {
			others = append(others, address)
		}
	}
	stores := peers.NewView(n.config.Store, func(address string) (peers.Store, error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.visited[[2]string{conversation, address}] {
			return nil, errors.ErrUnsupported
		}
		return n.config.Peer(address)
	}, others)
	r, err := n.submit(job)
	if err != nil {
		panic(err)
	}
	n.update(func() {
		s := r.seq
		s.stores = stores
		s.kv.checkpoints = retention.New(scale*pageSize, retention.Shape{WindowPages: 1}, scale*len(job.Prompt))
		if p.firstCome {
			s.place.deadline, s.place.joined, s.place.arrivedAt = s.place.arrival-1<<32, s.place.arrival<<32, 1<<60
		}
	})
	return r, n, at, func() {
		r.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		end()
	}
}

// served has a request's time to its first token, its prompt's tokens, the cached ones, and those that came from other hosts.
type served struct {
	first                     time.Duration
	prompt, cached, fromPeers int
}

// serve does with a request what a gateway and the nodes' services do, and returns
// what became of it.
func (p *simPool) serve(gateway int, salt string, req traced) (out served) {
	begun, g := time.Now(), &p.gateways[gateway]
	leases, endLeases := context.WithCancel(p.t.Context())
	defer endLeases()
	job := Job{Prompt: make([]int32, max(req.Input/scale, 1)), Salt: salt}
	out.prompt = len(job.Prompt)
	if !p.unshared {
		job.Tenant = req.tenant
	}
	for i := range job.Prompt {
		job.Prompt[i] = req.Blocks[min(i/pageSize, len(req.Blocks)-1)] + 1
	}
	p.mu.Lock()
	for i, id := range req.Blocks {
		p.ids[i*scale*pageSize] = id
	}
	prompt := route.NewPrompt(job.Tenant, salt, p.ids[:scale*len(job.Prompt)])
	p.mu.Unlock()
	job.Marks = prompt.Marks()
	reply := job
	reply.Sampling, reply.MaxTokens = &sample.Params{}, 1+req.Output/scale
	r, decode, at, done := p.place(g, 1, reply, func() (route.Ticket, bool) { return g.router.Decode(prompt, g.decode, g.prefill, simRemoteMin), true })
	defer done()

	prefiller := &relay{begin: func(need Need, report func(Progress) error) (store string, run func() error) {
		job.HeldTokens = need.HeldTokens
		job.LentTokens = need.LentTokens
		making, n, _, done := p.place(g, 0, job, func() (route.Ticket, bool) { return g.router.Prefill(prompt, scale*need.CachedTokens, at, g.prefill) })
		if n == nil {
			return "", func() error { return nil }
		}
		if n.store != decode.store {
			store = n.store
		}
		return store, func() error {
			defer done()
			return making.prefill(leases, report)
		}
	}}
	p.check(r.generate(p.t.Context(), Caller{
		Prefiller:        prefiller,
		RemotePrefillMin: simRemoteMin / scale,
		Started: func(hit Hit) error {
			out.cached = len(hit.Tiers)*pageSize + hit.TailTokens
			endLeases()
			return nil
		},
		Tokens: func([]Token, Delays) error {
			if out.first == 0 {
				out.first = time.Since(begun)
			}
			return nil
		},
	}))
	p.check(prefiller.wait())
	decode.update(func() { r.seq.reply.endedTurn = req.Stop == "end_turn" })
	out.fromPeers = pageSize * len(slices.DeleteFunc(r.origin.tiers, func(tier kvstore.Tier) bool { return tier != kvstore.Peer }))
	return out
}

func (*simPool) check(err error) {
	if err != nil {
		panic(err)
	}
}
