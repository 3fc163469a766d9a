package cuda

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

// Paths is a set of fast paths. Each has a plain twin, and takes its place only if it
// gives the same numbers sooner on this card.
type Paths uint16

// The fast paths.
const (
	// FusedMatmuls runs matmuls of up to 4 rows in matmul.cu, and not in cuBLASLt.
	FusedMatmuls Paths = 1 << iota
	// EarlyLaunches lets a kernel read its weights while the one before it ends.
	EarlyLaunches
	// HopperAttention runs prefill attention in attend_hopper.cu.
	HopperAttention
	// PrefixAttention gives cuDNN most of the keys before a chunk of a long prompt.
	PrefixAttention
	// OverlappedFP8 keeps copies in flight while attention widens FP8 tiles.
	OverlappedFP8
	// CompactTiles takes fewer keys at a time, so that two blocks of attention fit in a processor.
	CompactTiles
	// SpreadSampling shares each row's vocabulary among many blocks.
	SpreadSampling
	// FusedMatmuls8 and FusedMatmuls16 do as FusedMatmuls does for 5 to 8 rows, and for 9 to 16.
	// Each block reads every row, so with more rows cuBLASLt may win.
	FusedMatmuls8
	FusedMatmuls16
	// PackedMatmuls runs matmuls of up to 16 rows with a quantised weight in matmul.cu, and does not
	// widen the weight for cuBLASLt. PackedMatmuls64 does so for 17 to 64 rows, 16 at a time.
	PackedMatmuls
	PackedMatmuls64

	AllPaths Paths = 1<<iota - 1

	// packedPaths are tried for each format of weights, and all the others for each shape of pages.
	packedPaths = PackedMatmuls | PackedMatmuls64
)

// Has reports whether the set has a path, or any of several.
func (p Paths) Has(path Paths) bool { return p&path != 0 }

const (
	hopperArch = 90
	// earlyGraphsDriver is the first that captures early launches.
	earlyGraphsDriver = 12030
)

// fastPath says where a path applies, and how it is tried.
type fastPath struct {
	path Paths
	name string
	// suits reports whether the path means anything for a card and its plain variant.
	suits  func(*gpu.Device, variant) bool
	trials func(nvidia.Card, variant) []pathTrial
}

// fastPaths are in the order in which they are decided, each beside those that have won.
// So fused matmuls get to start early, and cuDNN has to beat the best of our own attention.
var fastPaths = []fastPath{
	{EarlyLaunches, "early launches", startsEarly, decodeTrials(1, 16)},
	{FusedMatmuls, "fused products", always, decodeTrials(1, 4)},
	{FusedMatmuls8, "fused products of 5 to 8 rows", always, decodeTrials(8)},
	{FusedMatmuls16, "fused products of 9 to 16 rows", always, decodeTrials(16)},
	{SpreadSampling, "spread sampling", always, samplingTrials},
	{OverlappedFP8, "overlapped FP8 tiles", hasFP8, tileTrials},
	{CompactTiles, "compact tiles", lacksSharedMemory, tileTrials},
	{HopperAttention, "Hopper attention", isHopper, prefillTrials},
	{PrefixAttention, "cuDNN prefix attention", hasNarrowHeads, prefixTrials},
	{PackedMatmuls, "packed products", always, decodeTrials(1, 16)},
	{PackedMatmuls64, "packed products of 17 to 64 rows", always, decodeTrials(32, 64)},
}

// appliesTo reports whether the path is one to decide for a card and a plain variant.
func (p fastPath) appliesTo(d *gpu.Device, v variant) bool {
	return packedPaths.Has(p.path) == v.weights.Quantized() && p.suits(d, v)
}

func always(*gpu.Device, variant) bool { return true }

func hasFP8(_ *gpu.Device, v variant) bool { return v.fp8 }

// hasNarrowHeads reports whether cuDNN takes such heads.
func hasNarrowHeads(_ *gpu.Device, v variant) bool { return v.dim <= 256 }

func startsEarly(d *gpu.Device, _ variant) bool {
	return d.Arch >= hopperArch && d.Host.Driver.Version >= earlyGraphsDriver
}

func isHopper(d *gpu.Device, v variant) bool { return d.Arch == hopperArch && v.suitsHopper() }

func lacksSharedMemory(d *gpu.Device, v variant) bool {
	return v.with(CompactTiles|OverlappedFP8, d.Card).keys < v.keys
}

// lacks returns an error if the path needs a library that cannot be loaded.
func (p fastPath) lacks(d *gpu.Device) error {
	if p.path != PrefixAttention {
		return nil
	}
	_, err := d.Host.DNN()
	return err
}

