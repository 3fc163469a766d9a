package main

import (
	"cmp"
	"context"
	"log/slog"

	"github.com/terrace-kv/terrace/internal/cluster"
	"github.com/terrace-kv/terrace/internal/gateway"
)

type gatewayCmd struct {
	Model   modelFlags   `embed:""`
	Decode  []string     `required:"" placeholder:"HOST:PORT" help:"The decode nodes."`
	Prefill []string     `placeholder:"HOST:PORT" help:"The prefill nodes."`
	Store   []string     `placeholder:"HOST:PORT" help:"The stores, for /health and cache statistics."`
	Gateway gatewayFlags `embed:""`
	Listen  hostFlags    `embed:""`
	Port    uint16       `default:"8000" help:"The HTTP port, or 0 for any."`
	Stop    stopFlags    `embed:""`
}

func (c *gatewayCmd) Run(ctx context.Context) error {
	l, err := c.Listen.listen("port", c.Port, mainFD)
	if err != nil {
		return err
	}
	dir, config, err := c.Model.resolve(ctx, false)
	if err != nil {
		return err
	}
	model, err := gateway.LoadModel(gateway.ModelConfig{
		Dir: dir, Name: cmp.Or(c.Gateway.ServedModelName, c.Model.Model), Vocab: config.Vocab, EOS: config.EOS,
		Dummy: c.Model.dummy(), Override: c.Gateway.OverrideGenerationConfig,
	})
	if err != nil {
		return err
	}
	pool, err := cluster.New(cluster.Config{Prefill: c.Prefill, Decode: c.Decode, Stores: c.Store, RemotePrefillMin: c.Gateway.RemotePrefillMin})
	if err != nil {
		return err
	}
	s := newHTTPServer(gateway.New(gateway.Config{Model: model, Pool: pool, APIKey: c.Gateway.APIKey, Metrics: newRegistry()}))
	slog.Info("listening", "url", "http://"+l.Addr().String())
	err = serveUntil(ctx, func() error { return s.Serve(l) })

	// Closing the pool ends the requests that remain, each with an error.
	drain, cancelDrain := c.Stop.share(0.6)
	defer cancelDrain()
	context.AfterFunc(drain, pool.Close)
	last, cancelLast := c.Stop.share(0.9)
	defer cancelLast()
	_ = s.Shutdown(last) // exiting closes what is still open
	return err
}
