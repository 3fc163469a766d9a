package cuda

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/gofrs/flock"

	"github.com/terrace-kv/terrace/internal/engine"
)

// Paths is a set of fast paths. Each has a plain twin, and takes its place only if it
// gives the same numbers sooner on this card.
type Paths uint8

// The fast paths.
const (
	// FusedProducts runs products of few rows in product.cu, and not in cuBLASLt.
	FusedProducts Paths = 1 << iota
	// EarlyLaunches lets a kernel read its weights while the one before it ends.
	EarlyLaunches
	// HopperAttention runs prefill attention in attend_hopper.cu.
	HopperAttention

	AllPaths = FusedProducts | EarlyLaunches | HopperAttention
)

// Has reports whether the set has a path.
func (p Paths) Has(path Paths) bool { return p&path != 0 }

const (
	hopperArch = 90
	// earlyGraphsDriver is the first that captures early launches.
	earlyGraphsDriver = 12030
)

// possiblePaths returns those that the card can run with such pages.
func (b *Backend) possiblePaths(v variant) Paths {
	paths := FusedProducts
	if b.gpu.Arch >= hopperArch && b.gpu.Host.Driver.Version >= earlyGraphsDriver {
		paths |= EarlyLaunches
	}
	if b.gpu.Arch == hopperArch && v.suitsHopper() {
		paths |= HopperAttention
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

// pathsFor returns the paths to use with such pages, and logs them the first time.
func (b *Backend) pathsFor(kv engine.KVShape, pageSize int) (Paths, error) {
	v := variantOf(kv, pageSize)
	if b.fixed != nil {
		return *b.fixed & b.possiblePaths(v), nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if paths, ok := b.chosen[v]; ok {
		return paths, nil
	}
	verdicts, err := b.verdicts(v, false)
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
	b.chosen[v] = usedPaths(verdicts)
	return b.chosen[v], nil
}

// TryPaths runs the trials for such pages afresh. Nodes that start later go by its verdicts.
func (b *Backend) TryPaths(kv engine.KVShape, pageSize int) ([]Verdict, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	v := variantOf(kv, pageSize)
	verdicts, err := b.verdicts(v, true)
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

// verdicts returns those in the user's cache folder, unless there are none or fresh ones are wanted.
func (b *Backend) verdicts(v variant, fresh bool) (verdicts []Verdict, err error) {
	host := b.gpu.Host
	path, noCache := cachePath("json", v, b.gpu.Name, b.gpu.Arch, b.gpu.Processors,
		host.Driver.Version, host.Compiler.Version, host.Compiler.Path(), host.BLAS.Path())
	if noCache != nil {
		return b.runTrials(v) // compiling warns of that
	}
	// Nodes that start together would spoil each other's timings.
	lock := flock.New(path + ".lock")
	if lock.Lock() != nil {
		return b.runTrials(v)
	}
	defer func() { _ = lock.Close() }()

	cached, err := os.ReadFile(path)
	if !fresh && err == nil && json.Unmarshal(cached, &verdicts) == nil {
		return verdicts, nil
	}
	verdicts, err = b.runTrials(v)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(verdicts)
	if err := errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
		slog.Warn("cannot cache the choice of GPU fast paths, so each start tries them", "error", err)
	}
	return verdicts, nil
}
