package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
)

type metrics struct {
	refused, written, diskErrors prometheus.Counter
	corrupt                      *prometheus.CounterVec
	quarantined, leases          prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, t *tiers) *metrics {
	factory := promauto.With(registry)
	opts := func(name, help string, labels ...string) prometheus.Opts {
		o := prometheus.Opts{Namespace: "terrace_store", Name: name, Help: help, ConstLabels: prometheus.Labels{}}
		for i := 0; i < len(labels); i += 2 {
			o.ConstLabels[labels[i]] = labels[i+1]
		}
		return o
	}
	gauge := func(o prometheus.Opts, read func() int64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts(o), func() float64 { return float64(read()) })
	}
	counter := func(o prometheus.Opts, read func() int64) {
		factory.NewCounterFunc(prometheus.CounterOpts(o), func() float64 { return float64(read()) })
	}
	for _, tier := range t.names() {
		for state, read := range map[string]func() int64{
			"free":   func() int64 { s := t.stats(tier); return s.Capacity - s.Cached - s.InUse },
			"cached": func() int64 { return t.stats(tier).Cached },
			"in_use": func() int64 { return t.stats(tier).InUse },
		} {
			gauge(opts("bytes", "Bytes of a tier, by state.", "tier", tier.String(), "state", state), read)
		}
		gauge(opts("pages", "Pages in a tier.", "tier", tier.String()), func() int64 { return t.stats(tier).Pages })
		counter(opts("hits_total", "Pages read from a tier.", "tier", tier.String()), func() int64 { return t.stats(tier).Hits })
		counter(opts("evictions_total", "Pages evicted from a tier.", "tier", tier.String()), func() int64 { return t.stats(tier).Evictions })
		counter(opts("displaced_hints_total", "Hints that ended early in a tier, since later ones filled their tenant's share.", "tier", tier.String()),
			func() int64 { return t.stats(tier).DisplacedHints })
	}
	gauge(opts("unwritten_pages", "Pages that wait for the disk."), func() int64 { n, _ := t.backlog(); return n })
	counter(opts("dropped_writes_total", "Pages that never reached the disk."), func() int64 { _, n := t.backlog(); return n })
	gauge(opts("pinned_bytes", "Bytes of the pages that are pinned."), func() int64 { return inspect(t, (*index.Index).Pinned) })
	gauge(opts("unsealed_pages", "Pages of an earlier format that have yet to be sealed."), func() int64 { return inspect(t, (*index.Index).PlainPages) })
	if registry != nil {
		registry.MustRegister(tenantBytes(t), hintedBytes(t))
	}
	plain := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts(opts(name, help)))
	}
	return &metrics{
		refused:     plain("refused_pages_total", "Pages that found no room in RAM."),
		written:     plain("disk_written_bytes_total", "Payload bytes written to the disk."),
		diskErrors:  plain("disk_errors_total", "Rounds of writes that failed."),
		corrupt:     factory.NewCounterVec(prometheus.CounterOpts(opts("corrupt_pages_total", "Pages that could not be read back whole, by source.")), []string{"source"}),
		leases:      factory.NewGauge(prometheus.GaugeOpts(opts("leases", "Leases in force, which keep pages for a node that has yet to load them."))),
		quarantined: factory.NewGauge(prometheus.GaugeOpts(opts("quarantined_grants", "Overdue shared-memory batches, held until their holder releases them or exits."))),
	}
}

// tenantBytes has a series for each tenant that holds pages now.
func tenantBytes(t *tiers) prometheus.CollectorFunc {
	desc := prometheus.NewDesc("terrace_store_tenant_bytes", "Bytes that a tenant has in a tier.", []string{"tenant", "tier"}, nil)
	return func(out chan<- prometheus.Metric) {
		for name, used := range inspect(t, (*index.Index).Tenants) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(used.RAM), name, kvstore.RAM.String())
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(used.Disk), name, kvstore.Disk.String())
		}
	}
}

// hintedBytes has a series for each tenant that has hints now.
func hintedBytes(t *tiers) prometheus.CollectorFunc {
	desc := prometheus.NewDesc("terrace_store_hinted_bytes", "Bytes of its share of a tier that a tenant's hints take.", []string{"tenant", "tier"}, nil)
	return func(out chan<- prometheus.Metric) {
		for _, tier := range t.names() {
			for name, bytes := range inspect(t, func(x *index.Index) map[string]int64 { return x.Hinted(tier) }) {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(bytes), name, tier.String())
			}
		}
	}
}
