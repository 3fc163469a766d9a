package export

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
)

func TestWhereSpansGo(t *testing.T) {
	for _, c := range []struct{ flag, variables, want string }{
		{"", "", " "},
		{"", "EXPORTER_OTLP_PROTOCOL=grpc", " "},
		{"localhost:4317", "", "http://localhost:4317 grpc"},
		{"grpc://c:9", "", "http://c:9 grpc"},
		{"https://c/", "", "https://c grpc"},
		{"c:4318", "", "http://c:4318/v1/traces http/protobuf"},
		{"https://c/spans", "EXPORTER_OTLP_ENDPOINT=http://other", "https://c/spans http/protobuf"},
		{"c:9", "EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_TRACES_PROTOCOL=HTTP/JSON", "http://c:9/v1/traces http/json"},
		{"c:9", "EXPORTER_OTLP_INSECURE=false", "https://c:9 grpc"},
		{"c:9", "SDK_DISABLED=True", " "},
		{"", "EXPORTER_OTLP_ENDPOINT=http://c TRACES_EXPORTER=none", " "},
		{"", `EXPORTER_OTLP_ENDPOINT="http://c/otlp/"`, "http://c/otlp/v1/traces http/protobuf"},
		{"", "EXPORTER_OTLP_ENDPOINT=c:4317", "https://c:4317 grpc"},
		{"", "EXPORTER_OTLP_ENDPOINT=c:4317 EXPORTER_OTLP_INSECURE=true", "http://c:4317 grpc"},
		{"", "EXPORTER_OTLP_ENDPOINT=http://a EXPORTER_OTLP_TRACES_ENDPOINT=http://b/spans", "http://b/spans http/protobuf"},
		{"", "EXPORTER_OTLP_ENDPOINT=http://me:secret@c", "must have no user"},
		{"", "EXPORTER_OTLP_ENDPOINT=udp://c", "must be like localhost:4317"},
		{"c:9", "EXPORTER_OTLP_PROTOCOL=thrift", "must be grpc, http/protobuf or http/json"},
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(c.variables) {
			name, value, _ := strings.Cut(pair, "=")
			variables["OTEL_"+name] = value
		}
		to, err := chooseTarget(Endpoint(c.flag), func(name string) string { return variables[name] })
		if err != nil && (!strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret")) || err == nil && to.url+" "+to.protocol != c.want {
			t.Errorf("%q with %s gives %v, %v, want %s", c.flag, c.variables, to, err, c.want)
		}
	}
}

func TestALongCallHasBoundedSpansWhichAreSentAtTheEnd(t *testing.T) {
	bodies := make(chan string, 16)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	defer collector.Close()
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000")
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/protobuf")
	t.Setenv("OTEL_SERVICE_NAME", "renamed")
	flush := Start(Endpoint(collector.URL), Process{Role: "decode"})

	_, orphan := tracing.Start(context.Background(), "heartbeat")
	orphan.End()
	ctx, call := tracing.Serve(context.Background(), trace.SpanContext{}, "call", time.Now())
	for range 10 * tracing.MaxSpans {
		_, span := tracing.Start(ctx, "repeated")
		span.End()
	}
	headers := propagation.MapCarrier{}
	tracing.Pass(ctx, headers)
	tracing.Record(ctx, "closing", time.Now(), time.Now())
	call.Finish()
	flush(time.Minute)

	if len(bodies) != 1 || len(headers) > 0 {
		t.Fatalf("%d batches came, and a call past the limit has the headers %v", len(bodies), headers)
	}
	sent := <-bodies
	for text, want := range map[string]int{"repeated": tracing.MaxSpans, "closing": 1, "heartbeat": 0, "spans_left_out": 1, "renamed": 1, "terrace-decode": 0} {
		if got := strings.Count(sent, text); got != want {
			t.Errorf("%s was sent %d times, want %d", text, got, want)
		}
	}
}
