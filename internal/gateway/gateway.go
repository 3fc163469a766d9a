// Package gateway is Terrace's HTTP front: routes, authentication and the
// delivery of replies. Package infer runs the requests, and a package for each
// API converts its wire forms.
package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace-kv/terrace/internal/cluster"
	"github.com/terrace-kv/terrace/internal/gateway/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/openai"
	"github.com/terrace-kv/terrace/internal/gateway/responses"
)

// Config describes a gateway.
type Config struct {
	Model *Model
	Pool  *cluster.Pool
	// Tenants has the tenant of each client's key, and APIKey is that of the tenant
	// without a name. With any, every route but the probes and /metrics needs one.
	Tenants map[string]string
	APIKey  string
	// AdminKey, or else APIKey, is needed to inspect the pool. Only AdminKey may change it.
	AdminKey string
	// Metrics takes the gateway's metrics and is served at /metrics.
	Metrics *prometheus.Registry

	// MaxBodyBytes limits a request body. Zero means 64 MiB.
	MaxBodyBytes int64
	// KeepAlive is the longest that a stream stays silent. Zero means 10 seconds.
	KeepAlive time.Duration
	// WriteTimeout is how long a client may leave a write unread, or its body
	// unsent, before it is cut off. Zero means 30 seconds.
	WriteTimeout time.Duration
}

type server struct {
	Config
	keys     keyring
	service  *infer.Service
	requests *prometheus.CounterVec
	started  time.Time
}

// New returns the handler of all routes. Its server should set neither
// ReadTimeout nor WriteTimeout, which would cut long replies short.
func New(cfg Config) http.Handler {
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 64<<20)
	cfg.KeepAlive = cmp.Or(cfg.KeepAlive, 10*time.Second)
	cfg.WriteTimeout = cmp.Or(cfg.WriteTimeout, 30*time.Second)
	s := &server{
		Config:  cfg,
		keys:    newKeyring(cfg),
		service: infer.NewService(cfg.Model, cfg.Pool, cfg.Metrics),
		started: time.Now(),
		requests: promauto.With(cfg.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_gateway_requests_total",
			Help: "Finished HTTP requests. A stream that fails counts under its error's status, and a client that left as 499.",
		}, []string{"route", "status"}),
	}
	mux := http.NewServeMux()
	for _, r := range []route{
		{method: http.MethodPost, path: "/v1/chat/completions", post: generate(s, openai.ParseChat)},
		{method: http.MethodPost, path: "/v1/completions", post: generate(s, openai.ParseCompletion)},
		{method: http.MethodPost, path: "/v1/responses", post: generate(s, responses.NewMemory().Parse)},
		{method: http.MethodPost, path: "/v1/messages", post: generate(s, anthropic.Parse)},
		{method: http.MethodPost, path: "/v1/messages/count_tokens", post: s.countTokens},
		{method: http.MethodPost, path: "/tokenize", post: s.tokenize},
		{method: http.MethodPost, path: "/detokenize", post: s.detokenize},
		{method: http.MethodGet, path: "/v1/models", serve: s.listModels},
		{method: http.MethodGet, path: "/v1/models/{id...}", serve: s.getModel},
		{method: http.MethodGet, path: "/v1/cache/stats", serve: s.cacheStats, access: admins},
		{method: http.MethodGet, path: "/v1/nodes", serve: s.nodes, access: admins},
		{method: http.MethodPost, path: "/v1/nodes/drain", post: s.drain, access: operators},
		{method: http.MethodGet, path: "/health", serve: s.health, access: anyone},
		{method: http.MethodGet, path: "/ready", serve: s.ready, access: anyone},
		{method: http.MethodGet, path: "/live", serve: live, access: anyone},
	} {
		mux.Handle(r.path, s.handler(strings.Replace(r.path, "...", "", 1), r))
	}
	mux.Handle("GET /metrics", promhttp.HandlerFor(cfg.Metrics, promhttp.HandlerOpts{}))
	mux.Handle("/metrics", s.handler("/metrics", route{method: http.MethodGet, access: anyone}))
	mux.Handle("/", s.handler("other", route{}))
	return mux
}

type route struct {
	method string // empty if the path is unknown
	path   string
	access access
	// serve answers the request, or returns an error before writing anything.
	serve func(*exchange) error
	// post stands in for serve on a route that takes a body.
	post func(*exchange, []byte) error
}

func (s *server) handler(label string, r route) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		x := &exchange{w: w, req: req, received: time.Now(), errorBody: openai.ErrorBody, stallTimeout: s.WriteTimeout}
		if strings.HasPrefix(req.URL.Path, "/v1/messages") || req.Header.Get("Anthropic-Version") != "" {
			x.errorBody = anthropic.ErrorBody
		}
		if err := s.dispatch(x, r); err != nil {
			x.fail(infer.AsError(err))
		}
		s.requests.WithLabelValues(label, strconv.Itoa(x.status)).Inc()
	}
}

func (s *server) dispatch(x *exchange, r route) error {
	method := x.req.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	var err error
	switch x.tenant, err = s.keys.admit(x.req, r.access); {
	case err != nil:
		return err
	case r.method == "":
		return &infer.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("there is no route %s %.200s", x.req.Method, x.req.URL.Path)}
	case r.method != method:
		x.w.Header().Set("Allow", r.method)
		return &infer.Error{Status: http.StatusMethodNotAllowed, Message: fmt.Sprintf("%.200s takes %s, not %s", x.req.URL.Path, r.method, x.req.Method)}
	case r.post == nil:
		return r.serve(x)
	}
	body, err := x.readBody(s.MaxBodyBytes)
	if err != nil {
		return err
	}
	return r.post(x, body)
}

func (s *server) caller(x *exchange) infer.Caller {
	return infer.Caller{Model: s.Model, Tenant: x.tenant}
}
