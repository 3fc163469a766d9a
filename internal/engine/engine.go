// Package engine is the contract between models, backends and the batch loop.
//
// A model is a [Program]: a list of operations over weights. A [Backend] loads
// it into a [Runner], which runs the whole list over a batch in one call.
package engine

import (
	"github.com/terrace-kv/terrace/internal/device"
	"github.com/terrace-kv/terrace/internal/engine/sample"
)

// Backend computes on one device.
type Backend interface {
	Device() device.Device
	// Kernels names the arithmetic. Pages are shared only between equal names.
	Kernels() string
	// PageFormat names the order of the bytes within a page.
	PageFormat() string
	// Footprint is the device memory that Load takes.
	Footprint(*Program, Limits) int64
	// Load copies the weights to the device and allocates all working memory.
	Load(*Program, Limits) (Runner, error)
	NewProbe() (Probe, error)
}

// Probe measures the limits of a backend's device.
type Probe interface {
	// FLOPS is the best rate of arithmetic.
	FLOPS() float64
	// Bandwidth is the best rate of reading memory, in bytes a second.
	Bandwidth() float64
	Close()
}

// Limits bound every step.
type Limits struct {
	PageSize int // tokens in a page
	Tokens   int // new tokens in a step
	Seqs     int // sequences in a step
}

// Runner is a loaded model. It is not safe for concurrent use.
type Runner interface {
	// Step appends each sequence's tokens to its pages in kv. It returns a
	// token for each sequence that has a Sample, in order.
	Step(kv device.Buffer, batch []Seq) ([]sample.Token, error)
	Close()
}

// Seq is one sequence's share of a step.
type Seq struct {
	Tokens []int32
	// Pos is the position of Tokens[0]. The KV before it is in the pages.
	Pos int
	// Blocks has a page table for each group, from page 0 on: page p is
	// Blocks[g][p*n : (p+1)*n], where n is Layout.PageBlocks(g). Entries for
	// pages behind the window are not read.
	Blocks [][]int32
	// Sample, if set, asks for the token that follows.
	Sample *sample.Request
	// Logits, if set beside Sample, receives the logits it was picked from.
	Logits []float32
}
