package nodepool

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const maxMessageBytes = 64 << 20

// identity is how a source names a process.
type identity struct {
	role    Role
	address string
}

// member is one process. It leaves the pool when no source lists it and it has stopped
// answering, so that a fault in DNS or etcd takes no healthy node away.
type member struct {
	identity
	static bool

	// The fields below are guarded by roster.mu.

	name string
	// pool is that of the model whose name a node last gave. It is nil for a store, and
	// for a node that has not answered yet or serves none of the models.
	pool *Pool
	conn *grpc.ClientConn
	// work ends when the calls under way should go elsewhere.
	work    context.Context
	endWork context.CancelCauseFunc

	// down says why the member takes no work. It is nil while it does.
	down error
	// suspect says that the member has missed one heartbeat, which was sent at silentAt.
	suspect  bool
	silentAt time.Time
	// epoch grows each time that the member comes up, so that an earlier failure is not held against it.
	epoch int
	// loads follows a node's attempts to load its model.
	loads   loads
	history history

	// about is a node's last answer to a heartbeat.
	about *pb.DescribeResponse
	// route is the router's state for the node. A restart replaces it.
	route *route.Node
	// tiers are those of the last answer.
	tiers []*pb.TierStats
	// storeEpoch identifies a store's current run. It is zero for a node.
	storeEpoch uint64
	// store is the store that a node was last seen to use, if the pool lists it.
	store *member

	// listedAt is when a source was last seen to list the member.
	listedAt time.Time
	// registeredAt is when a source last listed it anew.
	registeredAt time.Time
	// replacedAt is when a new process was last found at its address.
	replacedAt time.Time

	// calls counts the placements that have not been released.
	calls int
	// longest is the most context that any of those calls may need.
	longest int
	// unreadable is the address of a store that a decode node failed to read, at unreadableAt.
	unreadable   string
	unreadableAt time.Time
}

// join adds a member and starts watching it. The caller holds r.mu.
func (r *roster) join(id identity, name string, static bool) error {
	m := &member{identity: id, static: static, name: name, down: errors.New("not reached yet")}
	m.history.since = time.Now()
	if _, _, err := splitAddress(id.address); err != nil && (!static || !strings.HasPrefix(id.address, "unix:")) {
		return err
	}
	if err := r.connect(m); err != nil {
		return err
	}
	m.work, m.endWork = context.WithCancelCause(r.ctx)
	r.all = append(r.all, m)
	slices.SortStableFunc(r.all, func(a, b *member) int { return slices.Index(roles, a.role) - slices.Index(roles, b.role) })
	r.notifyChange()
	r.watchers.Go(func() { r.watch(m) })
	return nil
}

func (r *roster) connect(m *member) error {
	conn, err := r.shared().Credentials.Dial(m.address,
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)))
	if err == nil {
		m.conn = conn
	}
	return err
}

// staleListing is how long etcd or DNS may go on listing a process that has gone.
const staleListing = 30 * time.Second

// removeIfGone takes out a member that no source lists, if it is silent, or if what answers
// may be a stranger that has been given its address. The caller holds r.mu.
func (r *roster) removeIfGone(m *member, silent bool) bool {
	if m.static || slices.ContainsFunc(r.sources, func(s *source) bool {
		_, listed := s.listed[m.identity]
		return listed
	}) {
		m.listedAt = time.Now()
		return false
	}
	// A new process at the address is ours if it stayed listed for longer than a stale
	// listing lasts, or if it registered itself.
	stayedListed := m.listedAt.Sub(m.replacedAt) > staleListing
	registered := m.replacedAt.Sub(m.registeredAt) < 2*beatTimeout
	known := m.replacedAt.IsZero() || stayedListed || registered
	if known && !silent {
		return false
	}
	slog.Info("process has left the pool", "name", m.name, "address", m.address)
	if m.role == Decode && m.loads.last != nil && m.pool != nil {
		m.pool.lostLoads += m.loads.failed + 1
	}
	r.all = slices.DeleteFunc(r.all, func(other *member) bool { return other == m })
	m.down = errors.New("it has left")
	r.noteDeparture(m)
	r.notifyChange()
	return true
}
