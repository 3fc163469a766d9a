package batch

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// Stats is a loop's load.
type Stats struct {
	Device          devicetier.Stats
	Running, Queued int
	// QueuedTokens counts the prompt tokens that wait to be computed here.
	QueuedTokens int
	// Preempted counts the times that a request gave up its pages to another.
	Preempted int
	// PreemptedForShare counts those of them that admitted another tenant's request.
	PreemptedForShare int
	// Dropped counts the pages that were needed back before the store had them.
	Dropped int
}

// Stats returns the loop's present load.
func (l *Loop) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	sc := &l.mu.sched
	tokens := 0
	for _, q := range sc.tenants {
		tokens += int(q.tokensAhead()[aheadSizes-1])
	}
	return Stats{
		Device:            sc.pool.Stats(),
		Running:           len(sc.active),
		Queued:            sc.queued,
		QueuedTokens:      tokens,
		Preempted:         sc.preemptions,
		PreemptedForShare: sc.sharePreemptions,
		Dropped:           sc.droppedWrites,
	}
}

func (l *Loop) tenantLoads() (loads []share.Load) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, q := range l.mu.sched.tenants {
		loads = append(loads, q.load())
	}
	return loads
}

type metrics struct {
	tenants *share.Metrics

	computed, sampled, storeErrors, fetchedAhead prometheus.Counter
	loads, writes                                *prometheus.CounterVec
	steps                                        prometheus.Histogram

	// saturatedSoFar is what saturated has counted. Only the goroutine that runs steps uses it.
	saturated      prometheus.Counter
	saturatedSoFar uint64
}

func newMetrics(registry prometheus.Registerer, l *Loop) *metrics {
	const prefix = "terrace_node_"
	factory := promauto.With(registry)
	gauge := func(name, help string, labels prometheus.Labels, read func(Stats) int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help, ConstLabels: labels},
			func() float64 { return float64(read(l.Stats())) })
	}
	opts := func(name, help string) prometheus.CounterOpts {
		return prometheus.CounterOpts{Name: prefix + name + "_total", Help: help}
	}
	counter := func(name, help string, read func(Stats) int) {
		factory.NewCounterFunc(opts(name, help), func() float64 { return float64(read(l.Stats())) })
	}
	for state, blocks := range map[string]func(devicetier.Stats) int{
		"free":   func(s devicetier.Stats) int { return s.Free },
		"cached": func(s devicetier.Stats) int { return s.Cached },
		"in_use": func(s devicetier.Stats) int { return s.Used + s.Draining },
	} {
		gauge("device_bytes", "Bytes of the device tier, by state.", prometheus.Labels{"state": state},
			func(s Stats) int { return blocks(s.Device) * l.config.Layout.BlockBytes() })
	}
	gauge("device_pages", "Pages in the device tier.", nil, func(s Stats) int { return s.Device.Pages })
	gauge("running_requests", "Requests that hold pages.", nil, func(s Stats) int { return s.Running })
	gauge("queued_requests", "Requests that wait for pages.", nil, func(s Stats) int { return s.Queued })
	gauge("queued_tokens", "Prompt tokens that wait to be computed here.", nil, func(s Stats) int { return s.QueuedTokens })
	counter("device_hits", "Pages reused from the device tier.", func(s Stats) int { return s.Device.Hits })
	counter("device_evictions", "Pages evicted from the device tier.", func(s Stats) int { return s.Device.Evictions })
	counter("parked", "Times that a request gave up its pages to another.", func(s Stats) int { return s.Preempted })
	counter("share_preemptions", "Times that a request gave up its pages to admit another tenant's.", func(s Stats) int { return s.PreemptedForShare })
	counter("dropped_writes", "Pages that were needed back before the store had them.", func(s Stats) int { return s.Dropped })
	return &metrics{
		tenants:      share.NewMetrics(registry, l.tenantLoads),
		computed:     factory.NewCounter(opts("computed_tokens", "Tokens whose KV the engine computed.")),
		sampled:      factory.NewCounter(opts("sampled_tokens", "Reply tokens sampled.")),
		storeErrors:  factory.NewCounter(opts("store_errors", "Calls to the store that failed.")),
		fetchedAhead: factory.NewCounter(opts("fetched_ahead_pages", "Pages brought into this host's RAM while their request waited.")),
		saturated:    factory.NewCounter(opts("saturated_kv_values", "Numbers in keys and values that were too large for FP8 pages.")),
		loads:        factory.NewCounterVec(opts("page_loads", "Pages asked of the store, by the tier that had them."), []string{"tier"}),
		writes:       factory.NewCounterVec(opts("page_writes", "Pages offered to the store, by result."), []string{"result"}),
		steps: factory.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "step_seconds", Help: "Duration of engine steps.", Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}),
	}
}

func (m *metrics) step(computed, sampled int, took time.Duration) {
	m.computed.Add(float64(computed))
	m.sampled.Add(float64(sampled))
	m.steps.Observe(took.Seconds())
}

// saturation takes the engine's count so far, and warns when that first rises.
func (m *metrics) saturation(total uint64) {
	if total <= m.saturatedSoFar {
		return
	}
	if m.saturatedSoFar == 0 {
		slog.Warn("keys or values are too large for FP8 pages and are being cut, which costs accuracy; "+
			"use a checkpoint with KV scales, or leave out --kv-cache-dtype", "count", total)
	}
	m.saturated.Add(float64(total - m.saturatedSoFar))
	m.saturatedSoFar = total
}

// failed counts a store call's error, and returns it.
func (m *metrics) failed(err error) error {
	if err != nil && !errors.Is(err, context.Canceled) {
		m.storeErrors.Inc()
	}
	return err
}

func (m *metrics) loaded(tiers []kvstore.Tier, err error) {
	_ = m.failed(err)
	for _, tier := range tiers {
		m.loads.WithLabelValues(tier.String()).Inc()
	}
}

func (m *metrics) wrote(stored []bool, err error) {
	_ = m.failed(err)
	for _, ok := range stored {
		result := "refused"
		if ok {
			result = "stored"
		}
		m.writes.WithLabelValues(result).Inc()
	}
}
