package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/internal/node/budget"
	"github.com/terrace-kv/terrace/kvstore"
)

// Options are an operator's choices for an engine. Zero means automatic, except
// for the page size.
type Options struct {
	// GPU is nil for the CPU.
	GPU               *gpu.Device
	CPUKernels        string
	CPUThreads        int
	FP8               bool
	Watchdog          time.Duration
	PageSize, Context int
	Limits            batch.Limits
	// Ngram turns on that kind of speculation. A model that has a draft uses it.
	Ngram bool
	// Unshared turns shared-prefix attention off.
	Unshared bool
	// PlainKernels turns a GPU's fast paths off.
	PlainKernels bool
}

// Plan is a model on a backend, before any memory is taken.
type Plan struct {
	Model   *model.Model
	Backend engine.Backend
	GPU     *gpu.Device // nil on the CPU
	Layout  engine.Layout
	Limits  batch.Limits
	// Context and Blocks are final once Fit has run.
	Context, Blocks int

	contextGiven bool
	watchdog     time.Duration
	speculation  batch.Speculation
	unshared     bool
}

// NewPlan checks the options against the model and picks the backend.
func NewPlan(m *model.Model, o Options) (*Plan, error) {
	if o.Context > m.Config.MaxPositions {
		return nil, fmt.Errorf("--context-length %d is over the model's limit of %d", o.Context, m.Config.MaxPositions)
	}
	m.Program.KV.FP8 = o.FP8
	p := &Plan{
		Model: m, GPU: o.GPU, Layout: m.Program.KV.Layout(o.PageSize),
		Context: cmp.Or(o.Context, m.Config.MaxPositions), contextGiven: o.Context > 0, unshared: o.Unshared,
	}
	usual := batch.Limits{Chunk: 8192, SharedChunk: 512, Scored: 128, Running: 128}
	watchdog := 2 * time.Minute
	drafts := 64 // the most in a step; well before this, arithmetic bounds its speed
	if o.GPU != nil {
		backend := cuda.New(o.GPU)
		if o.PlainKernels {
			backend = backend.With(0)
		}
		p.Backend = backend
		drafts = 512
	} else {
		backend, err := cpu.New(cmp.Or(o.CPUKernels, "auto"), cmp.Or(o.CPUThreads, machine.Cores()))
		if err != nil {
			return nil, err
		}
		p.Backend = backend
		usual = batch.Limits{Chunk: 512, SharedChunk: 64, Scored: 64, Running: 64}
		watchdog = time.Hour
	}
	p.watchdog = cmp.Or(o.Watchdog, watchdog)
	p.Limits = batch.Limits{
		Chunk: cmp.Or(o.Limits.Chunk, usual.Chunk), SharedChunk: cmp.Or(o.Limits.SharedChunk, usual.SharedChunk),
		Running: cmp.Or(o.Limits.Running, usual.Running), Queued: cmp.Or(o.Limits.Queued, 1024),
	}
	p.Limits.Scored = min(usual.Scored, p.Limits.Chunk)
	if d := m.Program.Draft; d != nil {
		p.speculation = batch.Speculation{Block: d.Block, Mask: d.Mask, Most: drafts}
	} else if o.Ngram {
		p.speculation = batch.Speculation{Ngram: true, Most: drafts}
	}
	return p, nil
}

func (p *Plan) engineLimits() engine.Limits {
	return engine.Limits{
		PageSize: p.Layout.PageSize, Tokens: p.Limits.Chunk + p.Limits.Running + p.speculation.Most, Seqs: p.Limits.Running,
		Context: p.Context, Drafts: p.speculation.Most, Scored: p.Limits.Scored,
	}
}

// Footprint is the memory of the weights and the working buffers.
func (p *Plan) Footprint() int64 { return p.Backend.Footprint(p.Model.Program, p.engineLimits()) }

// CacheBytes is the device tier that one sequence of this many tokens needs.
func (p *Plan) CacheBytes(tokens int) int64 {
	return int64(batch.Blocks(&p.Layout, tokens, p.Limits.Chunk)) * int64(p.Layout.BlockBytes())
}

// PageBytes is the size of the largest page.
func (p *Plan) PageBytes() (largest int64) {
	for g := range p.Layout.Groups {
		largest = max(largest, int64(p.Layout.PageBytes(g)))
	}
	return largest
}

// Request says what so many nodes that follow the plan need. A nil size is left to Budget.
func (p *Plan) Request(nodes int, deviceCache *machine.Size) budget.Request {
	return budget.Request{Nodes: nodes, Footprint: p.Footprint(), Context: p.CacheBytes(p.Context), DeviceCache: (*int64)(deviceCache)}
}

