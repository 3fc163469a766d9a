// Package budget divides a host's memory, and its GPUs', between engines and the store.
package budget

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
)

const mib = 1 << 20

// Request is what will run on a host.
type Request struct {
	Nodes int
	// Footprint is one node's weights and buffers, and Context the device tier
	// that its longest sequence needs.
	Footprint, Context int64
	// DeviceCache, for each node, and RAMCache are nil where the operator left
	// the choice to Split.
	DeviceCache, RAMCache *int64
	// Beside has the nodes of other models that share the memory. Their RAMCache and Beside do not count.
	Beside []Request
}

func (r Request) models() []Request { return append([]Request{r}, r.Beside...) }

// fixed returns the memory that all nodes take before any automatic tier, and how many of them have
// such a tier. It is in floating point, since the operator's figures may overflow.
func (r Request) fixed() (bytes float64, automatic int64) {
	for _, m := range r.models() {
		bytes += float64(m.Nodes) * float64(m.Footprint)
		if m.DeviceCache == nil {
			automatic += int64(m.Nodes)
		} else {
			bytes += float64(m.Nodes) * float64(*m.DeviceCache)
		}
	}
	return bytes, automatic
}

// Split returns the size of each node's device tier and of the RAM tier.
//
// An automatic tier gets a quarter of the memory that is to spare, and device
// tiers up to half if the context needs it. The rest is left to the host.
func Split(r Request, total, available int64) (deviceCache, ramCache int64, err error) {
	nodes := int64(r.Nodes)
	if r.DeviceCache != nil {
		deviceCache = *r.DeviceCache
	}
	if r.RAMCache != nil {
		ramCache = *r.RAMCache
	}
	need, automatic := r.fixed()
	need += float64(ramCache)
	if need > float64(total) {
		return 0, 0, fmt.Errorf("the budgets do not fit this machine's %s of memory: %s", show(total), r.describe())
	}
	if need > float64(available) {
		slog.Warn("the budgets need more memory than is free now", "need", show(int64(need)), "free", show(available))
	}
	spare := max(available-int64(need), 0)
	if r.DeviceCache == nil && nodes > 0 {
		share := max(spare/4/automatic, min(r.Context+mib-1, spare/2/automatic))
		deviceCache = share / mib * mib
	}
	if r.RAMCache == nil {
		ramCache = spare / 4 / mib * mib
	}
	if r.DeviceCache == nil && nodes > 0 && deviceCache == 0 || r.RAMCache == nil && ramCache == 0 {
		return 0, 0, fmt.Errorf("only %s of memory is free, which leaves none for the cache after %s", show(available), r.describe())
	}
	return deviceCache, ramCache, nil
}

// SplitHost is Split with this machine's memory.
func SplitHost(r Request) (deviceCache, ramCache int64, err error) {
	total, available, err := machine.Memory()
	if err != nil {
		return 0, 0, err
	}
	return Split(r, total, available)
}

func (r Request) describe() string {
	var parts []string
	for i, m := range r.models() {
		if m.Nodes == 0 {
			continue
		}
		model := "the model"
		if i > 0 {
			model = "another model"
		}
		parts = append(parts, fmt.Sprintf("%d × %s for %s", m.Nodes, show(m.Footprint), model))
		if m.DeviceCache != nil {
			parts = append(parts, fmt.Sprintf("%d × %s of --device-cache", m.Nodes, show(*m.DeviceCache)))
		}
	}
	if r.RAMCache != nil && *r.RAMCache > 0 {
		parts = append(parts, show(*r.RAMCache)+" of --ram-cache")
	}
	return strings.Join(parts, ", ")
}

func show(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// Card returns the size of the device tier of each node on one GPU. Together
// the nodes leave 1 − fraction of its memory free, unless the operator chose
// that size. Context and RAMCache do not matter.
func Card(r Request, fraction float64, total, free int64) (deviceCache int64, err error) {
	r.RAMCache = nil
	need, automatic := r.fixed()
	if r.DeviceCache != nil {
		if need > float64(free) {
			return 0, fmt.Errorf("the budgets do not fit the %s that are free on the GPU: %s", show(free), r.describe())
		}
		return *r.DeviceCache, nil
	}
	room := free - int64((1-fraction)*float64(total))
	deviceCache = (room - int64(min(need, float64(total)))) / automatic / mib * mib
	if deviceCache <= 0 {
		return 0, fmt.Errorf("the GPU has %s free of %s, and --mem-fraction-static %g leaves none for the cache after %s",
			show(free), show(total), fraction, r.describe())
	}
	return deviceCache, nil
}
