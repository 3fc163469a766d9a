package nodepool

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/status"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// MaxFailedLoads is how many loads in a row must fail before requests stop waiting for the next.
const MaxFailedLoads = 2

var errLoading = errors.New("it is loading its model")

// loads follows a node's attempts to load its model, since it was last ready.
type loads struct {
	// last is the latest attempt, or nil, and seenAt is when it last answered.
	last   *pb.Loading
	seenAt time.Time
	// failed counts the attempts before that one.
	failed int
	// awaitedAt is when the node was last known to be on its way to serving this gateway's replies.
	awaitedAt time.Time
}

// loadingDetail is nil unless the error is the answer of a node that is loading.
func loadingDetail(err error) *pb.Loading {
	for _, detail := range status.Convert(err).Details() {
		if loading, ok := detail.(*pb.Loading); ok {
			return loading
		}
	}
	return nil
}

// onLoading updates a node that answered that it is loading. The caller holds r.mu.
func (r *roster) onLoading(m *member, loading *pb.Loading) {
	r.pair(m, loading.GetServedModelName())
	p := r.poolOf(m)
	now := time.Now()
	isNew := m.loads.last == nil || m.loads.last.GetAttempt() != loading.GetAttempt()
	if isNew && m.loads.last != nil {
		m.loads.failed++
	}
	if isNew && m.route != nil {
		m.replacedAt = now
	}
	m.loads.last = loading
	m.loads.seenAt = now
	m.history.onLoading(loading.GetAttempt(), now)
	r.noteReturn(m)
	m.suspect = false

	mismatch := p.checkModel(loading.GetEngine(), loading.GetServedModelName())
	switch role := Role(loading.GetRole()); {
	case role != m.role:
		r.setDown(m, fmt.Errorf("it is a %s node", role))
	case mismatch != nil:
		r.setDown(m, fmt.Errorf("it is loading, and will be unpaired: %w", mismatch))
	case p.crashLooping(m):
		r.setDown(m, errors.New("it is loading its model again, after several attempts that failed"))
		if isNew {
			r.notifyChange()
		}
	default:
		m.loads.awaitedAt = now
		r.setDown(m, errLoading)
	}
}

// crashLooping also counts the loads that failed at other addresses, since an
// orchestrator may give each attempt a new one. The caller holds p.mu.
func (p *Pool) crashLooping(m *member) bool {
	return m.loads.last != nil && m.loads.failed+p.lostLoads >= MaxFailedLoads
}

// patience is RestartWait, but long enough for the next heartbeat's answer.
func (p *Pool) patience() time.Duration { return max(p.config.RestartWait, 2*beatTimeout) }

// awaitedUntil is when a request should give up on a decode node, as far as is known now,
// and no sooner than earliest. The caller holds p.mu.
func (p *Pool) awaitedUntil(earliest time.Time) time.Time {
	until := earliest
	for _, m := range p.members {
		end := m.loads.awaitedAt.Add(p.patience())
		if m.role == Decode && !p.crashLooping(m) && end.After(until) {
			until = end
		}
	}
	return until
}
