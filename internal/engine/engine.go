// Package engine is the contract between models, backends and the batch loop.
//
// A model is a [Program]: a list of operations over weights. A [Backend] loads
// it into a [Runner], which runs the whole list over a batch in one call.
package engine

import (
	"errors"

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
	FLOPS() (float64, error)
	// Bandwidth is the best rate of reading memory, in bytes a second.
	Bandwidth() (float64, error)
	Close()
}

// ErrDevice marks a failure after which a runner is of no more use.
var ErrDevice = errors.New("the device failed")

// Runner is a loaded model. It is not safe for concurrent use.
type Runner interface {
	// Step appends each sequence's tokens to its pages in kv. It returns a
	// token for each sequence that has a Sample, in order.
	Step(kv device.Buffer, batch []Seq) ([]sample.Token, error)
	Close()
}

// Pipeline is a Runner whose device can go on to the next decode step while the
// host deals with the last. Step is Start and Finish.
type Pipeline interface {
	// Start queues a step. No other may be queued.
	Start(kv device.Buffer, batch []Seq) error
	// Repeat queues one more step, in which each sequence takes the token that it
	// sampled in the last. That must have been a step of one sampled token for
	// each, none with a mask, and no token may start a page. At most two steps
	// may be queued.
	Repeat()
	// Finish waits for the oldest queued step.
	Finish() ([]sample.Token, error)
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
