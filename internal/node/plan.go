package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/terrace-kv/terrace/internal/batch"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/machine"
	"github.com/terrace-kv/terrace/kvstore"
)

// Options are an operator's choices for an engine. Zero means automatic, except
// for the page size.
type Options struct {
	Device, CPUKernels string
	CPUThreads         int
	PageSize, Context  int
	Limits             batch.Limits
}

// Plan is a model on a backend, before any memory is taken.
type Plan struct {
	Model   *model.Model
	Backend engine.Backend
	Layout  engine.Layout
	Limits  batch.Limits
	// Context and Blocks are final once Fit has run.
	Context, Blocks int

	contextGiven bool
}

// NewPlan checks the options against the model and picks the backend.
func NewPlan(m *model.Model, o Options) (*Plan, error) {
	if o.Context > m.Config.MaxPositions {
		return nil, fmt.Errorf("--context-length %d is over the model's limit of %d", o.Context, m.Config.MaxPositions)
	}
	if o.Device == "cuda" {
		return nil, errors.New("--device cuda is not available: this build has only the CPU engine")
	}
	backend, err := cpu.New(cmp.Or(o.CPUKernels, "auto"), cmp.Or(o.CPUThreads, machine.Cores()))
	if err != nil {
		return nil, err
	}
	l := o.Limits
	l.Chunk, l.SharedChunk = cmp.Or(l.Chunk, 512), cmp.Or(l.SharedChunk, 64)
	l.Running, l.Queued = cmp.Or(l.Running, 64), cmp.Or(l.Queued, 1024)
	return &Plan{
		Model: m, Backend: backend, Layout: m.Program.KV.Layout(o.PageSize), Limits: l,
		Context: cmp.Or(o.Context, m.Config.MaxPositions), contextGiven: o.Context > 0,
	}, nil
}

func (p *Plan) engineLimits() engine.Limits {
	return engine.Limits{PageSize: p.Layout.PageSize, Tokens: p.Limits.Chunk + p.Limits.Running, Seqs: p.Limits.Running}
}

// Footprint is the memory of the weights and the working buffers.
func (p *Plan) Footprint() int64 { return p.Backend.Footprint(p.Model.Program, p.engineLimits()) }

// CacheBytes is the device tier that one sequence of this many tokens needs.
func (p *Plan) CacheBytes(tokens int) int64 {
	return int64(batch.Blocks(&p.Layout, tokens, p.Limits.Chunk)) * int64(p.Layout.BlockBytes())
}

// PageBytes is the size of the largest page.
func (p *Plan) PageBytes() (largest int64) {
	for _, g := range p.Layout.Groups {
		largest = max(largest, int64(g.Layers)*int64(p.Layout.LayerBytes))
	}
	return largest
}

// Fit sizes the device tier. If the context does not fit in it, that is lowered,
// unless the operator chose it.
func (p *Plan) Fit(deviceCache int64) error {
	p.Blocks = int(deviceCache / int64(p.Layout.BlockBytes()))
	fits := batch.MaxContext(&p.Layout, p.Blocks, p.Limits.Chunk, p.Context)
	switch {
	case fits == p.Context:
		return nil
	case p.contextGiven:
		return fmt.Errorf("--device-cache %s holds %d tokens, and --context-length %d needs %s",
			machine.Size(deviceCache), fits, p.Context, machine.Size(p.CacheBytes(p.Context)))
	case fits == 0:
		return fmt.Errorf("--device-cache %s is too small: one page of this model needs %s",
			machine.Size(deviceCache), machine.Size(p.CacheBytes(1)))
	}
	slog.Warn("the device cache limits the context", "context", fits, "model_limit", p.Context, "needs", machine.Size(p.CacheBytes(p.Context)))
	p.Context = fits
	return nil
}

// Load loads the weights. The result lacks a store and metrics, and its runner
// must be closed.
func (p *Plan) Load() (batch.Config, error) {
	runner, err := p.Backend.Load(p.Model.Program, p.engineLimits())
	if err != nil {
		return batch.Config{}, fmt.Errorf("load the model: %w", err)
	}
	return batch.Config{
		Runner: runner, Device: p.Backend.Device(), Layout: p.Layout, Blocks: p.Blocks,
		Context: p.Context, Vocab: p.Model.Config.Vocab, Limits: p.Limits,
		Namespace: kvstore.Namespace{
			Model: p.Model.Digest(), DType: engine.KVDType, Layout: p.Backend.PageFormat(),
			PageSize: p.Layout.PageSize, Kernels: p.Backend.Kernels(),
		},
	}, nil
}
