// Package service runs a whole gateway process: it loads the model's tokenizer and template,
// connects to the pool, serves package gateway's routes, and drains them at the end.
package service

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/local"
	"github.com/terrace-kv/terrace/internal/cluster/member"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/hub"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// Config describes a gateway.
type Config struct {
	Options Options

	// Model is a folder or a Hugging Face id. With an external engine it is only a name.
	Model, Revision string
	// Dummy says that the nodes have random weights, so the folder may lack a tokenizer.
	Dummy bool
	// Engine is sglang, vllm, or empty for the built-in engine.
	Engine string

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
	options, _ := c.Options.chat()
	options.ForgetReplies = false // with an external engine, no reply is remembered anyway
	if c.Engine != "" && (options != chat.Options{} || c.Options.OverrideGenerationConfig != "") {
		return errors.New("the template, the parsers and the sampling defaults are the engine's; give it those flags after the nodes' --")
	}
	return nil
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
	served, err := c.loadModel(ctx)
	if err != nil {
		return err
	}
	served.SortTools = c.Options.SortTools
	registry := member.NewRegistry()
	poolConfig := nodepool.Config{
		Prefill: c.Prefill, Decode: c.Decode, Stores: c.Stores, Etcd: etcd, Credentials: credentials,
		Model: served.Name, Engine: c.Engine,
		RemotePrefillMin: c.Options.RemotePrefillMin, RestartWait: c.Options.RestartWait, Metrics: registry,
	}
	if c.Engine == "" {
		poolConfig.Vocab = served.Vocab
	}
	if c.Listen.Inherit {
		poolConfig.Supervised = local.Expected(c.Decode)
	}
	pool, err := nodepool.New(poolConfig)
	if err != nil {
		return err
	}
	tenants, err := security.tenants()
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
		Model: served, Pool: pool, Log: log, Metrics: registry, MaxBodyBytes: int64(c.Options.MaxBodySize), MemoryBytes: memory,
		APIKey: security.APIKey, Tenants: tenants, AdminKey: security.AdminAPIKey, AllowedHosts: hosts,
	})
	server := link.NewHTTPServer(handler, link.StallTimeout)
	server.TLSConfig, err = security.tls()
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

// loadModel reads what the gateway needs of the model. It downloads no weights.
func (c Config) loadModel(ctx context.Context) (*gateway.Model, error) {
	name := cmp.Or(c.Options.ServedModelName, c.Model)
	if c.Engine != "" {
		return gateway.ExternalModel(name), nil
	}
	dir, err := hub.Resolve(ctx, c.Model, hub.Options{Revision: c.Revision, Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	options, err := c.Options.chat()
	if err != nil {
		return nil, err
	}
	served, err := gateway.LoadModel(gateway.ModelConfig{
		Dir: dir, Name: name, Vocab: config.Vocab, EOS: config.EOS, Dummy: c.Dummy,
		Override: c.Options.OverrideGenerationConfig, Chat: options,
	})
	if err != nil {
		return nil, err
	}
	if served.Template != nil {
		logFormats(slog.Default(), served.Template)
	}
	return served, nil
}

// logFormats says how replies are parsed, and warns if the model may not know that form of calls.
func logFormats(log *slog.Logger, template *chat.Template) {
	log.Info("chat formats", template.Describe()...)
	if cause := template.Fallback(); cause != "" {
		log.Warn("tool calls use a fallback form, which the model may not have been trained on", "form", template.Calls.Name, "cause", cause)
	}
}
