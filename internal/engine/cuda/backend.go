// Package cuda runs models on an NVIDIA GPU: cuBLASLt for the products, and the
// kernels of its folder for the rest.
//
// A step's input is one copy to the card and its tokens one copy back. Steps that
// only generate replay a graph, and plain ones can follow each other without the host.
package cuda

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/gpu"
)

// contextBytes allows for what the driver and cuBLASLt keep on the card.
const contextBytes = 1 << 30

// Backend is one card's engine.Backend.
type Backend struct{ gpu *gpu.Device }

// New returns a backend, which takes nothing on the card until it is used.
func New(d *gpu.Device) *Backend { return &Backend{d} }

// Device returns the card.
func (b *Backend) Device() device.Device { return b.gpu }

// Kernels is the same for every card, since their results differ by no more
// than one card's do between batches.
func (b *Backend) Kernels() string { return "cuda/1" }

// PageFormat names the layout of struct pages in args.h.
func (b *Backend) PageFormat() string { return "rows/1" }

// Footprint is the card's memory that Load takes.
func (b *Backend) Footprint(p *engine.Program, l engine.Limits) int64 {
	r := b.newRunner(p, l)
	r.build(p)
	return r.memory.total + contextBytes
}

// Load compiles the kernels and uploads the weights.
func (b *Backend) Load(p *engine.Program, l engine.Limits) (engine.Runner, error) {
	if err := l.CheckShape(p.KV, maxHeadDim); err != nil {
		return nil, fmt.Errorf("the CUDA engine %w", err)
	}
	r := b.newRunner(p, l)
	if err := r.open(b.gpu, p); err != nil {
		r.Close()
		return nil, fmt.Errorf("GPU %d: %w", b.gpu.Index, err)
	}
	return r, nil
}
