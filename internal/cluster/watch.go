package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	maxMessageBytes = 64 << 20
	callTimeout     = 3 * time.Second // for Describe and Stats
	rewatchPause    = 50 * time.Millisecond
)

// member is one configured process.
type member struct {
	role    Role
	address string
	conn    *grpc.ClientConn

	// Guarded by Pool.mu.
	name          string
	down          error // nil while ready
	epoch         int   // times it has become ready, which tells a restart from the life before
	fingerprint   string
	contextLength int
	inFlight      int
	lastPick      uint64
}

func dial(address string) (*grpc.ClientConn, error) {
	if !strings.HasPrefix(address, "unix:") {
		if _, _, err := net.SplitHostPort(address); err != nil || strings.Contains(address, "/") {
			return nil, errors.New("expected HOST:PORT or unix:PATH")
		}
	}
	return grpc.NewClient(address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(),
		// gRPC's own back-off grows to two minutes, which would hide a restarted node.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 25 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		// A frozen process closes nothing. Only an unanswered ping reveals it.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
	)
}

// watch keeps m's state current until ctx ends.
func (p *Pool) watch(ctx context.Context, m *member) {
	for {
		err := p.follow(ctx, m)
		if ctx.Err() != nil {
			return
		}
		p.setDown(m, plain(err))
		select {
		case <-ctx.Done():
			return
		case <-time.After(rewatchPause):
		}
	}
}

// follow marks m ready and blocks for as long as it serves. It hangs up on a
// process that does not, because an open stream would hold up its graceful stop.
func (p *Pool) follow(ctx context.Context, m *member) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := healthpb.NewHealthClient(m.conn).Watch(ctx, &healthpb.HealthCheckRequest{})
	if err != nil {
		return err
	}
	for {
		health, err := stream.Recv()
		if err != nil {
			return err
		}
		if health.GetStatus() != healthpb.HealthCheckResponse_SERVING {
			return fmt.Errorf("its health is %s", health.GetStatus())
		}
		var about *pb.DescribeResponse
		if m.role != Store {
			if about, err = m.describe(ctx); err != nil {
				return err
			}
		}
		p.setReady(m, about)
	}
}

func (m *member) describe(ctx context.Context) (*pb.DescribeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return pb.NewNodeServiceClient(m.conn).Describe(ctx, &pb.DescribeRequest{})
}

func (p *Pool) setReady(m *member, about *pb.DescribeResponse) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m.down = nil
	m.epoch++
	m.name = cmp.Or(about.GetName(), m.name)
	m.fingerprint, m.contextLength = about.GetFingerprint(), int(about.GetContextLength())
	slog.Debug("process is ready", "name", m.name, "address", m.address)
	for _, other := range p.members {
		paired := m.role != other.role && m.role != Store && other.role != Store
		if paired && other.down == nil && other.fingerprint != m.fingerprint {
			slog.Warn("nodes differ in model or page format and will not be paired",
				string(m.role), m.name, string(m.role)+"_fingerprint", m.fingerprint,
				string(other.role), other.name, string(other.role)+"_fingerprint", other.fingerprint)
		}
	}
	p.announce()
}

func (p *Pool) setDown(m *member, why error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasReady := m.down == nil
	m.down = why
	if wasReady {
		slog.Warn("process is no longer ready", "name", m.name, "address", m.address, "cause", why)
		p.announce()
	}
}

// announce follows a change in who is ready. The caller holds p.mu.
func (p *Pool) announce() {
	smallest := 0
	for _, m := range p.members {
		if m.role == Decode && m.down == nil && (smallest == 0 || m.contextLength < smallest) {
			smallest = m.contextLength
		}
	}
	p.contextLength = cmp.Or(smallest, p.contextLength)
	close(p.changed)
	p.changed = make(chan struct{})
}

// plain strips gRPC's "rpc error: code = ..." from an error that people will read.
func plain(err error) error {
	return errors.New(status.Convert(err).Message())
}
