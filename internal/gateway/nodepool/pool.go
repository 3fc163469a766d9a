// Package nodepool is the gateway's view of the prefill nodes, decode nodes and
// stores: which are ready, which gets a request, and how a request survives the
// loss of one. It reaches them only through their gRPC services, and all its
// state can be lost without harm.
package nodepool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/cluster/discover"
	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
)

// Role is the job of a process.
type Role string

// The roles that a pool knows.
const (
	Prefill Role = "prefill"
	Decode  Role = "decode"
	Store   Role = "store"
)

var roles = []Role{Prefill, Decode, Store}

// Config describes a pool.
type Config struct {
	// Prefill, Decode and Stores are gRPC addresses, or dns:NAME:PORT for each address
	// of a name. Without Etcd, Decode is required.
	Prefill, Decode, Stores []string
	// Etcd, if not nil, lists more members.
	Etcd *discover.Etcd
	// Resolver is the system's by default.
	Resolver    discover.Resolver
	Credentials link.Credentials
	// Model, if not empty, is the name that nodes must serve under.
	Model string
	// Vocab, if not zero, is the size of the vocabulary that nodes must have.
	Vocab int
	// Engine names the external engine that nodes must run. It is empty for the built-in one.
	Engine string
	// Extra has the models beside the default one, which the three fields above describe.
	// No two may have the SameName.
	Extra []Model
	// RemotePrefillMin is the fewest uncached tokens that go to a prefill node.
	// Zero means never.
	RemotePrefillMin int
	// RestartWait is how long a request waits for a decode node while none is on its way.
	// Zero means eight seconds.
	RestartWait time.Duration
	// Supervised, if not nil, reports whether the decode node at an address has a supervisor
	// that expects to bring it back, even if it does not answer.
	Supervised func(address string) bool
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// defaultRestartWait ends before a stream's first keep-alive, at ten seconds, so that a
// failure can still set the HTTP status.
const defaultRestartWait = 8 * time.Second

// Pool runs one model's requests on its nodes, as they come and go. It is safe for concurrent use.
type Pool struct {
	*roster
	// config has this pool's own Model, Vocab and Engine.
	config Config
	engine engine

	// The fields below are guarded by mu.

	// members leaves out the nodes of the other models. So it has this model's, the stores, and
	// the nodes that have not answered yet or serve none of the models.
	members       []*member
	changed       chan struct{} // closed and replaced when a member comes or goes
	contextLength int
	waiting       waitingRoom
	lostLoads     int // loads that left the pool unfinished, since a decode node was last ready
}

// New starts watching the configured processes, and returns the default model's pool. It does not wait for them.
func New(c Config) (*Pool, error) {
	if len(c.Decode) == 0 && c.Etcd == nil {
		return nil, errors.New("at least one decode node address is required, or else etcd")
	}
	if c.RemotePrefillMin < 0 {
		return nil, fmt.Errorf("the remote prefill minimum must not be negative, got %d", c.RemotePrefillMin)
	}
	c.RemotePrefillMin = min(c.RemotePrefillMin, 1<<31-1)
	c.RestartWait = cmp.Or(c.RestartWait, defaultRestartWait)
	r := &roster{router: route.New()}
	for _, model := range c.models() {
		own := c
		own.Model = model.Name
		own.Vocab = model.Vocab
		own.Engine = model.Engine
		r.pools = append(r.pools, &Pool{roster: r, config: own, engine: newEngine(model.Engine), changed: make(chan struct{})})
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	r.metrics = newMetrics(c.Metrics, r)
	if err := r.discover(); err != nil {
		r.Close()
		return nil, err
	}
	return r.pools[0], nil
}

// Ready reports whether one of the model's decode nodes takes work.
func (p *Pool) Ready() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.members, func(m *member) bool { return m.role == Decode && p.usable(m) })
}

// ContextLength is the smallest context among the ready decode nodes. While
// none is ready it keeps its last value, which at first is zero.
func (p *Pool) ContextLength() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contextLength
}

// AwaitContextLength is ContextLength for a request, which may reach a new
// gateway before that has heard from a decode node. It waits for RestartWait at most,
// since a first start may include a download, and no stream is kept alive yet.
func (p *Pool) AwaitContextLength(ctx context.Context) (int, error) {
	for deadline := time.Now().Add(p.config.RestartWait); ; {
		p.mu.Lock()
		length, changed := p.contextLength, p.changed
		p.mu.Unlock()
		if length > 0 {
			return length, nil
		}
		if !time.Now().Before(deadline) {
			return 0, p.unavailable("none has started yet")
		}
		if err := p.await(ctx, changed, deadline, true); err != nil {
			return 0, err
		}
	}
}

// updateContextLength follows a change in which members are ready. The caller holds p.mu.
func (p *Pool) updateContextLength() {
	smallest := 0
	for _, m := range p.members {
		if length := int(m.about.GetContextLength()); m.role == Decode && p.usable(m) && (smallest == 0 || length < smallest) {
			smallest = length
		}
	}
	p.contextLength = cmp.Or(smallest, p.contextLength)
}

// RemotePrefillMin returns Config.RemotePrefillMin.
func (p *Pool) RemotePrefillMin() int { return p.config.RemotePrefillMin }
