package cuda

// #include "kernels/args.h"
import "C"

import (
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/engine"
)

// The kernels' names for the codes and for the types of scales.
var (
	codeNames = map[engine.Code]string{
		engine.Int8: "CODE_INT8", engine.Int4: "CODE_INT4", engine.E4M3: "CODE_E4M3", engine.E2M1: "CODE_E2M1",
	}
	scaleNames = map[engine.ScaleType]string{
		engine.ScaleFloat32: "SCALE_FLOAT32", engine.ScaleFloat16: "SCALE_FLOAT16", engine.ScaleBF16: "SCALE_BF16",
		engine.ScaleE4M3: "SCALE_E4M3", engine.ScaleE8M0: "SCALE_E8M0",
	}
)

// denseFormats lists the quantised formats that a program's dense matmuls have.
func denseFormats(p *engine.Program) (formats []engine.Format) {
	for _, op := range p.AllOps() {
		switch op := op.(type) {
		case engine.Linear:
			formats = withFormat(formats, op.W.Format)
		case engine.Gated:
			formats = withFormat(formats, op.W.Format)
		case engine.Experts:
			formats = withFormat(formats, op.Router.Format)
		}
	}
	return formats
}

func withFormat(formats []engine.Format, f engine.Format) []engine.Format {
	if !f.Quantized() || slices.Contains(formats, f) {
		return formats
	}
	return append(formats, f)
}

// supportsFormat returns an error that continues a sentence about the engine.
func supportsFormat(f engine.Format) error {
	switch {
	case codeNames[f.Code] == "" || scaleNames[f.Scales] == "":
		return fmt.Errorf("cannot run weights of the format %+v", f)
	case f.Group%C.STRIP != 0:
		return fmt.Errorf("needs the groups of quantised weights to be multiples of %d, not %d", C.STRIP, f.Group)
	}
	return nil
}

// describeFormat is for the log.
func describeFormat(f engine.Format) string {
	name := map[engine.Code]string{engine.Int8: "int8", engine.Int4: "int4", engine.E4M3: "fp8", engine.E2M1: "fp4"}[f.Code]
	if f.Group == 0 {
		return name + " weights"
	}
	return fmt.Sprintf("%s weights in groups of %d", name, f.Group)
}

func packedSource(arch int, f engine.Format) source {
	return source{"packed.cu", fmt.Sprint("sm_", arch), []string{
		fmt.Sprint("-DARCH=", arch),
		fmt.Sprint("-DCODE=", codeNames[f.Code]),
		fmt.Sprint("-DGROUP=", f.Group),
		fmt.Sprint("-DSCALES=", scaleNames[f.Scales]),
		fmt.Sprint("-DZEROS=", flag(f.Zeros)),
		fmt.Sprint("-DWINDOW=", windowBytes(f)),
	}}
}

// windowBytes is the most of a run's groups that a slab of packed_weights.cuh needs, in whole chunks.
func windowBytes(f engine.Format) int {
	if f.Group == 0 {
		return 0
	}
	groups := ceilDiv(C.SLAB, f.Group)
	if C.SLAB%f.Group != 0 && f.Group%C.SLAB != 0 {
		groups++ // a slab may start within a group
	}
	// The first entry may start in the middle of a chunk.
	return roundUp(entryBytes(f)%chunkBytes+groups*entryBytes(f), chunkBytes)
}

// stripBytes is the shared memory that a slab of a WeightStrip takes.
func stripBytes(f engine.Format) int {
	if !f.Quantized() {
		return C.STRIP * C.SLAB_PITCH
	}
	return C.STRIP*(C.SLAB*codeBits(f)/8+chunkBytes) + 2*windowBytes(f)
}
