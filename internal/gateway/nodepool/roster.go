package nodepool

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
)

// roster is what the pools of all models share: each member has one connection and
// one heartbeat, however many models there are.
type roster struct {
	// pools has the default model's first. It never changes.
	pools    []*Pool
	metrics  metrics
	ctx      context.Context // ends with the pools
	stop     context.CancelFunc
	watchers sync.WaitGroup

	// mu also guards the fields of every pool and member.
	mu            sync.Mutex
	all           []*member   // in order of roles, and then of joining
	departures    []Departure // oldest first
	sources       []*source
	router        *route.Router
	quickAnswerAt time.Time // when the last heartbeat that was answered promptly was sent
}

// Pools returns the default model's pool, and then one for each of Config.Extra.
func (r *roster) Pools() []*Pool { return r.pools }

// Close drops every connection, which fails the requests still running, of every model.
func (r *roster) Close() {
	r.stop()
	r.watchers.Wait()
}

// shared returns the settings that do not depend on a model.
func (r *roster) shared() *Config { return &r.pools[0].config }

// poolOf returns the pool that judges a member. That is the default model's for a store,
// and for a node that serves none of the models. The caller holds r.mu.
func (r *roster) poolOf(m *member) *Pool { return cmp.Or(m.pool, r.pools[0]) }

// pair moves a node to the pool of the model that it says it serves, and reports whether
// that is a change. The caller holds r.mu.
func (r *roster) pair(m *member, name string) (moved bool) {
	var pool *Pool
	if at := slices.IndexFunc(r.pools, func(p *Pool) bool { return p.hasName(name) }); at >= 0 {
		pool = r.pools[at]
	}
	if pool == m.pool {
		return false
	}
	if m.pool != nil && pool != nil { // the loads at this address were another model's
		m.loads = loads{}
	}
	m.pool = pool
	r.notifyChange()
	return true
}

// notifyChange brings each pool up to date and wakes its waiting requests, after a change
// in the members or in which are ready. The caller holds r.mu.
func (r *roster) notifyChange() {
	for _, p := range r.pools {
		p.members = slices.DeleteFunc(slices.Clone(r.all), func(m *member) bool { return m.pool != nil && m.pool != p })
		p.updateContextLength()
		close(p.changed)
		p.changed = make(chan struct{})
	}
}
