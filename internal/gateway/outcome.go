package gateway

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// This file says how a request went: the cause of its failure, its span, and its line in the process's
// log. The last two are made from its record, so they can hold nothing that the request log does not.

// cause says why a request failed, without any of its text. It is empty if the request did not.
func (x *exchange) cause() string {
	switch {
	case x.status == statusClientGone:
		return x.howItLeft() + " " + x.howFarItGot()
	case x.failure != nil:
		return redact.Of(x.failure)
	}
	return ""
}

func (x *exchange) howItLeft() string {
	switch {
	case x.cutOff != nil:
		return "the client was cut off, since " + redact.Of(x.cutOff) + ","
	case x.failure != nil:
		return "the request failed, since " + redact.Of(x.failure) + ", and the client left"
	}
	return "the client left"
}

func (x *exchange) howFarItGot() string {
	switch {
	case x.req.ContentLength != 0 && !x.bodyRead:
		return "before its body had been read"
	case x.lastEvent.Report == nil:
		return "before the first token"
	case x.lastEvent.Last:
		return "while the end of its reply was being sent"
	}
	return fmt.Sprintf("after token %d of its reply", x.lastEvent.Usage.Completion)
}

// startSpan begins the span of a tenant's request, in the caller's trace if it names one.
func (x *exchange) startSpan(r route) {
	caller := tracing.Caller(propagation.HeaderCarrier(x.req.Header))
	ctx, call := tracing.Serve(x.req.Context(), caller, r.method+" "+r.path, x.received)
	x.span = &call
	if ctx != x.req.Context() {
		x.req = x.req.WithContext(ctx)
	}
	// A trace that this gateway began but did not sample is nowhere to be found.
	if tracing.Recording(ctx) {
		caller = call.SpanContext()
	}
	if id := caller.TraceID(); id.IsValid() {
		x.traceID = id[:]
	}
}

// operations has OpenTelemetry's names for what the APIs do.
var operations = map[string]string{"messages": "chat", "chat": "chat", "responses": "chat", "completions": "text_completion"}

// endSpan does nothing if the request has no span.
func (x *exchange) endSpan(method string, record *pb.LogRecord) {
	if x.span == nil || !x.span.IsRecording() {
		return
	}
	defer x.span.Finish()
	x.span.SetAttributes(attribute.Int("http.response.status_code", x.status))
	for key, value := range map[attribute.Key]string{
		"http.request.method":       method,
		"http.route":                record.Route,
		"gen_ai.operation.name":     operations[report.API(record.Route)],
		"gen_ai.request.model":      record.Model,
		"gen_ai.conversation.id":    x.conversation.String(),
		"terrace.request_id":        x.id.String(),
		"terrace.client_request_id": record.ClientRequestId,
		"terrace.tenant":            record.Tenant,
		"terrace.failure":           record.Failure,
	} {
		if value != "" {
			x.span.SetAttributes(key.String(value))
		}
	}
	if served := x.lastEvent.Report; served != nil {
		x.span.SetAttributes(
			tracing.InputTokens.Int(int(record.PromptTokens)),
			tracing.OutputTokens.Int(int(record.OutputTokens)),
			attribute.Int("gen_ai.usage.cache_read.input_tokens", x.lastEvent.Usage.Cached),
			attribute.Float64("gen_ai.response.time_to_first_chunk", served.FirstToken.Seconds()),
			attribute.String("terrace.miss_reason", served.MissReason),
			tracing.TierTokens("device", served.Cached.Device),
			tracing.TierTokens("ram", served.Cached.RAM),
			tracing.TierTokens("disk", served.Cached.Disk),
			tracing.TierTokens("peer", served.Cached.Peer))
	}
	// To OpenTelemetry, a 4xx is no fault of the server's.
	if x.status >= http.StatusInternalServerError {
		x.span.SetAttributes(attribute.String("error.type", strconv.Itoa(x.status)))
		tracing.Fail(x.span, record.Failure)
	}
}

// logLine logs a request at debug level. The fields have the names that /v1/requests gives them.
func (x *exchange) logLine(record *pb.LogRecord) {
	ctx := context.Background()
	if !slog.Default().Enabled(ctx, slog.LevelDebug) {
		return
	}
	fields := []slog.Attr{
		slog.String("id", x.id.String()),
		slog.String("route", record.Route),
		slog.Int("status", x.status),
		slog.Duration("total", time.Duration(record.TotalMicros)*time.Microsecond),
	}
	add := func(key, value string) {
		if value != "" {
			fields = append(fields, slog.String(key, value))
		}
	}
	add("tenant", record.Tenant)
	add("model", record.Model)
	add("client_request_id", record.ClientRequestId)
	add("conversation", x.conversation.String())
	add("trace_id", hex.EncodeToString(record.TraceId))
	add("failure", record.Failure)
	if served := x.lastEvent.Report; served != nil {
		fields = append(fields,
			slog.Int("prompt_tokens", x.lastEvent.Usage.Prompt),
			slog.Int("cached_tokens", x.lastEvent.Usage.Cached),
			slog.Int("output_tokens", x.lastEvent.Usage.Completion),
			slog.Duration("queue", served.Queued),
			slog.Duration("first_token", served.FirstToken))
		add("miss_reason", served.MissReason)
		add("prefill_node", record.PrefillNode)
		add("decode_node", record.DecodeNode)
	}
	slog.LogAttrs(ctx, slog.LevelDebug, "request", fields...)
}
