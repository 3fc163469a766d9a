// Package batch is the loop that prefill and decode nodes share: continuous
// batching over paged KV, with pages drawn from and written to the store.
//
// It has two entry points, Loop.Prefill and Loop.Generate. Each takes a request
// through these stages, on the caller's goroutine:
//
//  1. Queue, behind any request that is making the same pages (queue.go).
//  2. Look for the prompt's pages on the device and in the stores (restore.go).
//  3. Generate only: if many are missing, have a prefill node make them (handoff.go).
//  4. Wait for room on the device (queue.go, decided in admit.go and shares.go).
//  5. Load the cached pages (restore.go), and then copy the matching tokens of the
//     page after them (restore_tail.go, decided in tails.go).
//  6. Run. The scheduler puts the request in steps (scheduler.go), and its pages
//     go to the store as they fill (retention.go, writes.go).
//
// Generate passes a client's cache hints to the stores at the start of 6 (hints.go).
//
// A recurrent model's state takes the same path, with the differences in snapshots.go.
// A prompt whose tokens are scored finds nothing in stages 2 to 5 (scoring.go).
//
// Each tenant has a queue of its own (tenants.go). When all are full together, a request
// that waits in stages 1 to 4 may be pushed out for another.
//
// A request that is preempted goes through 4, 2, 5 and 6 again. To the scheduler
// a request is a seq, whose states and invariants are in state.go.
//
// The scheduler is a plain state machine under one lock, Loop.mu. Three kinds of
// goroutine do the slow work outside that lock: one runs the engine (steps.go), one
// copies pages to the store (writer.go), and each request loads its own cached pages
// and makes its own token masks. So the store cannot hold up a step, and a request
// can for no longer than maskGrace.
package batch
