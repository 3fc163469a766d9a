package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/engine/check"
	"github.com/terrace-kv/terrace/internal/engine/cuda"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
	"github.com/terrace-kv/terrace/internal/engine/trial"
)

// describeCard returns a check that names a GPU and the libraries that drive it.
func describeCard(d *gpu.Device) check.Check {
	return check.Check{Name: "card", Run: func() (string, error) {
		total, free, err := d.Memory()
		return fmt.Sprintf("%s, sm_%d, %s free of %s; driver for CUDA %s, NVRTC %s (%s), cuBLASLt %s (%s), %s", d.Name, d.Arch,
			humanize.IBytes(uint64(free)), humanize.IBytes(uint64(total)), nvidia.VersionText(d.Host.Driver.Version),
			nvidia.VersionText(d.Host.Compiler.Version), d.Host.Compiler.Path(),
			nvidia.VersionText(d.Host.BLAS.Version), d.Host.BLAS.Path(), describeDNN(d.Host)), err
	}}
}

func describeDNN(host *gpu.Host) string {
	dnn, err := host.DNN()
	if err != nil {
		return "no cuDNN"
	}
	return fmt.Sprintf("cuDNN %d.%d.%d (%s)", dnn.Version/10000, dnn.Version/100%100, dnn.Version%100, dnn.Path())
}

// fastPaths returns a check that shows which fast kernels are used. One that is dropped fails
// no check, since the plain kernel serves in its place.
func fastPaths(backend *cuda.Backend, shape check.Shape) check.Check {
	return check.Check{Name: "fast paths, " + shape.String(), Run: func() (string, error) {
		return listVerdicts(backend.Verdicts(shape.KV(), shape.PageSize))
	}}
}

// packedPaths does the same for the fast paths of a format of quantised weights.
func packedPaths(backend *cuda.Backend, shape check.Shape, f trial.NamedFormat) check.Check {
	return check.Check{Name: "fast paths, " + f.Name + " weights", Run: func() (string, error) {
		return listVerdicts(backend.PackedVerdicts(shape.KV(), shape.PageSize, f.Format))
	}}
}

func listVerdicts(verdicts []cuda.Verdict, err error) (string, error) {
	var found []string
	for _, v := range verdicts {
		found = append(found, v.String())
	}
	return strings.Join(found, "; "), err
}

// usualFormats has one format for each kind of code, since each takes a compilation and two trials.
func usualFormats() (formats []trial.NamedFormat) {
	for _, f := range trial.Formats {
		if !slices.ContainsFunc(formats, func(other trial.NamedFormat) bool { return other.Code == f.Code }) {
			formats = append(formats, f)
		}
	}
	return formats
}
