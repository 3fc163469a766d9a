// Package engine is the contract between models, backends and the batch loop.
//
// A model is a [Program]: a list of operations over weights. A [Backend] loads
// it into a [Runner], which runs the whole list over a batch in one call.
package engine

import (
	"errors"

	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/transfer/device"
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
	// Step appends each sequence's tokens to its pages in kv. For each sequence that
	// has a Sample it returns, in order, 1 + Drafts tokens: the one that follows the
	// last certain token, and the one that follows each draft if that is accepted.
	// Those after the first that differs from its draft mean nothing.
	Step(kv device.Buffer, batch []Seq) ([]sample.Token, error)
	Close()
}

// SaturationCounter is a Runner that counts the keys and values that were too large for FP8 pages.
type SaturationCounter interface {
	// SaturatedKV returns the count so far. It is called after every step, so it must not wait for the device.
	SaturatedKV() uint64
}

// Drafter is a Runner that can run its program's Draft.
type Drafter interface {
	// Draft returns a block of draft tokens for each sequence, in order. A sequence's
	// Tokens are its next token, and then the draft's Mask up to a block. Their KV
	// lands in the draft's layers, where the next Step overwrites what it keeps.
	// Draft tokens are sampled with the seed and filters of its Sample, but no penalty,
	// bias or mask. No step may be queued.
	Draft(kv device.Buffer, batch []Seq) ([]DraftToken, error)
}

// DraftToken is a token that a draft proposes, for the next step to verify.
type DraftToken struct {
	ID int32 // or sample.Invalid
	// Confidence is the log-odds that it is accepted if those before it are. It is
	// zero if the draft has no such head.
	Confidence float32
}

// Pipeline is a Runner whose device can go on to the next decode step while the
// host deals with the last. Step is Start and Finish.
type Pipeline interface {
	// Start queues a step. No other may be queued.
	Start(kv device.Buffer, batch []Seq) error
	// Repeat queues one more step, in which each sequence takes the token that it
	// sampled in the last. That must have been a step of one sampled token for
	// each, none with a mask, drafts or scoring, and no token may start a page. At most two
	// steps may be queued, and the program must be Repeatable.
	Repeat()
	// Finish waits for the oldest queued step.
	Finish() ([]sample.Token, error)
}

// Seq is one sequence's share of a step.
type Seq struct {
	Tokens []int32
	// Pos is the position of Tokens[0]. The KV before it is in the pages.
	Pos int
	// Before has the tokens before Pos. Only a HostEmbed reads it.
	Before []int32
	// Blocks has a page table for each group, from page 0 on: page p is
	// Blocks[g][p*n : (p+1)*n], where n is Layout.PageBlocks(g). Entries for
	// pages behind the window are not read.
	Blocks [][]int32
	// Shared is how many leading positions lie in the same whole pages of the full
	// group as those of the sequence before it in the batch. Attention reads them
	// once for both. It changes no result on the CPU, and may be understated.
	Shared int
	// Sample, if set, asks for the token that follows.
	Sample *sample.Request
	// Drafts is how many of the last Tokens are draft tokens. It needs a Sample without a
	// mask. To take back rejected ones, start the next step at their position. With a state
	// group it must start there, after every draft that was right.
	Drafts int
	// Logits, if set beside Sample, receives the logits that each token or draft token was
	// picked from, one row after another.
	Logits []float32
	// Scoring, if set, asks for the logprobs of given tokens. It needs a step without drafts for this sequence.
	Scoring *Scoring
}

// Picks is the number of tokens that Step returns for the sequence.
func (s Seq) Picks() int {
	if s.Sample == nil {
		return 0
	}
	return 1 + s.Drafts
}
