package discover

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

const (
	leaseSeconds = 10
	etcdPause    = 500 * time.Millisecond
)

// Etcd is a pool's place in an etcd cluster. A member is an empty key,
// PREFIX/members/ROLE/HOST:PORT, under a lease.
type Etcd struct {
	Endpoints []string
	Prefix    string
	// User and Password may be empty.
	User, Password string
	// TLS returns the configuration of each handshake. It is nil for plain HTTP.
	TLS func() *tls.Config
}

// renewedTLS lets a client that reconnects use certificates that are newer than itself.
type renewedTLS struct {
	credentials.TransportCredentials
	config func() *tls.Config
}

func (r renewedTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return credentials.NewTLS(r.config()).ClientHandshake(ctx, authority, conn)
}

func (r renewedTLS) Clone() credentials.TransportCredentials { return r }

// Member is a process that has registered.
type Member struct {
	Role, Address string
	// Lease is set by Follow, and is new each time that the process registers.
	Lease int64
}

func (e Etcd) folder() string { return path.Join("/", e.Prefix, "members") + "/" }

// withClient runs f with a new client each time that it fails, until ctx ends. A client
// that has been cut off could wait minutes before it tried again.
func (e Etcd) withClient(ctx context.Context, f func(*clientv3.Client) error, failed func(error)) {
	for pause := time.Duration(0); sleep(ctx, pause); {
		// The client turns every failure to connect into a bare timeout.
		var cause atomic.Value
		cause.Store("")
		recordCause := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			err := invoke(ctx, method, req, reply, conn, options...)
			cause.Store(status.Convert(err).Message())
			return err
		}
		options := []grpc.DialOption{grpc.WithNoProxy(), grpc.WithChainUnaryInterceptor(recordCause)}
		if e.TLS != nil {
			options = append(options, grpc.WithTransportCredentials(renewedTLS{credentials.NewTLS(nil), e.TLS}))
		}
		begun := time.Now()
		client, err := clientv3.New(clientv3.Config{
			Endpoints: e.Endpoints, Username: e.User, Password: e.Password, DialTimeout: callTimeout,
			DialOptions: options, Logger: zap.NewNop(),
		})
		if err == nil {
			err = f(client)
			_ = client.Close()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("cannot reach %s: %s", strings.Join(e.Endpoints, ", "), cause.Load())
		}
		if ctx.Err() == nil {
			failed(err)
		}
		// A refusal comes at once, and checking a password costs etcd a lot.
		pause = etcdPause
		if time.Since(begun) < callTimeout {
			pause = 10 * etcdPause
		}
	}
}

// Register keeps a member listed until ctx ends, and then takes it out.
func (e Etcd) Register(ctx context.Context, m Member) {
	warned := false
	e.withClient(ctx, func(client *clientv3.Client) error {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		lease, err := client.Grant(call, leaseSeconds)
		if err != nil {
			return err
		}
		if _, err := client.Put(call, e.folder()+m.Role+"/"+m.Address, "", clientv3.WithLease(lease.ID)); err != nil {
			return err
		}
		renewals, err := client.KeepAlive(ctx, lease.ID)
		if err != nil {
			return err
		}
		slog.Info("registered in etcd", "address", m.Address)
		for range renewals {
			warned = false
		}
		if ctx.Err() != nil {
			call, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_, _ = client.Revoke(call, lease.ID) // if this fails, the lease runs out
		}
		return errors.New("the lease has ended")
	}, func(err error) {
		if !warned {
			slog.Warn("not registered in etcd, and trying again", "cause", err)
		}
		warned = true
	})
}

// Follow reports all members, or why they are unknown, every second until ctx ends.
// A watch would go deaf if etcd were restored to an earlier revision.
func (e Etcd) Follow(ctx context.Context, report func([]Member, error)) {
	e.withClient(ctx, func(client *clientv3.Client) error {
		for {
			call, cancel := context.WithTimeout(ctx, callTimeout)
			list, err := client.Get(call, e.folder(), clientv3.WithPrefix())
			cancel()
			if err != nil {
				return err
			}
			members := make([]Member, len(list.Kvs))
			for i, kv := range list.Kvs {
				members[i].Lease = kv.Lease
				members[i].Role, members[i].Address, _ = strings.Cut(strings.TrimPrefix(string(kv.Key), e.folder()), "/")
			}
			report(members, nil)
			sleep(ctx, time.Second)
		}
	}, func(err error) { report(nil, err) })
}
