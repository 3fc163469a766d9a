package serve

import (
	"context"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/gateway/service"
	"github.com/terrace-kv/terrace/internal/node/budget"
)

// Plan holds the automatic choices. They are made once, so that all children agree and
// a restarted one is the same as the one before.
type Plan struct {
	// Models is in the order of Config.Models.
	Models       []ModelPlan
	AllowedHosts []string
	RAMCache     machine.Size
	// DrainTimeout is the shutdown timeout of the gateway and the nodes.
	DrainTimeout time.Duration
}

// ModelPlan holds the choices for one model.
type ModelPlan struct {
	// Model and DraftDir are folders, already downloaded. DraftDir may be empty.
	// For an external engine, which does its own downloads, Model is as the operator gave it.
	Model, DraftDir string
	// ContextLength is the longest that fits on every node. Zero leaves it to an external engine.
	ContextLength int
	// Nodes has the decode nodes and then the prefill nodes, which take the cards in turn.
	Nodes []Placement
}

// Placement says where one node runs.
type Placement struct {
	// Device is cpu or cuda, or auto for an external engine. With cuda, GPU has one card.
	Device string
	GPU    []int
	// DeviceCache is nil for an external engine, which finds its cards and settings in Env.
	DeviceCache *machine.Size
	Env         []string
}

// plan makes the automatic choices. What needs no download is checked first.
func (c Config) plan(ctx context.Context) (plan Plan, err error) {
	if err := c.served().Validate(); err != nil {
		return plan, usage(err)
	}
	plan.Models = make([]ModelPlan, len(c.Models))
	for i, m := range c.Models {
		if m.External == nil {
			continue
		}
		plan.Models[i], err = c.planExternal(i)
		if err != nil {
			return plan, usage(c.blame(i, err))
		}
	}
	ramCaches, err := c.planBuiltin(ctx, plan.Models)
	if err != nil {
		return plan, err
	}
	if len(ramCaches) > 0 {
		plan.RAMCache = slices.Min(ramCaches) // there is one store
		return plan, nil
	}
	_, ram, err := budget.SplitHost(budget.Request{RAMCache: (*int64)(c.RAMCache)})
	plan.RAMCache = machine.Size(ram)
	return plan, err
}

// served returns the models as the gateway will have them.
func (c Config) served() (all service.Models) {
	for _, m := range c.Models {
		all = append(all, m.Gateway)
	}
	return all
}

func (c Config) blame(model int, err error) error { return c.served().Blame(model, err) }

func usage(err error) error { return exit.With(exit.Usage, err) }
