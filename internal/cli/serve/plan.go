package serve

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/node"
)

// Plan holds the automatic choices. They are made once, so that all children agree and
// a restarted one is the same as the one before.
type Plan struct {
	// Model and DraftDir are folders, already downloaded. DraftDir may be empty.
	// For an external engine, which does its own downloads, Model is as the operator gave it.
	Model, DraftDir string
	ModelName       string
	AllowedHosts    []string
	RAMCache        machine.Size
	// ContextLength is the longest that fits on every node. Zero leaves it to an external engine.
	ContextLength int
	// DrainTimeout is the shutdown timeout of the gateway and the nodes.
	DrainTimeout time.Duration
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

// plan makes the automatic choices for either kind of engine.
func (c Config) plan(ctx context.Context) (Plan, error) {
	if c.External != nil {
		return c.planExternal()
	}
	return c.planBuiltin(ctx)
}

// planBuiltin fetches and checks the model, and divides the devices and the memory between the children.
func (c Config) planBuiltin(ctx context.Context) (Plan, error) {
	cards, err := c.Node.Devices.Cards()
	if err != nil {
		return Plan{}, err
	}
	m, folders, err := c.Node.Source.Open(ctx)
	if err != nil {
		return Plan{}, err
	}
	defer m.Close()

	nodes := c.Decode + c.prefillNodes(len(cards))
	plan := Plan{
		Model: folders.Model, DraftDir: folders.Draft, ContextLength: math.MaxInt, Nodes: make([]Placement, nodes),
	}
	ramCache := c.RAMCache
	devices := min(max(len(cards), 1), nodes) // the cards in use, or else the CPU
	for device := range devices {
		options := c.Node.Options
		placement := Placement{Device: "cpu"}
		if len(cards) > 0 {
			options.GPU = cards[device]
			placement = Placement{Device: "cuda", GPU: []int{options.GPU.Index}}
		}
		engine, err := node.NewPlan(m, options)
		if err != nil {
			return Plan{}, err
		}
		nodesHere := (nodes - device + devices - 1) / devices
		deviceCache, ram, err := engine.Budget(nodesHere, c.Node.MemFraction, c.Node.DeviceCache, ramCache)
		if err != nil {
			return Plan{}, err
		}
		if page := machine.Size(engine.PageBytes()); ram < page {
			what := "page"
			if engine.Layout.HasState() {
				what = "page or state snapshot"
			}
			return Plan{}, fmt.Errorf("--ram-cache %s is too small: one %s of this model needs %s", ram, what, page)
		}
		ramCache = &ram // there is one store, so later cards keep the first choice
		plan.ContextLength = min(plan.ContextLength, engine.Context)
		placement.DeviceCache = &deviceCache
		for i := device; i < nodes; i += devices {
			plan.Nodes[i] = placement
		}
	}
	plan.RAMCache = *ramCache
	return plan, nil
}

func (c Config) prefillNodes(cards int) int {
	switch {
	case c.Prefill != nil:
		return *c.Prefill
	case cards == 1:
		return 0
	}
	return 1
}
