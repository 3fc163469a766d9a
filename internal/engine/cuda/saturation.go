package cuda

// #include "kernels/args.h"
import "C"

import "unsafe"

// The kernels that write FP8 pages add to one counter on the card. It reaches the host in a
// step's picks, so that a decode step needs no launch and no wait for it.

const counterBytes = 8

// SaturatedKV counts the numbers that were too large for FP8 pages, up to the last finished step.
func (r *runner) SaturatedKV() uint64 { return r.saturatedSoFar }

// reportSaturated queues a copy of the counter into a pick, for a step that samples nothing.
func (r *runner) reportSaturated(pick *C.struct_pick) {
	if r.saturated != 0 {
		r.copy(address(uintptr(unsafe.Pointer(&pick.saturated))), r.saturated, counterBytes)
	}
}
