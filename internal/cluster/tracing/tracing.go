// Package tracing makes a request's OpenTelemetry spans. It has only the API, so every call does
// nothing until package export has given it a provider.
//
// A span needs a parent in its context, and only Serve makes the first one. So work that
// belongs to no request has none. Attributes are counts, tiers, names and ids, never users' text.
//
// That is why otelhttp and otelgrpc are not used. The first records each request's raw path and
// User-Agent, and the second a failed call's message, which may quote a prompt. Neither has an option against it.
package tracing

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

const scope = "github.com/terrace-kv/terrace"

// MaxSpans is how many spans a call may start in one process. Calls to other processes count too.
const MaxSpans = 64

// tracer is nil while tracing is off.
var tracer atomic.Pointer[trace.Tracer]

// Enable makes spans go to a provider.
func Enable(provider trace.TracerProvider) { tracer.Store(new(provider.Tracer(scope))) }

// Carrier has the headers of a call. Only traceparent and tracestate are read and written, so baggage stops here.
type Carrier = propagation.TextMapCarrier

// Caller returns the span that a call's headers name. It is invalid if they name none.
func Caller(headers Carrier) trace.SpanContext {
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), headers))
}

// allowance counts the spans that a call has asked for.
type allowance struct{ asked atomic.Int64 }

type allowanceKey struct{}

// mayStart reports whether ctx belongs to a traced call that may have one more span.
func mayStart(ctx context.Context) bool {
	a, ok := ctx.Value(allowanceKey{}).(*allowance)
	return ok && a.asked.Add(1) <= MaxSpans
}

// Call is the span of a call that this process serves.
type Call struct {
	trace.Span
	allowance *allowance
}

// Serve starts the span of a call that arrived at a time. Without a valid caller it starts a trace.
func Serve(ctx context.Context, caller trace.SpanContext, name string, arrived time.Time) (context.Context, Call) {
	t := tracer.Load()
	if t == nil {
		return ctx, Call{Span: noop.Span{}}
	}
	ctx = trace.ContextWithRemoteSpanContext(ctx, caller)
	ctx, span := (*t).Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(arrived))
	call := Call{span, new(allowance)}
	return context.WithValue(ctx, allowanceKey{}, call.allowance), call
}

// Finish ends the span.
func (c Call) Finish() {
	if c.allowance != nil && c.allowance.asked.Load() > MaxSpans {
		c.SetAttributes(attribute.Int64("terrace.spans_left_out", c.allowance.asked.Load()-MaxSpans))
	}
	c.End()
}

// Start starts a span under that of ctx, unless the call has had MaxSpans.
func Start(ctx context.Context, name string, attributes ...attribute.KeyValue) (context.Context, trace.Span) {
	t := tracer.Load()
	if t == nil || !Recording(ctx) || !mayStart(ctx) {
		return ctx, noop.Span{}
	}
	return (*t).Start(ctx, name, trace.WithAttributes(attributes...))
}

// Record adds a span that has ended. It does not count toward MaxSpans, so it is for stages that a call has only once.
func Record(ctx context.Context, name string, from, to time.Time, attributes ...attribute.KeyValue) {
	t := tracer.Load()
	if t == nil || !Recording(ctx) {
		return
	}
	_, span := (*t).Start(ctx, name, trace.WithTimestamp(from), trace.WithAttributes(attributes...))
	span.End(trace.WithTimestamp(to))
}

// Recording reports whether spans under ctx are kept.
func Recording(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsSampled() }

// Pass names the span of ctx in the headers of a call, unless there is none or its call has had MaxSpans.
func Pass(ctx context.Context, headers Carrier) {
	if mayStart(ctx) {
		propagation.TraceContext{}.Inject(ctx, headers)
	}
}

// Fail marks a span as failed. The cause must hold no text of a user's: see package redact.
func Fail(span trace.Span, cause string) { span.SetStatus(codes.Error, cause) }
