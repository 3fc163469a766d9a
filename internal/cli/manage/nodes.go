package manage

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/cli/text"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Nodes shows the pool's nodes and stores.
func Nodes(ctx context.Context, c Client) error {
	pool, err := c.nodes(ctx)
	if err != nil {
		return err
	}
	return c.print(pool, func(p *present.Printer) {
		for _, warning := range pool.Warnings {
			slog.Warn(text.Plain(warning))
		}
		p.Nodes(pool)
	})
}

func (c Client) nodes(ctx context.Context) (gateway.Nodes, error) {
	var pool gateway.Nodes
	err := c.call(ctx, get("/v1/nodes"), struct{}{}, &pool)
	return pool, err
}

// DrainConfig says which node Drain acts on.
type DrainConfig struct {
	// Node is a name or an address.
	Node string
	// Timeout is how long the node's requests may go on, before they move to other nodes.
	Timeout time.Duration
	// Undo puts the node back in service.
	Undo bool
}

// Drain takes a node out of service, and waits until it is empty.
func Drain(ctx context.Context, c Client, config DrainConfig) error {
	request := gateway.DrainRequest{Node: config.Node, TimeoutSeconds: new(config.Timeout.Seconds()), Undo: config.Undo}
	var target gateway.DrainResponse
	if err := c.call(ctx, mutation("/v1/nodes/drain"), request, &target); err != nil {
		return err
	}
	overdue := time.After(config.Timeout + 5*time.Second)
	for {
		pool, err := c.nodes(ctx)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(pool.Nodes, func(n nodepool.Status) bool { return n.Address == target.Address })
		if at < 0 || pool.Nodes[at].State == nodepool.Down {
			return fmt.Errorf("%s has stopped answering", target.Name)
		}
		n := pool.Nodes[at]
		draining := n.State == nodepool.Draining
		if config.Undo && !draining {
			return c.print(n, func(p *present.Printer) { p.Line("%s takes work again.", n.Name) })
		}
		if !config.Undo && draining && n.Running+n.Queued == 0 {
			return c.print(n, func(p *present.Printer) { p.Line("%s is empty. Stop it, or bring it back with --undo.", n.Name) })
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is still draining", n.Name)
		case <-overdue:
			slog.Info("still waiting, as no other node can take its requests", "requests", n.Running+n.Queued)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
