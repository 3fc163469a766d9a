package gateway

import (
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

// maxTenantLabels is how many tenants have series of their own. Later ones are summed under *.
const maxTenantLabels = 256

// tenantMetrics count the refusals of tenants' rate limits.
type tenantMetrics struct {
	// named has the series that name tenants, which not every scrape may see.
	named             *prometheus.Registry
	refused, byTenant *prometheus.CounterVec

	mu       sync.Mutex
	labelled map[string]bool
}

func newTenantMetrics(public prometheus.Registerer) *tenantMetrics {
	m := &tenantMetrics{named: prometheus.NewRegistry(), labelled: map[string]bool{}}
	m.refused = promauto.With(public).NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_gateway_rate_limited_total",
		Help: "Requests that were refused for their tenant's rate limit.",
	}, []string{"limit"})
	m.byTenant = promauto.With(m.named).NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_gateway_tenant_rate_limited_total",
		Help: "A tenant's requests that were refused for its rate limit.",
	}, []string{"tenant", "limit"})
	for _, limit := range []string{ratelimit.RequestsName, ratelimit.TokensName, ratelimit.ConcurrentName} {
		m.refused.WithLabelValues(limit) // so that the first refusal is an increase
	}
	return m
}

func (m *tenantMetrics) countRefusal(tenant, limit string) {
	m.refused.WithLabelValues(limit).Inc()
	m.byTenant.WithLabelValues(m.label(tenant), limit).Inc()
}

func (m *tenantMetrics) label(tenant string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.labelled[tenant] && len(m.labelled) == maxTenantLabels {
		return everyTenant
	}
	m.labelled[tenant] = true
	return tenant
}

// serveMetrics answers anyone, but names tenants only to those who may inspect the pool.
func (s *server) serveMetrics(w http.ResponseWriter, req *http.Request) {
	shown := prometheus.Gatherers{s.Metrics}
	if _, err := s.keys.admit(req, admins); err == nil {
		shown = append(shown, s.metrics.named)
	}
	promhttp.HandlerFor(shown, promhttp.HandlerOpts{}).ServeHTTP(w, req)
}
