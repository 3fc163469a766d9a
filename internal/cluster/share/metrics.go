package share

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are a node's series for each tenant. They are safe for concurrent use.
type Metrics struct {
	computed, refused *prometheus.CounterVec
	labels            Labels
}

// NewMetrics registers the series, unless the registry is nil. Each scrape calls loads.
func NewMetrics(registry prometheus.Registerer, loads func() []Load) *Metrics {
	const prefix = "terrace_node_tenant_"
	labels := []string{"tenant"}
	counter := func(name, help string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
	}
	m := &Metrics{
		computed: counter("computed_tokens_total", "Prompt and reply tokens computed for a tenant."),
		refused:  counter("refused_total", "A tenant's requests that the full queue refused or pushed out."),
	}
	if registry == nil {
		return m
	}
	running := prometheus.NewDesc(prefix+"running_requests", "A tenant's requests that have been admitted.", labels, nil)
	queued := prometheus.NewDesc(prefix+"queued_requests", "A tenant's requests that wait to be admitted.", labels, nil)
	registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		for label, load := range m.byLabel(loads()) {
			out <- prometheus.MustNewConstMetric(running, prometheus.GaugeValue, float64(load.Running), label)
			out <- prometheus.MustNewConstMetric(queued, prometheus.GaugeValue, float64(load.Waiting), label)
		}
	}))
	return m
}

// Computed returns the counter of a tenant's computed tokens.
func (m *Metrics) Computed(tenant string) prometheus.Counter {
	return m.computed.WithLabelValues(m.labels.Of(tenant))
}

// Refused counts a request that found no place in the queue, or lost it.
func (m *Metrics) Refused(tenant string) { m.refused.WithLabelValues(m.labels.Of(tenant)).Inc() }

func (m *Metrics) byLabel(loads []Load) map[string]Load {
	sums := map[string]Load{}
	for _, load := range loads {
		label := m.labels.Of(load.Name)
		sum := sums[label]
		sum.Running += load.Running
		sum.Waiting += load.Waiting
		sums[label] = sum
	}
	return sums
}
