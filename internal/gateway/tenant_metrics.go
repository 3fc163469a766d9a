package gateway

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

// tenantMetrics count the refusals of tenants' rate limits.
type tenantMetrics struct {
	// named has the series that name tenants, which not every scrape may see.
	named             *prometheus.Registry
	refused, byTenant *prometheus.CounterVec
	labels            share.Labels
}

func newTenantMetrics(public prometheus.Registerer) *tenantMetrics {
	m := &tenantMetrics{named: prometheus.NewRegistry()}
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
	m.byTenant.WithLabelValues(m.labels.Of(tenant), limit).Inc()
}

// serveMetrics answers anyone, but names tenants only to those who may inspect the pool.
func (s *server) serveMetrics(w http.ResponseWriter, req *http.Request) {
	shown := prometheus.Gatherers{s.Metrics}
	if _, err := s.keys.admit(req, admins); err == nil {
		shown = append(shown, s.metrics.named)
	}
	promhttp.HandlerFor(shown, promhttp.HandlerOpts{}).ServeHTTP(w, req)
}