// Budget divides memory between a RAM tier and so many nodes that follow the plan. On
// a GPU, those are the nodes of that card, and fraction is the share of it that may be
// in use. A nil size is chosen from free memory. beside has other models' nodes on the same device.
func (p *Plan) Budget(nodes int, fraction float64, deviceCache, ramCache *machine.Size, beside ...budget.Request) (device, ram machine.Size, err error) {
	request := p.Request(nodes, deviceCache)
	request.RAMCache = (*int64)(ramCache)
	request.Beside = beside
	deviceBytes, ramBytes, err := p.split(fraction, request)
	if err != nil {
		return 0, 0, err
	}
	return machine.Size(deviceBytes), machine.Size(ramBytes), p.Fit(deviceBytes)
}

func (p *Plan) split(fraction float64, r budget.Request) (device, ram int64, err error) {
	if p.GPU == nil {
		return budget.SplitHost(r)
	}
	_, ram, err = budget.SplitHost(budget.Request{RAMCache: r.RAMCache})
	if err != nil {
		return 0, 0, err
	}
	total, free, err := p.GPU.Memory()
	if err != nil {
		return 0, 0, err
	}
	device, err = budget.Card(r, fraction, total, free)
	return device, ram, err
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
	case fits == 0 && p.Layout.HasState():
		return fmt.Errorf("--device-cache %s is too small: one page of this model, its recurrent state and a snapshot of that need %s",
			machine.Size(deviceCache), machine.Size(p.CacheBytes(1)))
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
	if p.GPU != nil {
		if err := p.checkKernels(); err != nil {
			return batch.Config{}, err
		}
	}
	runner, err := p.Backend.Load(p.Model.Program, p.engineLimits())
	if err != nil {
		return batch.Config{}, fmt.Errorf("load the model: %w", err)
	}
	return batch.Config{
		Runner: runner, Device: p.Backend.Device(), Layout: p.Layout, Blocks: p.Blocks,
		Context: p.Context, Vocab: p.Model.Config.Vocab, Limits: p.Limits, Watchdog: p.watchdog,
		Speculation: p.speculation, Unshared: p.unshared, Unrepeatable: !p.Model.Program.Repeatable(),
		Namespace: kvstore.Namespace{
			Model: p.Model.Digest(), DType: p.Layout.DType(), Layout: p.pageFormat(),
			PageSize: p.Layout.PageSize, Kernels: p.Backend.Kernels(),
		},
	}, nil
}

// pageFormat names the order of a page's bytes, for page keys.
func (p *Plan) pageFormat() string {
	format := p.Backend.PageFormat()
	if p.Layout.HasState() {
		state := p.Layout.Groups[engine.StateGroup]
		format += fmt.Sprintf(", state in %d parts of %d", state.Layers, state.PartBytes)
	}
	if index := p.Layout.Index; index.Dim > 0 {
		format += fmt.Sprintf(", index keys of %d for every %d", index.Dim, index.Ratio)
	}
	return format
}

// headShapes returns each shape of heads that the model's page groups have.
func (p *Plan) headShapes() (shapes []check.Shape) {
	for group, g := range p.Layout.Groups {
		if g.PartBytes > 0 { // recurrent state
			continue
		}
		heads, headDim := p.Layout.GroupHeads(group)
		shapes = append(shapes, check.Shape{
			Heads: p.Model.Config.Heads / heads, KVHeads: 1, HeadDim: headDim, PageSize: p.Layout.PageSize, FP8: p.Layout.FP8,
		})
	}
	return slices.Compact(shapes)
}

// checkKernels tries the very kernels that the model will use.
func (p *Plan) checkKernels() error {
	done := make(chan error, 1)
	go func() {
		shapes := p.headShapes()
		checks := append(check.Kernels(p.Backend, shapes...), check.Program(p.Backend, p.Model.Program, shapes[0])...)
		for _, c := range checks {
			if _, err := c.Run(); err != nil {
				done <- fmt.Errorf("%s: %w", c.Name, err)
				return
			}
		}
		done <- nil
	}()
	var err error
	select {
	case err = <-done:
	case <-time.After(p.watchdog + time.Minute): // which may go to compiling
		err = errors.New("it hangs")
	}
	if err != nil {
		return fmt.Errorf("GPU %d failed its check, so this node will not serve (terrace doctor says more): %w", p.GPU.Index, err)
	}
	return nil
}
