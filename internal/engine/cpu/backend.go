// Package cpu runs models on the host, with C kernels chosen at run time.
//
// Within a kernel class, logits are bit-identical whatever the batch, chunking,
// page size or thread count. class.h says what that asks of the kernels.
package cpu

/*
// ISO mode keeps GCC from fusing products and sums that the source keeps apart.
#cgo CFLAGS: -O2 -std=c11 -D_GNU_SOURCE -fno-strict-aliasing -Wall
#cgo LDFLAGS: -lm -lpthread
#include "cpu.h"
*/
import "C"

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/terrace-kv/terrace/transfer/device"
)

// MaxThreads bounds the thread pool.
const MaxThreads = 1024

type class struct {
	name string
	id   C.int
	// integers multiply quantised weights.
	integers C.int
}

// classes is in order of preference.
var classes = []class{
	{"avx512-bf16", C.CLASS_AVX512_BF16, C.INTEGERS_AVX512_VNNI},
	{"avx2", C.CLASS_AVX2, C.INTEGERS_AVX2},
	{"portable", C.CLASS_PORTABLE, C.INTEGERS_PORTABLE},
}

// Classes names the kernel classes that this CPU can run, fastest first.
func Classes() []string {
	var names []string
	for _, c := range classes {
		if C.cpu_supports(c.id) != 0 {
			names = append(names, c.name)
		}
	}
	return names
}

// Backend is the CPU's engine.Backend.
type Backend struct {
	class   class
	threads int
}

// New returns a backend with the named kernel class, or the fastest for "auto". That may also
// use other instructions than the class's own, where they give the same results sooner.
func New(kernels string, threads int) (*Backend, error) {
	if threads < 1 || threads > MaxThreads {
		return nil, fmt.Errorf("the CPU engine takes 1 to %d threads, not %d", MaxThreads, threads)
	}
	for _, c := range classes {
		if C.cpu_supports(c.id) == 0 {
			continue
		}
		switch kernels {
		case "auto":
			plain := &Backend{c, threads}
			return plain.Equivalents()[0], nil
		case c.name:
			return &Backend{c, threads}, nil
		}
	}
	return nil, fmt.Errorf("this CPU can't run the %q kernels; it can run %s", kernels, strings.Join(Classes(), ", "))
}

// Equivalents returns the backend with each set of instructions that gives its results on this CPU, fastest first.
func (b *Backend) Equivalents() []*Backend {
	c := b.class
	var all []*Backend
	if c.id == C.CLASS_AVX512_BF16 && C.cpu_supports(C.CLASS_AVX512_FMA) != 0 {
		all = append(all, &Backend{class{c.name, C.CLASS_AVX512_FMA, c.integers}, b.threads})
	}
	for _, integers := range []C.int{C.INTEGERS_AVX512_VNNI, C.INTEGERS_AVX2_VNNI} {
		if c.id == C.CLASS_AVX2 && C.cpu_supports_integers(integers) != 0 {
			all = append(all, &Backend{class{c.name, c.id, integers}, b.threads})
		}
	}
	return append(all, b)
}

// Device returns the host.
func (b *Backend) Device() device.Device { return device.Host{} }

// Kernels names the class. Its last part changes whenever the arithmetic does,
// so that pages stored by another release are misses and not different answers.
func (b *Backend) Kernels() string { return "cpu/" + runtime.GOARCH + "/" + b.class.name + "/1" }

// PageFormat names the strip layout of cpu.h.
func (b *Backend) PageFormat() string { return "strips/1" }
