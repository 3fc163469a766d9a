package external_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/external"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
)

const contextLength, promptTokens = 2000, 1000

const queueHistogram = `# TYPE sglang:queue_time_seconds histogram
sglang:queue_time_seconds_bucket{le="+Inf",tp_rank="0"} %[1]d
sglang:queue_time_seconds_count{tp_rank="0"} %[1]d
sglang:queue_time_seconds_sum{tp_rank="0"} %[2]g
`

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// call is a request for a generation, as an engine gets it.
type call struct {
	ctx    context.Context
	w      http.ResponseWriter
	fields map[string]any
	tokens int
}

func (c *call) event(format string, args ...any) {
	_, _ = fmt.Fprintf(c.w, "data: "+format+"\r\n\r\n", args...)
	c.w.(http.Flusher).Flush()
}

// delta sends a choice's fields as two more tokens.
func (c *call) delta(choice string) {
	c.tokens += 2
	c.event(`{"choices": [{%s}], "usage": {"prompt_tokens": %d, "completion_tokens": %d}}`, choice, promptTokens, c.tokens)
}

func (c *call) end(cached int) {
	c.event(`{"choices": [], "usage": {"prompt_tokens": %d, "completion_tokens": %d, "prompt_tokens_details": {"cached_tokens": %d}}}`, promptTokens, c.tokens, cached)
	c.event("[DONE]")
}

func (c *call) say(text string, cached int) {
	c.delta(`"delta": {"content": "` + text + `"}, "finish_reason": "stop"`)
	c.end(cached)
}

// engine is a scripted one, which counts every prompt as so many tokens.
type engine struct {
	sick  atomic.Bool
	count atomic.Int32
	// lacksReady makes it a build of SGLang without that route.
	lacksReady atomic.Bool
	// queued counts the requests in its histogram of queue times, each of which waited 2 ms.
	queued atomic.Int32
	// lastBody is that of the last generation, as it was sent.
	lastBody atomic.Pointer[[]byte]

	mu     sync.Mutex
	script func(*call)
	calls  []map[string]any
}

func (e *engine) does(script func(*call)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.script, e.calls = script, nil
}

func (e *engine) seen() []map[string]any {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.calls
}

func (e *engine) last() map[string]any {
	calls := e.seen()
	return calls[len(calls)-1]
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &call{ctx: r.Context(), w: w}
	body := must(io.ReadAll(r.Body))
	_ = json.Unmarshal(body, &c.fields)
	switch {
	case e.sick.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.Header.Get("Authorization") != "Bearer sesame":
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/ready" && e.lacksReady.Load():
		w.WriteHeader(http.StatusNotFound)
	case r.URL.Path == "/metrics":
		_, _ = fmt.Fprintf(w, queueHistogram, e.queued.Load(), 0.002*float64(e.queued.Load()))
	case r.URL.Path == "/v1/models":
		_, _ = fmt.Fprintf(w, `{"data": [{"id": "theirs", "max_model_len": %d}, {"id": "sql", "parent": "theirs"}]}`, contextLength)
	case r.URL.Path == "/tokenize" && c.fields["stream"] == nil:
		_ = json.NewEncoder(w).Encode(map[string]any{"tokens": make([]int, e.count.Load())})
	case r.Method == http.MethodPost:
		e.lastBody.Store(&body)
		e.mu.Lock()
		script := e.script
		e.calls = append(e.calls, c.fields)
		e.mu.Unlock()
		script(c)
	}
}

type stack struct {
	t          *testing.T
	url        string
	engines    []*engine
	store      *kvstore.Client
	connectors *grpc.ClientConn
}

// start runs a node for each role, in front of an engine of its own.
func start(t *testing.T, kind external.Kind, roles ...string) *stack {
	store := teststore.Start(t, server.Config{RAMBytes: 1 << 20, RequestLog: 100})
	s := &stack{t: t, store: store.Dial(kvstore.Options{}), connectors: must(link.Credentials{}.Dial(store.Addr))}
	t.Cleanup(func() { _ = s.connectors.Close() })
	addresses := map[string][]string{}
	for _, role := range roles {
		e := new(engine)
		e.count.Store(promptTokens)
		e.does(func(c *call) { c.say("ok", 0) })
		front, l, rpc := httptest.NewServer(e), must(net.Listen("tcp", "127.0.0.1:0")), node.NewServer(link.Credentials{})
		n := external.New(external.Config{Kind: kind, Role: role, URL: front.URL, APIKey: "sesame", PageSize: 256, MaxRequests: 8, Store: s.connectors}, rpc)
		go n.Run(t.Context())
		go func() { _ = rpc.Serve(l) }()
		t.Cleanup(front.Close)
		t.Cleanup(rpc.Stop)
		s.engines, addresses[role] = append(s.engines, e), append(addresses[role], l.Addr().String())
	}
	pool := must(nodepool.New(nodepool.Config{
		Prefill: addresses["prefill"], Decode: addresses["decode"], Stores: []string{store.Addr}, Engine: string(kind), RemotePrefillMin: 512,
	}))
	log := reqlog.NewRecorder(pool, link.Credentials{}, nil)
	front := httptest.NewServer(gateway.New(gateway.Config{
		Model: gateway.ExternalModel("ours"), Pool: pool, Log: log, Metrics: prometheus.NewRegistry(), APIKey: "plain", Tenants: map[string]string{"key-a": "alice"},
	}))
	t.Cleanup(func() {
		front.Close()
		log.Close(context.Background())
		pool.Close()
	})
	s.url = front.URL
	s.await("/v1/nodes", `"reason":""`, len(roles)+1)
	return s
}

func (s *stack) open(ctx context.Context, key, path, body string) *http.Response {
	request := must(http.NewRequestWithContext(ctx, http.MethodPost, s.url+path, strings.NewReader(body)))
	request.Header.Set("X-Api-Key", key)
	if body == "" {
		request.Method = http.MethodGet
	}
	return must(http.DefaultClient.Do(request))
}

func (s *stack) ask(key, path, body string) string {
	r := s.open(s.t.Context(), key, path, body)
	defer func() { _ = r.Body.Close() }()
	return fmt.Sprint(r.StatusCode, " ", string(must(io.ReadAll(r.Body))))
}

func (s *stack) await(path, text string, times int) {
	s.t.Helper()
	testproc.Eventually(s.t, path+" has "+text, func() bool { return strings.Count(s.ask("plain", path, ""), text) == times })
}

// expect wants these parts of an answer, in order.
func (s *stack) expect(path, body string, parts ...string) {
	s.t.Helper()
	has(s.t, s.ask("plain", path, body), parts...)
}

func has(t *testing.T, whole any, parts ...string) {
	t.Helper()
	text, isText := whole.(string)
	if !isText {
		text = string(must(json.Marshal(whole)))
	}
	rest := text
	for _, part := range parts {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		if !found {
			t.Fatalf("no %s in its place in\n%s", part, text)
		}
	}
}
