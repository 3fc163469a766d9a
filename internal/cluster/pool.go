// Package cluster is the gateway's view of the prefill nodes, decode nodes and
// stores: which are ready, which gets a request, and how a request survives the
// loss of one. It reaches them only through their gRPC services, and all its
// state can be lost without harm.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// Role is the job of a process.
type Role string

// The roles that a pool knows.
const (
	Prefill Role = "prefill"
	Decode  Role = "decode"
	Store   Role = "store"
)

// Config describes a pool.
type Config struct {
	// Prefill, Decode and Stores are gRPC addresses. Only Decode is required.
	Prefill, Decode, Stores []string
	// RemotePrefillMin is the fewest uncached tokens that go to a prefill node.
	// Zero means never.
	RemotePrefillMin int
	// RestartWait is how long a request waits for a decode node to come back.
	// Zero means eight seconds.
	RestartWait time.Duration
}

// Pool tracks a fixed set of processes and runs requests on them. It is safe
// for concurrent use.
type Pool struct {
	remotePrefillMin uint32
	restartWait      time.Duration
	members          []*member
	affinity         *lru.Cache[affinityKey, *member]
	stop             context.CancelFunc
	stopped          <-chan struct{}
	watchers         sync.WaitGroup

	mu            sync.Mutex
	changed       chan struct{} // closed and replaced when a member comes or goes
	contextLength int
	picks         uint64
}

// New starts watching the configured processes. It does not wait for them.
func New(cfg Config) (*Pool, error) {
	if len(cfg.Decode) == 0 {
		return nil, errors.New("at least one decode node address is required")
	}
	if cfg.RemotePrefillMin < 0 {
		return nil, fmt.Errorf("the remote prefill minimum must not be negative, got %d", cfg.RemotePrefillMin)
	}
	affinity, err := lru.New[affinityKey, *member](affinityEntries)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Pool{
		remotePrefillMin: uint32(min(cfg.RemotePrefillMin, 1<<31-1)),
		restartWait:      cmp.Or(cfg.RestartWait, 8*time.Second),
		affinity:         affinity,
		stop:             stop,
		stopped:          ctx.Done(),
		changed:          make(chan struct{}),
	}
	if err := errors.Join(p.add(Prefill, cfg.Prefill), p.add(Decode, cfg.Decode), p.add(Store, cfg.Stores)); err != nil {
		p.Close()
		return nil, err
	}
	for _, m := range p.members {
		p.watchers.Go(func() { p.watch(ctx, m) })
	}
	return p, nil
}

func (p *Pool) add(role Role, addresses []string) error {
	for i, address := range addresses {
		if slices.ContainsFunc(p.members, func(m *member) bool { return m.address == address }) {
			return fmt.Errorf("%s address %q is listed twice", role, address)
		}
		conn, err := dial(address)
		if err != nil {
			return fmt.Errorf("%s address %q: %w", role, address, err)
		}
		p.members = append(p.members, &member{
			role: role, address: address, conn: conn,
			name: fmt.Sprintf("%s-%d", role, i), down: errors.New("not reached yet"),
		})
	}
	return nil
}

// Close drops every connection, which fails the requests still running.
func (p *Pool) Close() {
	p.stop()
	p.watchers.Wait()
	for _, m := range p.members {
		_ = m.conn.Close() // fails only when closed already
	}
}

// ContextLength is the smallest context among the ready decode nodes. While
// none is ready it keeps its last value, which at first is zero.
func (p *Pool) ContextLength() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contextLength
}

// AwaitContextLength is ContextLength for a request, which may reach a new
// gateway before that has heard from a decode node. It waits as for a restart.
func (p *Pool) AwaitContextLength(ctx context.Context) (int, error) {
	for timeout := time.After(p.restartWait); ; {
		p.mu.Lock()
		length, changed := p.contextLength, p.changed
		p.mu.Unlock()
		if length > 0 {
			return length, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-p.stopped:
			return 0, fmt.Errorf("%w: the gateway is stopping", ErrUnavailable)
		case <-timeout:
			return 0, fmt.Errorf("%w: none has started yet", ErrUnavailable)
		}
	}
}

// Status is the state of one process.
type Status struct {
	// Name is the one a node gives itself, or else the role and list position.
	Name    string
	Role    Role
	Address string
	// Err says why the process is not ready. It is nil when it is.
	Err error
}

// Statuses lists the prefill nodes, then the decode nodes, then the stores.
func (p *Pool) Statuses() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]Status, len(p.members))
	for i, m := range p.members {
		all[i] = Status{Name: m.name, Role: m.role, Address: m.address, Err: m.down}
	}
	return all
}
