package gateway

import (
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// servedModel is a model with what runs its requests.
type servedModel struct {
	model   *Model
	pool    *nodepool.Pool
	service *infer.Service

	mu sync.Mutex
	// claims are those of its requests in flight, with their tenants. They are kept only if there are several models.
	claims map[*admission.Claim]string
}

// catalog has the gateway's models, and what they share.
type catalog struct {
	// all has the default model first.
	all    []*servedModel
	caches chat.Caches
	// waitingBytes is the request memory past which a model without a decode node takes no more requests.
	waitingBytes int64
	requests     *prometheus.CounterVec
}

func newCatalog(cfg Config) *catalog {
	models := append([]*Model{cfg.Model}, cfg.ExtraModels...)
	c := &catalog{
		waitingBytes: cfg.MemoryBytes / int64(2*len(models)),
		requests: promauto.With(cfg.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "terrace_gateway_model_requests_total",
			Help: "Finished HTTP requests whose body chose a model, on a gateway with several.",
		}, []string{"model", "status"}),
	}
	for i, model := range models {
		var registry prometheus.Registerer = cfg.Metrics
		if len(models) > 1 {
			registry = prometheus.WrapRegistererWith(prometheus.Labels{"model": modelLabel(model)}, registry)
		}
		pool := cfg.Pool.Pools()[i]
		service := infer.NewService(model, pool, registry)
		if i > 0 { // one memory has one bound, and can tell that a conversation has changed its model
			service.Causes = c.all[0].service.Causes
		}
		c.caches.Add(model.Template)
		c.all = append(c.all, &servedModel{model: model, pool: pool, service: service, claims: map[*admission.Claim]string{}})
	}
	return c
}

func modelLabel(m *Model) string { return strings.ToValidUTF8(m.Name, "") }

func (c *catalog) several() bool { return len(c.all) > 1 }

// enter counts a request's memory against its model until leave is called. Requests pile up while a
// model has no decode node, so past a share of the budget it refuses them, to leave room for the others'.
// Tenants that hold little of that share get a quarter more, so that one tenant cannot have them refused.
func (c *catalog) enter(m *servedModel, claim *admission.Claim, tenant string) (leave func(), err error) {
	if !c.several() {
		return func() {}, nil
	}
	ready := m.pool.Ready()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !ready && m.isFullFor(tenant, c.waitingBytes) {
		return nil, redact.Errorf("%w: the requests that wait for one hold their model's share of the gateway's memory", nodepool.ErrUnavailable)
	}
	m.claims[claim] = tenant
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.claims, claim)
	}, nil
}

// isFullFor compares the memory of the model's requests with its share. The caller holds m.mu.
func (m *servedModel) isFullFor(tenant string, share int64) bool {
	var all, own int64
	for claim, holder := range m.claims {
		held := claim.Held()
		all += held
		if holder == tenant {
			own += held
		}
	}
	if own < share/8 {
		share += share / 4
	}
	return all >= share
}

// count adds a finished request to its model's metric.
func (c *catalog) count(x *exchange) {
	if c.several() && x.model != "" {
		c.requests.WithLabelValues(modelLabel(x.served.model), strconv.Itoa(x.status)).Inc()
	}
}
