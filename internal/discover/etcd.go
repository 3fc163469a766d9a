package discover

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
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
	// User and Password may be empty, and TLS nil.
	User, Password string
	TLS            *tls.Config
}

// Member is a process that has registered.
type Member struct{ Role, Address string }

func (e Etcd) folder() string { return path.Join("/", e.Prefix, "members") + "/" }

// sessions runs f with a new client each time that it fails, until ctx ends. A client
// that has been cut off could wait minutes before it tried again.
func (e Etcd) sessions(ctx context.Context, f func(*clientv3.Client) error, failed func(error)) {
	repeat(ctx, etcdPause, func() {
		client, err := clientv3.New(clientv3.Config{
			Endpoints: e.Endpoints, Username: e.User, Password: e.Password, TLS: e.TLS,
			DialTimeout: callTimeout, DialOptions: []grpc.DialOption{grpc.WithNoProxy()}, Logger: zap.NewNop(),
		})
		if err == nil {
			err = f(client)
			_ = client.Close()
		}
		if errors.Is(err, context.DeadlineExceeded) {
			err = fmt.Errorf("no answer from %s", strings.Join(e.Endpoints, ", "))
		}
		if ctx.Err() == nil {
			failed(err)
		}
	})
}

// Register keeps a member listed until ctx ends, and then takes it out.
func (e Etcd) Register(ctx context.Context, m Member) {
	warned := false
	e.sessions(ctx, func(client *clientv3.Client) error {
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
			_, _ = client.Revoke(call, lease.ID) // or it runs out
		}
		return errors.New("the lease has ended")
	}, func(err error) {
		if !warned {
			slog.Warn("not registered in etcd, and trying again", "cause", err)
		}
		warned = true
	})
}

// Watch reports all members whenever they change, or why they are unknown, until ctx ends.
func (e Etcd) Watch(ctx context.Context, report func([]Member, error)) {
	e.sessions(ctx, func(client *clientv3.Client) error { return e.follow(ctx, client, report) }, func(err error) { report(nil, err) })
}

func (e Etcd) follow(ctx context.Context, client *clientv3.Client, report func([]Member, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	list := func(options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return client.Get(ctx, e.folder(), append(options, clientv3.WithPrefix())...)
	}
	first, err := list()
	if err != nil {
		return err
	}
	keys := map[string]bool{}
	for _, kv := range first.Kvs {
		keys[string(kv.Key)] = true
	}
	report(e.members(keys), nil)
	// A watch that is cut off is as silent as a quiet one.
	go func() {
		repeat(ctx, callTimeout, func() {
			if _, err := list(clientv3.WithCountOnly()); err != nil {
				cancel()
			}
		})
	}()
	for changes := range client.Watch(clientv3.WithRequireLeader(ctx), e.folder(), clientv3.WithPrefix(), clientv3.WithRev(first.Header.Revision+1)) {
		if err := changes.Err(); err != nil {
			return err
		}
		for _, event := range changes.Events {
			if keys[string(event.Kv.Key)] = true; event.Type == clientv3.EventTypeDelete {
				delete(keys, string(event.Kv.Key))
			}
		}
		report(e.members(keys), nil)
	}
	return context.DeadlineExceeded
}

func (e Etcd) members(keys map[string]bool) (members []Member) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		role, address, _ := strings.Cut(strings.TrimPrefix(key, e.folder()), "/")
		members = append(members, Member{role, address})
	}
	return members
}
