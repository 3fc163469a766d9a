package nodepool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// A process that is frozen or cut off closes nothing, and gRPC's own pings take 10 s
// or more to notice. So the pool asks, and gives up on the second unanswered beat.
//
// A gateway that is itself overloaded hears from nobody, and moving requests would make that
// worse. So the pool gives up only if another member answers quickly, or after longSilence.
const (
	beatInterval = 250 * time.Millisecond
	beatTimeout  = 1250 * time.Millisecond
	longSilence  = 10 * time.Second
	// downInterval is the time between beats to a member that is down. Requests may be waiting for it.
	downInterval = 50 * time.Millisecond
)

var (
	errSilent   = errors.New("it does not answer")
	errDraining = errors.New("it is draining")
)

// beat is a process's answer to one heartbeat.
type beat struct {
	health healthpb.HealthCheckResponse_ServingStatus
	about  *pb.DescribeResponse // of a node
	stats  *pb.StatsResponse    // of a store
}

// watch keeps m's state current until it leaves or the pool closes. Only it replaces m.conn and m.about.
func (r *roster) watch(m *member) {
	defer func() {
		m.endWork(nil)
		_ = m.conn.Close()
	}()
	for {
		asked := time.Now()
		b, err := m.ask(r.ctx, m.conn, m.about)
		if r.ctx.Err() != nil {
			return
		}
		loading := loadingDetail(err)
		supervised := err != nil && m.role == Decode && r.shared().Supervised != nil && r.shared().Supervised(m.address)
		r.mu.Lock()
		if supervised {
			m.loads.awaitedAt = time.Now()
		}
		switch {
		case err == nil:
			r.onHeartbeat(m, b)
			if time.Since(asked) < beatTimeout/2 {
				r.quickAnswerAt = asked
			}
		case loading != nil:
			r.onLoading(m, loading)
		default:
			r.onMissedHeartbeat(m, asked, err)
		}
		silent := err != nil && loading == nil && !m.suspect
		if r.removeIfGone(m, silent) {
			r.mu.Unlock()
			return
		}
		pause := beatInterval
		if m.suspect || m.down != nil && err != nil {
			pause = downInterval
		}
		r.mu.Unlock()
		select {
		case <-r.ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// ask sends a heartbeat. last is the node's answer to the one before, if any.
func (id identity) ask(ctx context.Context, conn *grpc.ClientConn, last *pb.DescribeResponse) (b beat, err error) {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	health, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return b, err
	}
	b.health = health.GetStatus()
	if id.role == Store {
		b.stats, err = pb.NewStoreServiceClient(conn).Stats(ctx, &pb.StatsRequest{})
	} else {
		b.about, err = pb.NewNodeServiceClient(conn).Describe(ctx, &pb.DescribeRequest{Life: last.GetLife(), ServedCount: last.GetLoad().GetServedCount()})
	}
	return b, err
}

// onMissedHeartbeat updates a member whose heartbeat failed. The caller holds r.mu.
func (r *roster) onMissedHeartbeat(m *member, asked time.Time, err error) {
	if status.Code(err) != codes.DeadlineExceeded {
		// The calls under way have failed by themselves, or are being let finish.
		why := statusMessage(err)
		if status.Code(err) == codes.Unauthenticated && m.down != nil && m.down.Error() != why.Error() {
			slog.Warn("process refuses this gateway", "name", m.name, "address", m.address, "cause", why)
		}
		m.suspect = false
		r.setDown(m, why)
		return
	}
	if !m.suspect {
		m.suspect, m.silentAt = true, asked
		return
	}
	if r.quickAnswerAt.Before(asked) && time.Since(m.silentAt) < longSilence {
		return
	}
	m.suspect = false
	r.setDown(m, errSilent)
	m.moveWork(r.ctx, errSilent)
	// TCP would try the old connection less and less often.
	if old := m.conn; r.connect(m) == nil {
		go func() { _ = old.Close() }()
	}
}

// onHeartbeat updates a member from its answer. The caller holds r.mu.
func (r *roster) onHeartbeat(m *member, b beat) {
	moved := m.role != Store && r.pair(m, servedName(b.about))
	p := r.poolOf(m)
	restarted := m.route == nil || b.about.GetLife() != m.about.GetLife() || b.about.GetFingerprint() != m.about.GetFingerprint()
	// A process that was just seen loading has been counted as new already.
	if m.route != nil && (restarted || b.stats.GetEpoch() != m.storeEpoch) && time.Since(m.loads.seenAt) > 2*beatTimeout {
		m.replacedAt = time.Now()
	}
	m.loads = loads{awaitedAt: m.loads.awaitedAt}
	m.suspect = false
	m.storeEpoch = b.stats.GetEpoch()
	m.about = b.about
	m.name = cmp.Or(b.about.GetName(), m.name)
	m.history.onAnswer(cmp.Or(b.about.GetLife(), b.stats.GetEpoch()), cmp.Or(b.about.GetStartedUnixMillis(), b.stats.GetStartedUnixMillis()), time.Now())
	r.noteReturn(m)
	m.tiers = b.stats.GetTiers()
	if b.about.GetDevice() != nil {
		m.tiers = []*pb.TierStats{b.about.GetDevice()}
	}
	if restarted {
		m.route = &route.Node{Fingerprint: b.about.GetFingerprint()}
		if m.store != nil {
			m.route.Store = m.store.address
		}
	}
	if m.role != Store {
		r.findStore(m)
		r.router.Report(m.route, b.about.GetLoad())
	} else if m.down != nil {
		defer func() {
			for _, node := range r.all {
				r.findStore(node)
			}
		}()
	}
	switch role := Role(b.about.GetRole()); {
	case role != "" && role != m.role:
		r.setDown(m, fmt.Errorf("it is a %s node", role))
	case b.about.GetDraining() != nil:
		r.setDown(m, errDraining)
		replaceable := func(other *member) bool {
			return other.role == m.role && p.usable(other) && other.route.Fingerprint == m.route.Fingerprint && other.hasContextFor(m.longest)
		}
		if b.about.GetDraining().GetOverdue() && slices.ContainsFunc(p.members, replaceable) {
			m.moveWork(r.ctx, errDraining)
		}
	case m.role == Store && b.health != healthpb.HealthCheckResponse_SERVING: // a node's description is newer than its health
		r.setDown(m, fmt.Errorf("its health is %s", b.health))
	case m.down != nil || restarted || moved:
		m.down = nil
		m.epoch++
		slog.Info("process is up", "name", m.name, "address", m.address)
		if why := p.whyUnpaired(m); why != nil {
			slog.Warn("node is unpaired, and gets no work", "name", m.name, "address", m.address, "cause", why)
		}
		r.notifyChange()
	}
	if m.role == Decode && p.usable(m) {
		p.lostLoads = 0
	}
}

// findStore works out which store is a node's own. A store that the pool does not list
// is named by its epoch. The caller holds r.mu.
func (r *roster) findStore(m *member) {
	if m.role == Store || m.about == nil {
		return
	}
	epoch := m.about.GetStoreEpoch()
	m.route.StoreDown = epoch == 0
	if epoch == 0 || m.store != nil && m.store.down == nil && m.store.storeEpoch == epoch {
		return
	}
	if at := slices.IndexFunc(r.all, func(s *member) bool { return s.storeEpoch == epoch }); at >= 0 {
		m.store = r.all[at]
		m.route.Store = r.all[at].address
	} else {
		m.store = nil
		m.route.Store = fmt.Sprintf("%x", epoch)
	}
}

// moveWork ends the calls under way, whose requests then go elsewhere. The caller holds p.mu.
func (m *member) moveWork(pool context.Context, why error) {
	m.endWork(why)
	m.work, m.endWork = context.WithCancelCause(pool)
}

// setDown stops new work from going to m. The caller holds r.mu.
func (r *roster) setDown(m *member, why error) {
	was := m.down
	m.down = why
	if was != nil {
		return
	}
	level := slog.LevelWarn
	if errors.Is(why, errDraining) {
		level = slog.LevelInfo
	}
	slog.Log(r.ctx, level, "process is no longer ready", "name", m.name, "address", m.address, "cause", why)
	r.notifyChange()
}
