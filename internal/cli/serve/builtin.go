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

// group is the nodes of one model on one device.
type group struct {
	// model is an index in Config.Models, and nodes has indexes in that model's ModelPlan.Nodes.
	model  int
	nodes  []int
	engine *node.Plan
}

// planBuiltin fetches and checks the models that the built-in engine runs, and divides the devices and
// the memory between their nodes. It returns the RAM tier that each device's division leaves.
func (c Config) planBuiltin(ctx context.Context, plans []ModelPlan) (ramCaches []machine.Size, err error) {
	demands, cards, err := c.findCards()
	if err != nil {
		return nil, err
	}
	groups := map[int][]group{} // by device
	for i, devices := range deal(demands) {
		m := c.Models[i]
		if m.External != nil {
			continue
		}
		opened, folders, err := m.Node.Source.Open(ctx)
		if err != nil {
			return nil, c.blame(i, err)
		}
		defer opened.Close()
		plans[i] = ModelPlan{Model: folders.Model, DraftDir: folders.Draft, ContextLength: math.MaxInt, Nodes: make([]Placement, len(devices))}
		nodes := map[int][]int{} // by device
		for n, device := range devices {
			nodes[device] = append(nodes[device], n)
		}
		for device := range nodes {
			options := m.Node.Options
			options.GPU = cards[device] // which is nil for the CPU
			engine, err := node.NewPlan(opened, options)
			if err != nil {
				return nil, c.blame(i, err)
			}
			groups[device] = append(groups[device], group{i, nodes[device], engine})
		}
	}
	for _, device := range slices.Sorted(maps.Keys(groups)) {
		ram, err := c.divideMemory(device, groups[device], plans)
		if err != nil {
			return nil, err
		}
		ramCaches = append(ramCaches, ram)
	}
	return ramCaches, nil
}

// findCards returns each model's demand, which is for no node with an external engine, and the cards by their indexes.
func (c Config) findCards() (demands []demand, cards map[int]*gpu.Device, err error) {
	demands = make([]demand, len(c.Models))
	cards = map[int]*gpu.Device{}
	// found has the result of each search, so that none is made or logged twice.
	found := map[string][]*gpu.Device{}
	for i, m := range c.Models {
		if m.External != nil {
			demands[i].prefill = new(0)
			continue
		}
		search := fmt.Sprint(m.Node.Devices)
		if _, searched := found[search]; !searched {
			found[search], err = m.Node.Devices.Cards()
			if err != nil {
				return nil, nil, c.blame(i, err)
			}
		}
		usable, err := c.withoutExternal(m, found[search])
		if err != nil {
			return nil, nil, c.blame(i, err)
		}
		demands[i] = demand{decode: m.Decode, prefill: m.Prefill}
		for _, card := range usable {
			cards[card.Index] = card
			demands[i].cards = append(demands[i].cards, card.Index)
		}
	}
	return demands, cards, nil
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
