// Package service runs a whole gateway process: it loads the models' tokenizers and templates,
// connects to the pool, serves package gateway's routes, and drains them at the end.
package service

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/local"
	"github.com/terrace-kv/terrace/internal/cluster/member"
	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/cluster/supervise"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Config describes a gateway.
type Config struct {
	Options Options
	Models  Models

	// Decode, Prefill and Stores are addresses. Cluster's etcd may list more.
	Decode, Prefill, Stores []string
	Cluster                 member.Cluster

	Listen          member.Listen
	Port            uint16
	ShutdownTimeout member.ShutdownTimeout
}

// Validate checks that the settings go together. Options has a Validate of its own.
func (c Config) Validate() error {
	if len(c.Decode)+len(c.Cluster.Etcd) == 0 {
		return errors.New("missing flags: --decode=HOST:PORT or --etcd=URL")
	}
	return c.Models.Validate()
}

// Run serves until ctx ends, and then lets requests finish within the shutdown timeout.
func Run(ctx context.Context, c Config) error {
	credentials, etcd, err := c.Cluster.Load()
	if err != nil {
		return err
	}
	security := c.Options.Security
	listener, err := security.Listen(c.Listen, c.Port)
	if err != nil {
		return err
	}
	models, err := c.Models.load(ctx, c.Options)
	if err != nil {
		return err
	}
	needs := c.Models.needs(models)
	registry := member.NewRegistry()
	poolConfig := nodepool.Config{
		Prefill: c.Prefill, Decode: c.Decode, Stores: c.Stores, Etcd: etcd, Credentials: credentials,
		Model: needs[0].Name, Vocab: needs[0].Vocab, Engine: needs[0].Engine, Extra: needs[1:],
		RemotePrefillMin: c.Options.RemotePrefillMin, RestartWait: c.Options.RestartWait, Metrics: registry,
	}
	var histories func() map[string]supervise.History
	if c.Listen.Inherit {
		histories = local.Histories()
		poolConfig.Supervised = local.Expected(c.Decode)
	}
	pool, err := nodepool.New(poolConfig)
	if err != nil {
		return err
	}
	watch := func(files reload.Files) error { return files.Watch(ctx) }
	keys, err := security.keys(watch)
	if err != nil {
		return err
	}
	hosts, err := link.ParseHosts(security.HostNames(c.Listen.Host, listener))
	if err != nil {
		return err
	}
	memory := c.Options.requestMemory()
	go limitHeap(ctx, memory)
	log := reqlog.NewRecorder(pool, credentials, registry)
	handler := gateway.New(gateway.Config{
		Model: models[0], ExtraModels: models[1:], Pool: pool,
		Log: log, Metrics: registry, MaxBodyBytes: int64(c.Options.MaxBodySize), MemoryBytes: memory,
		Keys: keys, AllowedHosts: hosts, Histories: histories,
	})
	server := link.NewHTTPServer(handler, link.StallTimeout)
	server.TLSConfig, err = security.tls(watch)
	if err != nil {
		return err
	}
	slog.Info("listening", "url", security.Scheme()+"://"+listener.Addr().String())
	err = member.ServeUntil(ctx, func() error {
		if server.TLSConfig != nil {
			return server.ServeTLS(listener, "", "")
		}
		return server.Serve(listener)
	})
	shutDown(c.ShutdownTimeout, server, pool, log)
	return err
}

// shutDown lets requests finish, ends those that remain, and then flushes the request log.
func shutDown(timeout member.ShutdownTimeout, server *http.Server, pool *nodepool.Pool, log *reqlog.Recorder) {
	drain, cancelDrain := timeout.Share(0.6)
	defer cancelDrain()
	context.AfterFunc(drain, pool.Close) // which ends each remaining request with an error

	replies, cancelReplies := timeout.Share(0.8)
	defer cancelReplies()
	_ = server.Shutdown(replies) // exiting closes what is still open

	flush, cancelFlush := timeout.Share(0.1)
	defer cancelFlush()
	log.Close(flush)
}
