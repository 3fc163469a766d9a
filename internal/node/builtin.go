package node

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/transfer/wire"
)

// Builtin is Terrace's own engine, on one GPU or the CPU.
type Builtin struct {
	Source  Source
	Devices Devices
	Options Options
	// DeviceCache is nil to size the device tier from free memory.
	DeviceCache *machine.Size
	// MemFraction is the share of a GPU's memory that may be in use.
	MemFraction float64
}

// Serve implements Engine. If ctx ends while the model loads, it exits the process.
func (b Builtin) Serve(ctx context.Context, n *Node) error {
	// Gateways hear of the node while it loads, so that they keep replies waiting for it.
	endLoading, err := ServeLoading(n.Member.Listener, n.Member.Credentials, LoadingError(n.Role.Name, "", n.Config.ServedName))
	if err != nil {
		return err
	}
	var loaded atomic.Bool
	leave := n.Join(loaded.Load)
	defer leave()
	// Loading can't be interrupted, and leaves nothing to save.
	cancelExit := context.AfterFunc(ctx, func() {
		leave()
		os.Exit(0)
	})
	config, err := b.load(ctx, n)
	cancelExit()
	if err != nil {
		return err
	}

	credentials := n.Member.Credentials
	options := kvstore.Options{Transport: n.Config.Transport, Device: config.Device, Token: credentials.Token, TLS: credentials.TLS}
	store, err := kvstore.Dial(n.Config.Store, options)
	if err != nil {
		return err
	}
	others := peers.NewClients(options)
	config.Store = store
	config.Peer = others.Dial
	config.Metrics = n.Member.Registry
	loop, err := batch.New(config)
	if err != nil {
		return err
	}
	n.Server.AddLoop(n.Role, n.Config.Name, loop)
	endLoading()
	loaded.Store(true)
	slog.Info("node is ready", "kernels", config.Namespace.Kernels, "context", config.Context,
		"device_cache", machine.Size(config.Blocks*config.Layout.BlockBytes()))
	if layout := &config.Layout; layout.HasState() {
		slog.Info("each running request holds its recurrent state and a snapshot of it",
			"snapshot", machine.Size(layout.PageBytes(engine.StateGroup)),
			"most_running", min(config.Limits.Running, config.Blocks/batch.Blocks(layout, 1, 1)))
	}
	if err := n.Server.Run(ctx, n.Member.Listener, loop.Failed()); err != nil {
		return err // closing anything would wait for the device
	}

	flush, cancel := n.Config.Member.ShutdownTimeout.Share(flushShare)
	defer cancel()
	n.Drain()
	loop.Close(flush)
	config.Runner.Close()
	others.Close()
	return store.Close()
}

// load fetches the model and puts it on its device. The result lacks a store and metrics.
func (b Builtin) load(ctx context.Context, n *Node) (batch.Config, error) {
	m, local, err := b.Source.Open(ctx)
	if err != nil {
		return batch.Config{}, err
	}
	defer m.Close()
	if !n.Role.Samples { // it still writes a draft model's KV, but drafts nothing
		m.Program.Draft = nil
		b.Options.Ngram = false
	}
	plan, err := b.Devices.Plan(m, b.Options)
	if err != nil {
		return batch.Config{}, err
	}
	if _, _, err := plan.Budget(1, b.MemFraction, b.DeviceCache, new(machine.Size)); err != nil {
		return batch.Config{}, err
	}
	if plan.GPU != nil {
		slog.Info("loading the model", "gpu", plan.GPU.Index, "card", plan.GPU.Name)
		n.Member.Registry.MustRegister(plan.GPU.Metrics())
	}
	config, err := plan.Load()
	if err != nil {
		return batch.Config{}, err
	}
	name := n.Config.ServedName
	config.ServedName = name
	config.ModelName = strings.ToValidUTF8(name[max(len(name)-wire.MaxModelBytes, 0):], "")
	vocab := config.Vocab
	config.Tokenizer = func() (*tokenizer.Tokenizer, error) {
		t, _, err := tokenizer.Open(local.Model, local.Dummy, vocab)
		return t, err
	}
	return config, nil
}
