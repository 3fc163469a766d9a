// Package export sends a process's spans to an OpenTelemetry collector. Only cmd/terrace
// imports it, since the SDK and its exporters take long to link.
package export

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/tracing"
)

// FlushTime is how long a process that stops should wait for the collector.
const FlushTime = 2 * time.Second

// Process describes the process whose spans these are.
type Process struct {
	// Role is store, prefill, decode or gateway. Name is a node's, and may be empty.
	Role, Name string
	Version    string
}

// Start sends spans to the endpoint, or else to the one that the OTEL_ variables name. With neither
// it does nothing. It must come before the process makes a gRPC server or connection.
// Call flush before the process exits.
func Start(endpoint Endpoint, p Process) (flush func(limit time.Duration)) {
	to, err := chooseTarget(endpoint, os.Getenv)
	if err == nil && to.url == "" {
		return func(time.Duration) {}
	}
	logRarely()
	var exporter sdk.SpanExporter
	if err == nil {
		exporter, err = newExporter(to)
	}
	if err != nil {
		// The variables may be meant for other programs, so a fault in them stops nothing.
		slog.Warn("sending no spans", "cause", err)
		return func(time.Duration) {}
	}
	// A batcher drops spans when its queue is full, so no request waits for the collector.
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(p.resource()), sdk.WithoutPanicRecording())
	tracing.Enable(provider)
	link.Observe(serverOptions(), dialOptions())
	slog.Info("sending spans", "collector", to.url, "protocol", to.protocol)
	return func(limit time.Duration) {
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			slog.Warn("stopping with spans unsent", "cause", err)
		}
	}
}

// newExporter contacts nothing yet. The exporters read the variables for headers, TLS, compression and timeouts.
func newExporter(to target) (sdk.SpanExporter, error) {
	if to.protocol == grpcProtocol {
		return otlptracegrpc.New(context.Background(), otlptracegrpc.WithEndpointURL(to.url))
	}
	return otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(to.url))
}

// logRarely takes over what the SDK would print, which is a line for each batch while the collector is down.
func logRarely() {
	exports := &rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		exports.Do(func() { slog.Warn("spans may be lost", "cause", err) })
	}))
	settings := &rate.Sometimes{First: 8, Interval: time.Minute}
	otel.SetLogger(funcr.New(func(_, line string) {
		settings.Do(func() { slog.Warn(line, "library", "opentelemetry") })
	}, funcr.Options{}))
}

// resource lets OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override what the process says of itself.
func (p Process) resource() *resource.Resource {
	own := []attribute.KeyValue{
		attribute.String("service.name", "terrace-"+p.Role),
		attribute.String("service.version", p.Version),
		attribute.String("terrace.role", p.Role),
	}
	if p.Name != "" {
		own = append(own, attribute.String("terrace.node", p.Name))
	}
	r, err := resource.New(context.Background(),
		resource.WithAttributes(own...), resource.WithHost(), resource.WithProcessPID(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil && !errors.Is(err, resource.ErrPartialResource) { // the provider reports that one itself
		otel.Handle(err)
	}
	return r
}
