package batch

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/kvstore"
)

// This file describes a request's stages as spans. Only the request's own goroutine makes them.

// foundAttributes count the tokens of a usable prefix by the tier in which lookUp saw them.
func (r *request) foundAttributes(tokens int) []attribute.KeyValue {
	size := r.seq.layout.PageSize
	pages := map[kvstore.Tier]int{}
	tiers := r.tiers[fullGroup]
	for _, tier := range tiers[:min(tokens/size, len(tiers))] {
		pages[tier]++
	}
	attributes := []attribute.KeyValue{tracing.CachedTokens.Int(tokens)}
	for _, tier := range []kvstore.Tier{kvstore.Device, kvstore.RAM, kvstore.Disk, kvstore.Peer} {
		if pages[tier] > 0 {
			attributes = append(attributes, tracing.TierTokens(tier.String(), pages[tier]*size))
		}
	}
	return attributes
}

// run is what a request has done since its first start.
type run struct {
	// prefilled is when its prompt was done, which for a reply is at the first token. It is zero until then.
	prefilled time.Time
	// tokens counts the reply's.
	tokens int
}

// traceRun adds the spans from the request's first start until now: the wait for
// a step, the prefill and, if there was a reply, the decode.
func (r *request) traceRun(ctx context.Context, done *run) {
	if !tracing.Recording(ctx) {
		return
	}
	var firstStep time.Time
	var preemptions int
	r.loop.read(func() {
		firstStep = r.seq.firstStep
		preemptions = r.seq.preemptions
	})
	now := time.Now()
	prefilled := cmp.Or(done.prefilled, now)
	// A prompt that was all cached takes no step on a prefill node.
	computing := cmp.Or(firstStep, prefilled)
	if computing.Before(r.startedAt) {
		computing = r.startedAt
	}
	tracing.Record(ctx, "queue", r.startedAt, computing, tracing.WaitsFor.String("step"))
	tracing.Record(ctx, "prefill", computing, prefilled, tracing.ComputedTokens.Int(r.uncached))
	if done.tokens > 0 {
		tracing.Record(ctx, "decode", prefilled, now, tracing.OutputTokens.Int(done.tokens), attribute.Int("terrace.preemptions", preemptions))
	}
}
