package e2e_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	collect "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlpcommon "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

const (
	callersTrace = "0af7651916cd43dd8448eb211c80319c"
	callersSpan  = "b7ad6b7169203331"
	// quickBatches has spans sent at once.
	quickBatches = "OTEL_BSP_SCHEDULE_DELAY=20"
)

// collector is an OTLP receiver.
type collector struct {
	collect.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []collectedSpan
	// raw is all that it was sent.
	raw []byte
}

type collectedSpan struct {
	*otlp.Span
	// attributes include those of its process.
	attributes map[string]string
}

func (c *collector) Export(_ context.Context, request *collect.ExportTraceServiceRequest) (*collect.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw = append(c.raw, must(proto.Marshal(request))...)
	for _, process := range request.ResourceSpans {
		for _, scope := range process.ScopeSpans {
			for _, span := range scope.Spans {
				c.spans = append(c.spans, collectedSpan{span, plainAttributes(slices.Concat(process.Resource.Attributes, span.Attributes))})
			}
		}
	}
	return new(collect.ExportTraceServiceResponse), nil
}

func plainAttributes(list []*otlpcommon.KeyValue) map[string]string {
	attributes := map[string]string{}
	for _, a := range list {
		attributes[a.Key] = a.Value.GetStringValue()
		if number, ok := a.Value.Value.(*otlpcommon.AnyValue_IntValue); ok {
			attributes[a.Key] = fmt.Sprint(number.IntValue)
		}
	}
	return attributes
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request := new(collect.ExportTraceServiceRequest)
	body, _ := io.ReadAll(r.Body)
	if r.URL.Path != "/v1/traces" || r.Header.Get("X-Team") != "pool" || proto.Unmarshal(body, request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = c.Export(r.Context(), request)
}

// paths returns the spans of the caller's trace by their ancestry, such as "gateway POST /v1/messages > gateway attempt".
// It leaves out those whose ancestors have yet to come.
func (c *collector) paths() map[string]collectedSpan {
	c.mu.Lock()
	defer c.mu.Unlock()
	paths := map[string]collectedSpan{}
	var descend func(parent, path string)
	descend = func(parent, path string) {
		for _, s := range c.spans {
			if hex.EncodeToString(s.TraceId) == callersTrace && hex.EncodeToString(s.ParentSpanId) == parent {
				own := path + strings.TrimPrefix(s.attributes["service.name"], "terrace-") + " " + s.Name
				paths[own] = s
				descend(hex.EncodeToString(s.SpanId), own+" > ")
			}
		}
	}
	descend(callersSpan, "")
	return paths
}

func (c *collector) await(t *testing.T, path string) (span collectedSpan) {
	t.Helper()
	eventually(t, "the collector has "+path, func() bool {
		span = c.paths()[path]
		return span.Span != nil
	})
	if span.EndTimeUnixNano < span.StartTimeUnixNano || span.Status.GetCode() == otlp.Status_STATUS_CODE_ERROR {
		t.Errorf("%s is %v", path, span)
	}
	return span
}

// tracedChat sends a chat as part of the caller's trace. All of its text has the word zebra.
func tracedChat(t *testing.T, p *process, fields string) response {
	body := `{"max_tokens": 4, "cache_salt": "zebra salt", ` + fields + `"messages": [{"role": "user", "content": "` + strings.Repeat("a zebra ", 40) + `"}]}`
	request := must(http.NewRequest(http.MethodPost, p.url+"/v1/chat/completions?zebra=1", strings.NewReader(body)))
	request.Header.Set("Traceparent", "00-"+callersTrace+"-"+callersSpan+"-01")
	request.Header.Set("Baggage", "animal=zebra")
	request.Header.Set("X-Api-Key", "zebra-key")
	request.Header.Set("X-Session-Id", "zebra-session")
	request.Header.Set("X-Request-Id", "turn-7")
	r, err := http.DefaultClient.Do(request)
	return read(t, r, err)
}

const (
	gatewaySpan = "gateway POST /v1/chat/completions"
	decodeSpan  = gatewaySpan + " > gateway attempt > decode terrace.v1.DecodeService/Generate"
	prefillSpan = gatewaySpan + " > gateway attempt > gateway handoff > prefill terrace.v1.PrefillService/Prefill"
)

func TestARequestsSpansCoverThePoolAndHoldNoText(t *testing.T) {
	t.Parallel()
	c := new(collector)
	receiver := httptest.NewServer(c)
	t.Cleanup(receiver.Close)
	dir := t.TempDir()
	p := serve(t, testmodel.Dir("llama"), dir, "--page-size=16", "--remote-prefill-min=32", "--api-key=zebra-key", "--log-level=debug", quickBatches,
		"OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL, "OTEL_EXPORTER_OTLP_HEADERS=x-team=pool", "OTEL_RESOURCE_ATTRIBUTES=site=lab")
	eventually(t, "both nodes are ready", func() bool {
		out, _ := run(t, "nodes", "--addr", p.url, "--api-key=zebra-key", "--json")
		return strings.Count(out, `"state": "ready"`) == 3
	})
	if r := tracedChat(t, p, `"ignore_eos": true, `); r.status != http.StatusOK {
		t.Fatal(r)
	}
	c.await(t, gatewaySpan+" > gateway prepare")
	c.await(t, decodeSpan+" > decode queue")
	c.await(t, decodeSpan+" > decode lookup > store terrace.v1.StoreService/Lookup")
	c.await(t, decodeSpan+" > decode prefill")
	c.await(t, prefillSpan+" > store terrace.v1.StoreService/Lease")
	c.await(t, prefillSpan+" > prefill queue")
	c.await(t, prefillSpan+" > prefill lookup > store terrace.v1.StoreService/Lookup")
	c.await(t, prefillSpan+" > prefill load")
	root := c.await(t, gatewaySpan).attributes
	load := c.await(t, decodeSpan+" > decode load").attributes
	prefill := c.await(t, prefillSpan+" > prefill prefill").attributes
	decode := c.await(t, decodeSpan+" > decode decode").attributes
	if root["site"] != "lab" || root["terrace.client_request_id"] != "turn-7" || root["gen_ai.usage.output_tokens"] != "4" ||
		load["terrace.cached_tokens"] == "0" || prefill["terrace.computed_tokens"] == "0" ||
		decode["gen_ai.usage.output_tokens"] != "4" || decode["terrace.node"] != "decode-0" {
		t.Errorf("got %v\n%v\n%v\n%v", root, load, prefill, decode)
	}

	tracedChat(t, p, `"tool_choice": {"type": "function", "function": {"name": "zebra"}}, `)
	p.await(`DEBUG (request) id=req_\w+ route=/v1/chat/completions status=400 .*client_request_id=turn-7 .*trace_id=` + callersTrace + ` failure="tool_choice`)
	p.Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	if strings.Contains(string(c.raw), "zebra") || strings.Contains(p.Log(), "zebra") {
		t.Errorf("a span or the log holds the request's text: %q", c.raw)
	}
	for _, s := range c.spans {
		if hex.EncodeToString(s.TraceId) != callersTrace {
			t.Errorf("a span belongs to no request: %v", s)
		}
	}

	// The stopped store knows the requests by their client's names.
	for command, want := range map[string]string{
		"requests --id " + callersTrace + " --failed":         root["gen_ai.conversation.id"] + "  turn-7     tool_choice",
		"requests --by conversation --format csv":             "\n," + root["gen_ai.conversation.id"] + ",2,1,",
		"report --conversation zebra-session --by model":      "  tool_choice names …, which is not in tools\n\nMODEL",
		"report --model nothing --by model --format markdown": "| Generations | 0 |",
		"cache explain turn-7":                                "ended with status 400: tool_choice",
	} {
		if out, code := run(t, append(strings.Fields(command), "--data-dir", dir)...); code != 0 || !strings.Contains(out, want) {
			t.Errorf("%s exits with %d, and lacks %q:\n%s", command, code, want, out)
		}
	}
}

func TestAnEngineJoinsTheTrace(t *testing.T) {
	t.Parallel()
	c := new(collector)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	receiver := grpc.NewServer()
	collect.RegisterTraceServiceServer(receiver, c)
	go func() { _ = receiver.Serve(listener) }()
	t.Cleanup(receiver.Stop)
	p := start(t, append(mockEngineEnv(t), quickBatches, "serve", "--engine=sglang", "--model=org/large", "--port=0", "--data-dir", t.TempDir(),
		"--ram-cache=8MiB", "--disk-cache=0", "--otlp-traces-endpoint", listener.Addr().String())...)
	p.url = p.await(`serving .* at (http://[\d.:]+)\. Try`)
	if r := tracedChat(t, p, ""); r.status != http.StatusOK {
		t.Fatal(r)
	}
	for _, stage := range []string{"queue", "prefill", "decode"} {
		c.await(t, decodeSpan+" > decode "+stage)
	}
	node := hex.EncodeToString(c.await(t, decodeSpan).SpanId)
	if got := p.await(`traceparent=(.*)\n`); got != "00-"+callersTrace+"-"+node+`-01 baggage=""` {
		t.Errorf("the engine got %s", got)
	}

	// A collector that has gone costs no request, and no clean stop.
	receiver.Stop()
	if r := tracedChat(t, p, ""); r.status != http.StatusOK {
		t.Error(r)
	}
	p.Stop()
}
