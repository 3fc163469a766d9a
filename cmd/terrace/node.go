package main

import (
	"context"
	"log/slog"
	"os"

	"google.golang.org/grpc"

	"github.com/terrace-kv/terrace/decode"
	"github.com/terrace-kv/terrace/internal/batch"
	"github.com/terrace-kv/terrace/internal/budget"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/prefill"
)

type (
	prefillCmd struct{ nodeCmd }
	decodeCmd  struct{ nodeCmd }
)

func (c *prefillCmd) Run(ctx context.Context) error { return c.run(ctx, prefill.Register) }
func (c *decodeCmd) Run(ctx context.Context) error  { return c.run(ctx, decode.Register) }

type nodeCmd struct {
	Model modelFlags `embed:""`
	Store string     `required:"" placeholder:"HOST:PORT" help:"The gRPC address of this host's store."`
	Name  string     `placeholder:"NAME" help:"The node's name in responses (default: its role and its place in the gateway's list)."`
	Node  nodeFlags  `embed:""`
	RPC   rpcFlags   `embed:""`
	Stop  stopFlags  `embed:""`
}

func (c *nodeCmd) run(ctx context.Context, register func(grpc.ServiceRegistrar, *batch.Loop)) error {
	l, registry, err := c.RPC.open()
	if err != nil {
		return err
	}
	// Loading can't be interrupted, and leaves nothing to save.
	loading := context.AfterFunc(ctx, func() { os.Exit(0) })
	config, err := c.load(ctx)
	loading()
	if err != nil {
		return err
	}
	defer config.Runner.Close()
	store, err := kvstore.Dial(c.Store, kvstore.Options{Transport: c.Node.Transport, Device: config.Device})
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	config.Store, config.Metrics = store, registry
	loop, err := batch.New(config)
	if err != nil {
		return err
	}
	s := node.NewServer(c.Name, loop)
	register(s, loop)
	slog.Info("node is ready", "kernels", config.Namespace.Kernels, "context", config.Context,
		"device_cache", machine.Size(config.Blocks*config.Layout.BlockBytes()))
	err = serveUntil(ctx, func() error { return s.Serve(l) })

	drain, cancelDrain := c.Stop.share(0.6)
	defer cancelDrain()
	flush, cancelFlush := c.Stop.share(0.9)
	defer cancelFlush()
	s.Shutdown(drain, flush)
	return err
}

func (c *nodeCmd) load(ctx context.Context) (batch.Config, error) {
	plan, _, err := c.Model.plan(ctx, c.Node.options())
	if err != nil {
		return batch.Config{}, err
	}
	defer plan.Model.Close()
	if _, _, err := fit(plan, 1, c.Node.DeviceCache, new(machine.Size)); err != nil {
		return batch.Config{}, err
	}
	return plan.Load()
}

// fit divides this host's memory between nodes that follow the plan and a RAM tier.
func fit(plan *node.Plan, nodes int, deviceCache, ramCache *machine.Size) (device, ram machine.Size, err error) {
	d, r, err := splitMemory(budget.Request{
		Nodes: nodes, Footprint: plan.Footprint(), Context: plan.CacheBytes(plan.Context),
		DeviceCache: (*int64)(deviceCache), RAMCache: (*int64)(ramCache),
	})
	if err == nil {
		err = plan.Fit(d)
	}
	return machine.Size(d), machine.Size(r), err
}
