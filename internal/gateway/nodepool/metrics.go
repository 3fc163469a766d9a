package nodepool

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct{ failovers, remote, local prometheus.Counter }

func newMetrics(registry prometheus.Registerer, r *roster) metrics {
	with := promauto.With(registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "terrace_gateway_discovery_errors", Help: "DNS names, and etcd, that cannot be read now."},
		func() (failing float64) {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, s := range r.sources {
				if s.err != nil {
					failing++
				}
			}
			return failing
		})
	if registry != nil {
		registry.MustRegister(memberCounts(r))
	}
	if registry != nil && len(r.pools) > 1 {
		registry.MustRegister(modelCounts(r))
	}
	prefills := with.NewCounterVec(prometheus.CounterOpts{
		Name: "terrace_gateway_prefills_total", Help: "Calls for a prefill node, by where the prompt was then computed.",
	}, []string{"place"})
	return metrics{
		with.NewCounter(prometheus.CounterOpts{Name: "terrace_gateway_failovers_total", Help: "Times that a request lost its prefill or decode node."}),
		prefills.WithLabelValues("remote"), prefills.WithLabelValues("local"),
	}
}

func memberCounts(r *roster) prometheus.CollectorFunc {
	desc := prometheus.NewDesc("terrace_gateway_members", "Processes of the pool, by role and state.", []string{"role", "state"}, nil)
	return func(out chan<- prometheus.Metric) {
		counts := map[[2]string]float64{}
		for _, s := range r.Statuses() {
			counts[[2]string{string(s.Role), string(s.State)}]++
		}
		for _, role := range roles {
			for _, state := range []State{Ready, Draining, Down, Unpaired} {
				labels := [2]string{string(role), string(state)}
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, counts[labels], labels[:]...)
			}
		}
	}
}

func modelCounts(r *roster) prometheus.CollectorFunc {
	desc := prometheus.NewDesc("terrace_gateway_model_ready_nodes", "Nodes that take work, by model and role.", []string{"model", "role"}, nil)
	return func(out chan<- prometheus.Metric) {
		for _, p := range r.pools {
			ready := map[Role]float64{}
			for _, s := range p.Nodes() {
				if s.State == Ready {
					ready[s.Role]++
				}
			}
			for _, role := range []Role{Prefill, Decode} {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, ready[role], strings.ToValidUTF8(p.config.Model, ""), string(role))
			}
		}
	}
}
