package serve

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/budget"
)

// onCPU stands for the CPU among the cards' indexes.
const onCPU = -1

// group is the nodes of one model on one device.
type group struct {
	// model is an index in Config.Models, and nodes has indexes in that model's ModelPlan.Nodes.
	model  int
	nodes  []int
	engine *node.Plan
}

// host deals out this machine's devices to the nodes that run the built-in engine.
type host struct {
	// cards has the result of each search for cards, so that none is made or logged twice.
	cards map[string][]*gpu.Device
	// dealt counts the nodes that each search's cards have been given.
	dealt map[string]int
	// groups has those of each device, by the card's index.
	groups map[int][]group
}

// planBuiltin fetches and checks the models that the built-in engine runs, and divides the devices and
// the memory between their nodes. It returns the RAM tier that each device's division leaves.
func (c Config) planBuiltin(ctx context.Context, plans []ModelPlan) (ramCaches []machine.Size, err error) {
	h := host{cards: map[string][]*gpu.Device{}, dealt: map[string]int{}, groups: map[int][]group{}}
	for i, m := range c.Models {
		if m.External != nil {
			continue
		}
		closeModel, err := h.place(ctx, c, i, &plans[i])
		if err != nil {
			return nil, c.blame(i, err)
		}
		defer closeModel()
	}
	for _, device := range slices.Sorted(maps.Keys(h.groups)) {
		ram, err := c.divideMemory(device, h.groups[device], plans)
		if err != nil {
			return nil, err
		}
		ramCaches = append(ramCaches, ram)
	}
	return ramCaches, nil
}

// place opens a model and gives each of its nodes a device. The nodes of all models take the cards in turn.
func (h host) place(ctx context.Context, c Config, index int, plan *ModelPlan) (closeModel func(), err error) {
	m := c.Models[index]
	search := fmt.Sprint(m.Node.Devices)
	if _, searched := h.cards[search]; !searched {
		h.cards[search], err = m.Node.Devices.Cards()
		if err != nil {
			return nil, err
		}
	}
	cards, err := c.withoutExternal(m, h.cards[search])
	if err != nil {
		return nil, err
	}
	opened, folders, err := m.Node.Source.Open(ctx)
	if err != nil {
		return nil, err
	}
	nodes := m.Decode + m.prefillNodes(len(cards))
	*plan = ModelPlan{Model: folders.Model, DraftDir: folders.Draft, ContextLength: math.MaxInt, Nodes: make([]Placement, nodes)}
	devices := min(max(len(cards), 1), nodes) // the cards in use, or else the CPU
	for first := range devices {
		options := m.Node.Options
		device := onCPU
		if len(cards) > 0 {
			options.GPU = cards[(h.dealt[search]+first)%len(cards)]
			device = options.GPU.Index
		}
		g := group{model: index}
		g.engine, err = node.NewPlan(opened, options)
		if err != nil {
			opened.Close()
			return nil, err
		}
		for i := first; i < nodes; i += devices {
			g.nodes = append(g.nodes, i)
		}
		h.groups[device] = append(h.groups[device], g)
	}
	h.dealt[search] += nodes
	return opened.Close, nil
}

// withoutExternal returns the cards that a built-in model may use. It cannot know how much of a card an
// external engine will take, so it shares one only if the operator has named the card and sized its cache.
func (c Config) withoutExternal(m Model, cards []*gpu.Device) ([]*gpu.Device, error) {
	taken := func(card *gpu.Device) bool {
		return slices.ContainsFunc(c.Models, func(other Model) bool {
			return other.External != nil && slices.Contains(other.Node.Devices.GPU, card.Index)
		})
	}
	free := slices.DeleteFunc(slices.Clone(cards), taken)
	named := len(m.Node.Devices.GPU) > 0
	switch {
	case len(free) == len(cards), named && m.Node.DeviceCache != nil:
		return cards, nil
	case !named && len(free) > 0:
		return free, nil
	}
	return nil, usage(fmt.Errorf("card %d is an external engine's; give this model other cards or device=cpu, or share it with gpu and device-cache",
		cards[slices.IndexFunc(cards, taken)].Index))
}

// divideMemory sizes the device tiers of the groups on one device, and returns the RAM tier that they leave.
func (c Config) divideMemory(device int, groups []group, plans []ModelPlan) (ram machine.Size, err error) {
	requests := make([]budget.Request, len(groups))
	for i, g := range groups {
		requests[i] = g.engine.Request(len(g.nodes), c.Models[g.model].Node.DeviceCache)
	}
	for i, g := range groups {
		n := c.Models[g.model].Node
		beside := slices.Delete(slices.Clone(requests), i, i+1)
		var deviceCache machine.Size
		deviceCache, ram, err = g.engine.Budget(len(g.nodes), n.MemFraction, n.DeviceCache, c.RAMCache, beside...)
		if err == nil {
			err = holdsAPage(ram, g.engine)
		}
		if err != nil {
			return 0, c.blame(g.model, err)
		}
		placement := Placement{Device: "cpu", DeviceCache: &deviceCache}
		if device != onCPU {
			placement.Device = "cuda"
			placement.GPU = []int{device}
		}
		plan := &plans[g.model]
		plan.ContextLength = min(plan.ContextLength, g.engine.Context)
		for _, node := range g.nodes {
			plan.Nodes[node] = placement
		}
	}
	return ram, nil
}

func holdsAPage(ram machine.Size, engine *node.Plan) error {
	page := machine.Size(engine.PageBytes())
	if ram >= page {
		return nil
	}
	what := "page"
	if engine.Layout.HasState() {
		what = "page or state snapshot"
	}
	return fmt.Errorf("--ram-cache %s is too small: one %s of this model needs %s", ram, what, page)
}

func (m Model) prefillNodes(cards int) int {
	switch {
	case m.Prefill != nil:
		return *m.Prefill
	case cards == 1:
		return 0
	}
	return 1
}
