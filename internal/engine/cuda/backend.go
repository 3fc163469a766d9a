// Package cuda runs models on an NVIDIA GPU: cuBLASLt for matmuls of many rows, and
// the kernels of its folder for the rest.
//
// A step's input is one copy to the card, which writes its tokens straight to the host's
// memory. Steps that only generate replay a graph, and plain ones can follow each other
// without the host.
package cuda

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/transfer/device"
)

// contextBytes allows for what the driver, cuBLASLt and cuDNN keep on the card.
const contextBytes = 1 << 30

// Backend is one card's engine.Backend.
type Backend struct {
	gpu *gpu.Device
	// fixed, if not nil, takes the place of the paths that trials choose.
	fixed *Paths
	// now is the clock of trials.
	now func() time.Time

	mu     sync.Mutex
	chosen map[variant]Paths
}

// New returns a backend, which takes nothing on the card until it is used.
func New(d *gpu.Device) *Backend { return &Backend{gpu: d, now: time.Now, chosen: map[variant]Paths{}} }

// With returns a backend that takes these fast paths untried, where they apply, and no other.
// It keeps cuBLASLt's first algorithms.
func (b *Backend) With(paths Paths) *Backend { return &Backend{gpu: b.gpu, fixed: &paths, now: b.now} }

// Device returns the card.
func (b *Backend) Device() device.Device { return b.gpu }

// Kernels is the same for every card, since their results differ by no more
// than one card's do between batches.
func (b *Backend) Kernels() string { return "cuda/1" }

// PageFormat names the layout of struct pages in args.h.
func (b *Backend) PageFormat() string { return "rows/1" }

// Footprint is the card's memory that Load takes, whichever paths it chooses.
func (b *Backend) Footprint(p *engine.Program, l engine.Limits) int64 {
	wanted := AllPaths
	if b.fixed != nil {
		wanted = *b.fixed
	}
	var most int64
	// Partial results take more room where more blocks run at once, which tiles of any kind may allow.
	for _, tiles := range []Paths{0, OverlappedFP8, CompactTiles, OverlappedFP8 | CompactTiles} {
		var paths []Paths
		for group := range p.KV.Groups {
			paths = append(paths, b.possiblePaths(wanted&(tiles|PrefixAttention), groupVariant(p.KV, group, l.PageSize)))
		}
		r := b.newRunner(p, l, paths)
		_ = r.build(p) // Load gives the reason
		most = max(most, r.memory.total)
	}
	return most + contextBytes
}

// Load compiles the kernels and uploads the weights.
func (b *Backend) Load(p *engine.Program, l engine.Limits) (engine.Runner, error) {
	if err := l.CheckShape(p.KV, maxHeadDim); err != nil {
		return nil, fmt.Errorf("the CUDA engine %w", err)
	}
	// A runner without a stream uploads nothing, so a refusal comes at once.
	if err := b.newRunner(p, l, make([]Paths, len(p.KV.Groups))).build(p); err != nil {
		return nil, fmt.Errorf("the CUDA engine %w", err)
	}
	paths, err := b.pathsOfGroups(p, l.PageSize)
	if err != nil {
		return nil, fmt.Errorf("GPU %d: %w", b.gpu.Index, err)
	}
	r, err := b.load(p, l, paths)
	if errors.Is(err, errNoPrefixPlan) && b.fixed == nil {
		slog.Warn(fmt.Sprintf("GPU fast path: cuDNN prefix attention not used (%v)", err))
		paths[0] &^= PrefixAttention
		r, err = b.load(p, l, paths)
	}
	if err != nil {
		return nil, fmt.Errorf("GPU %d: %w", b.gpu.Index, err)
	}
	return r, nil
}

func (b *Backend) load(p *engine.Program, l engine.Limits, paths []Paths) (*runner, error) {
	r := b.newRunner(p, l, paths)
	err := r.open(b.gpu, p)
	if err == nil && b.fixed == nil {
		err = b.tuneMatmuls(r)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}