// possiblePaths returns those of some paths that the card can run with such pages.
func (b *Backend) possiblePaths(wanted Paths, v variant) (paths Paths) {
	for _, p := range fastPaths {
		if wanted.Has(p.path) && p.appliesTo(b.gpu, v) && p.lacks(b.gpu) == nil {
			paths |= p.path
		}
	}
	return paths
}

// Verdict is the outcome of one path's trial.
type Verdict struct {
	Path Paths
	Name string
	// Fault says why the path cannot be used, if it is wrong or does not run.
	Fault string
	// Speedup is its twin's time over its own.
	Speedup float64

	// retry marks a fault that may pass, such as a lack of memory. It is not cached.
	retry bool
}

// Used reports whether the path takes its twin's place.
func (v Verdict) Used() bool { return v.Fault == "" && v.Speedup > 1 }

func (v Verdict) String() string {
	switch {
	case v.Fault != "":
		return fmt.Sprintf("%s not used (%s)", v.Name, v.Fault)
	case v.Used():
		return fmt.Sprintf("%s used (%.2f× the speed without)", v.Name, v.Speedup)
	default:
		return fmt.Sprintf("%s not used (%.2f× the speed without)", v.Name, v.Speedup)
	}
}

// pathsOfGroups returns the paths for each group of pages. The first group's also decide all but
// attention. They include a packed path if that wins for every format that it would multiply.
func (b *Backend) pathsOfGroups(p *engine.Program, pageSize int) ([]Paths, error) {
	var paths []Paths
	for group := range p.KV.Groups {
		own, err := b.pathsFor(groupVariant(p.KV, group, pageSize))
		if err != nil {
			return nil, err
		}
		paths = append(paths, own)
	}
	v := groupVariant(p.KV, 0, pageSize)
	paths[0] |= packedPaths
	for _, format := range denseFormats(p) {
		won, err := b.pathsFor(v.withWeights(format, paths[0]))
		if err != nil {
			return nil, err
		}
		paths[0] &^= packedPaths &^ won
	}
	return paths, nil
}

// pathsFor returns the paths to use with a plain variant, and logs them the first time.
func (b *Backend) pathsFor(v variant) (Paths, error) {
	if b.fixed != nil {
		return b.possiblePaths(*b.fixed, v), nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if paths, ok := b.chosen[v]; ok {
		return paths, nil
	}
	verdicts, err := b.choose(v)
	if err != nil {
		return 0, err
	}
	for _, verdict := range verdicts {
		if verdict.Fault != "" {
			slog.Warn("GPU fast path: " + verdict.String())
		} else {
			slog.Info("GPU fast path: " + verdict.String())
		}
	}
	return b.chosen[v], nil
}

// Verdicts returns those for such pages, and runs the trials unless they are cached.
func (b *Backend) Verdicts(kv engine.KVShape, pageSize int) ([]Verdict, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.choose(variantOf(kv, pageSize))
}

// PackedVerdicts returns those for a format of quantised weights, in a model with such pages.
func (b *Backend) PackedVerdicts(kv engine.KVShape, pageSize int, f engine.Format) ([]Verdict, error) {
	v := variantOf(kv, pageSize)
	chosen, err := b.pathsFor(v)
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.choose(v.withWeights(f, chosen))
}

// choose decides the paths for a variant, and returns their verdicts. The caller holds mu.
func (b *Backend) choose(v variant) ([]Verdict, error) {
	verdicts, err := b.verdicts(v)
	if err != nil {
		return nil, err
	}
	b.chosen[v] = usedPaths(verdicts)
	return verdicts, nil
}

func usedPaths(verdicts []Verdict) (paths Paths) {
	for _, v := range verdicts {
		if v.Used() {
			paths |= v.Path
		}
	}
	return paths
}

func (b *Backend) lockVerdicts(v variant) choicesFile {
	subject := []any{v}
	if dnn, err := b.gpu.Host.DNN(); err == nil {
		subject = append(subject, dnn.Version, dnn.Path())
	}
	return b.lockChoices(subject...)
}

// verdicts completes those in the user's cache folder.
func (b *Backend) verdicts(v variant) ([]Verdict, error) {
	file := b.lockVerdicts(v)
	defer file.close()
	var cached []Verdict
	if !file.read(&cached) {
		cached = nil
	}
	return b.runTrials(v, cached, func(verdicts []Verdict) {
		file.write(slices.DeleteFunc(slices.Clone(verdicts), func(v Verdict) bool { return v.retry }))
	})
}
