// Package serve runs the serve command. It fixes every automatic choice for this machine,
// and hands the resulting processes to package local.
package serve

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/local"
	"github.com/terrace-kv/terrace/internal/cluster/logs"
	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/cluster/member"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/gateway/service"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/external"
)

// Config describes a pool on this host.
type Config struct {
	Listen  member.Listen
	Port    uint16
	Gateway service.Options

	// Models has the default model first.
	Models []Model
	// RAMCache is nil to be chosen for this machine.
	RAMCache *machine.Size

	LogLevel        slog.Level
	ShutdownTimeout time.Duration
	// Arguments spells out the children's flags for a plan.
	Arguments func(Plan) Arguments
}

// Model describes one model and its nodes.
type Model struct {
	Gateway service.Model
	// Node is the engine of each node, before it has been given a device.
	Node node.Builtin
	// External, if not nil, takes the built-in engine's place. Of Node, only Devices then counts.
	External *external.Options
	Decode   int
	// Prefill is nil to be chosen for this machine.
	Prefill *int
}

// Arguments are the children's flags, without their names and addresses.
type Arguments struct {
	Store, Gateway []string
	// Nodes has those of each node of each model, in the plan's order.
	Nodes [][][]string
}

// Run runs the pool until ctx ends, and prints a first request to try once it is ready.
func Run(ctx context.Context, c Config) error {
	security := c.Gateway.Security
	api, err := security.Listen(c.Listen, c.Port)
	if err != nil {
		return err
	}
	plan, err := c.plan(ctx)
	if err != nil {
		return err
	}
	plan.DrainTimeout = time.Duration(local.DrainShare * float64(c.ShutdownTimeout))
	plan.AllowedHosts = security.HostNames(c.Listen.Host, api)
	args := c.Arguments(plan)
	decode, prefill := c.nodes(plan, args)
	return local.Run(ctx, local.Config{
		Store: args.Store, Decode: decode, Prefill: prefill,
		Gateway: local.Gateway{
			Args: args.Gateway, Listener: api, Scheme: security.Scheme(),
			APIKey: security.APIKey, AdminAPIKey: security.AdminAPIKey, AdminAPIKeyFile: security.AdminAPIKeyFile,
			Guarded: security.HasClientKeys() || security.HasAdminKeys(),
		},
		LogLevel: c.LogLevel, ShutdownTimeout: c.ShutdownTimeout, MaxFailedLoads: nodepool.MaxFailedLoads,
		OnReady: func(url string) { announce(url, c.served(), security.HasClientKeys()) },
	})
}

// nodes returns those of all models, by role.
func (c Config) nodes(plan Plan, args Arguments) (decode, prefill []local.Node) {
	for i, m := range c.Models {
		for j, placement := range plan.Models[i].Nodes {
			n := local.Node{Args: args.Nodes[i][j], Env: placement.Env}
			if m.External != nil {
				n.External = true
				n.EngineArgs = m.External.Launch.Args
			}
			if j < m.Decode {
				decode = append(decode, n)
			} else {
				prefill = append(prefill, n)
			}
		}
	}
	return decode, prefill
}

func announce(url string, models service.Models, keyed bool) {
	var names []string
	for _, m := range models {
		names = append(names, m.Name())
	}
	if logs.Format() == logs.JSON {
		slog.Info("serving", "models", names, "url", url)
		return
	}
	authorization := ""
	if keyed {
		authorization = ` -H "Authorization: Bearer $TERRACE_API_KEY"`
	}
	fmt.Printf("\nTerrace is serving %s at %s. Try:\n\n", strings.Join(names, ", "), url)
	fmt.Printf("curl %s/v1/chat/completions%s -H 'Content-Type: application/json' -d '%s'\n\n", url, authorization,
		`{"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 64}`)
	fmt.Printf("The status page is %s/ui\n\n", url)
}
