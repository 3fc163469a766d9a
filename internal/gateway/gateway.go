// Package gateway is Terrace's HTTP front: routes, authentication and the
// delivery of replies. Package infer runs the requests, and a package for each
// API converts its wire forms.
package gateway

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/supervise"
	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/api/openai"
	"github.com/terrace-kv/terrace/internal/gateway/api/responses"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Config describes a gateway.
type Config struct {
	// Model is the default model, and Pool is its pool.
	Model *Model
	Pool  *nodepool.Pool
	// ExtraModels are in the order of the pool's Config.Extra. All the models must pass CheckNames.
	ExtraModels []*Model
	// Tenants maps each client's key to its tenant. If there is any client key, here or
	// in APIKey, every route but the probes and /metrics needs a key.
	Tenants map[string]string
	// APIKey is the key of the unnamed tenant.
	APIKey string
	// AdminKey, or else APIKey, is needed to inspect the pool. Only AdminKey may change it.
	AdminKey string
	// Keys, unless it is nil, takes the place of the three above with keys that files may change.
	Keys *Keys
	// AllowedHosts are the host names that the gateway answers to, beside loopback's.
	// If it is empty and clients need a key, any name is accepted.
	AllowedHosts link.Hosts
	// Metrics takes the gateway's metrics and is served at /metrics.
	Metrics *prometheus.Registry
	// Log may be nil.
	Log *reqlog.Recorder
	// Histories, unless it is nil, has the restarts that a supervisor has made, by each
	// member's address. The gateway's own are under the empty address.
	Histories func() map[string]supervise.History

	// MaxBodyBytes limits a request body. Zero means 64 MiB.
	MaxBodyBytes int64
	// MemoryBytes is the budget of all requests in flight. Zero means DefaultMemory.
	MemoryBytes int64
	// MemoryWait is how long a request may wait for its part of that. Zero means 10 seconds.
	MemoryWait time.Duration
	// KeepAlive is the longest that a stream stays silent. Zero means 10 seconds.
	KeepAlive time.Duration
	// WriteTimeout is how long a client may leave a write unread, or its body
	// unsent, before it is cut off. Zero means 30 seconds.
	WriteTimeout time.Duration
}

// DefaultMemory returns a budget that has room for a few bodies of the largest size.
func DefaultMemory(maxBodyBytes int64) int64 { return max(1<<30, 16*maxBodyBytes) }

func (c Config) keys() *Keys {
	if c.Keys != nil {
		return c.Keys
	}
	return NewKeys(c.APIKey, c.AdminKey, c.Tenants)
}

type server struct {
	Config
	keys      *Keys
	budget    *admission.Budget
	models    *catalog
	chains    *chains
	responses *responses.Memory
	parsers   map[string]explain.Parser
	requests  *prometheus.CounterVec
	metrics   *tenantMetrics
	started   time.Time
}

// New returns the handler of all routes. The handler extends the HTTP server's deadlines
// as data flows, so that a long body or reply is not cut short.
func New(cfg Config) http.Handler {
	cfg.MaxBodyBytes = cmp.Or(cfg.MaxBodyBytes, 64<<20)
	cfg.KeepAlive = cmp.Or(cfg.KeepAlive, 10*time.Second)
	cfg.WriteTimeout = cmp.Or(cfg.WriteTimeout, link.StallTimeout)
	cfg.MemoryBytes = cmp.Or(cfg.MemoryBytes, DefaultMemory(cfg.MaxBodyBytes))
	memory := responses.NewMemory()
	models := newCatalog(cfg)
	cached := func() int64 { return int64(memory.Bytes() + models.caches.Bytes()) }
	s := &server{
		Config:    cfg,
		keys:      cfg.keys(),
		budget:    admission.New(cfg.MemoryBytes, cmp.Or(cfg.MemoryWait, 10*time.Second), cached),
		models:    models,
		chains:    newChains(),
		responses: memory,
		parsers:   explainParsers(memory),
		metrics:   newTenantMetrics(cfg.Metrics),
		started:   time.Now(),
		requests: promauto.With(cfg.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_gateway_requests_total",
			Help: "Finished HTTP requests. A stream that fails counts under its error's status, and a client that left as 499.",
		}, []string{"route", "status"}),
	}
	promauto.With(cfg.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "terrace_gateway_request_memory_bytes",
		Help: "The part of --request-memory that requests in flight hold.",
	}, func() float64 { return float64(s.budget.Used()) })

	mux := http.NewServeMux()
	for _, r := range slices.Concat(s.clientRoutes(), responsesAPI{s, memory}.routes(), s.managementRoutes(), s.pageRoutes()) {
		label := strings.NewReplacer("GET ", "", "{$}", "", "...", "").Replace(r.path)
		mux.Handle(r.path, s.handler(label, r))
	}
	mux.HandleFunc("GET /metrics", s.serveMetrics)
	mux.Handle("/metrics", s.handler("/metrics", route{method: http.MethodGet, access: anyone, unlogged: true}))
	mux.Handle("/", s.handler("other", route{}))
	return s.guard(mux)
}

// clientRoutes lists the probes, and the APIs other than Responses.
func (s *server) clientRoutes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/chat/completions", post: generate(s, openai.ParseChat), limited: true},
		{method: http.MethodPost, path: "/v1/completions", post: generate(s, openai.ParseCompletion), limited: true},
		{method: http.MethodPost, path: "/v1/messages", post: s.messages, limited: true},
		{method: http.MethodPost, path: "/v1/messages/count_tokens", post: s.countTokens},
		{method: http.MethodPost, path: "/tokenize", post: s.tokenize},
		{method: http.MethodPost, path: "/detokenize", post: s.detokenize},
		{method: http.MethodGet, path: "/v1/models", serve: s.listModels},
		{method: http.MethodGet, path: "/v1/models/{id...}", serve: s.getModel},
		{method: http.MethodGet, path: "/version", serve: version},
		{method: http.MethodGet, path: "/health", serve: s.health, access: anyone},
		{method: http.MethodGet, path: "/ready", serve: s.ready, access: anyone},
		{method: http.MethodGet, path: "/live", serve: live, access: anyone},
		{method: http.MethodGet, path: "/metrics/engines", serve: s.engineMetrics, access: anyone, unlogged: true},
	}
}

func (s *server) caller(x *exchange) infer.Caller {
	reserve := func(bytes int64) error { return x.claim.Grow(x.req.Context(), bytes) }
	return infer.Caller{
		Model:   x.served.model,
		Engine:  x.served.service.Engine,
		Tenant:  x.tenant,
		ID:      x.id.Hex(),
		Reserve: reserve,
	}
}
