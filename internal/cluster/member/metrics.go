package member

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

// loopbackMetrics serves a store's or a node's metrics to every user of the machine. If there
// is a cluster token, the series that name tenants need that, or else one of the keys.
func loopbackMetrics(all prometheus.Gatherer, token string, keys func() []string) http.HandlerFunc {
	public := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := all.Gather()
		return slices.DeleteFunc(families, namesTenants), err
	})
	return func(w http.ResponseWriter, r *http.Request) {
		shown := prometheus.Gatherer(public)
		bears := func(secret string) bool {
			return secret != "" && link.Credentials{Token: secret}.AdmitsHeader(r.Header.Values("Authorization"))
		}
		if token == "" || bears(token) || slices.ContainsFunc(keys(), bears) {
			shown = all
		}
		promhttp.HandlerFor(shown, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

// metricsKeys returns a function that lists the keys of the time. It follows their file until the process exits.
func (c Config) metricsKeys() func() []string {
	_ = os.Unsetenv(setting.Variable("metrics-key")) // or a node's SGLang or vLLM would inherit the admin key
	var keys atomic.Pointer[[]string]
	keys.Store(&[]string{c.MetricsKey})
	files := reload.Files{Name: "the keys of the metrics", Paths: []string{c.MetricsKeyFile}, Apply: func(contents [][]byte) error {
		listed, err := setting.ParseKeys(contents[0])
		if err == nil {
			keys.Store(new(append(listed, c.MetricsKey)))
		}
		return err
	}}
	// A file that is bad at a restart is the gateway's to report, and must not keep a store or a node down.
	go func() {
		for c.MetricsKeyFile != "" && files.Watch(context.Background()) != nil {
			time.Sleep(time.Second)
		}
	}()
	return func() []string { return *keys.Load() }
}

// namesTenants looks at one series, since all of a family have the same labels.
func namesTenants(family *dto.MetricFamily) bool {
	series := family.GetMetric()
	return len(series) > 0 && slices.ContainsFunc(series[0].GetLabel(), func(label *dto.LabelPair) bool { return label.GetName() == "tenant" })
}

// NewRegistry returns a registry with the metrics of the Go runtime, of the process and of its reloads.
func NewRegistry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	r.MustRegister(reload.Metrics()...)
	return r
}

// newHTTPServer serves the metrics and probes of a store or a node. Metrics need
// no credential on loopback, so web pages are kept from them.
func newHTTPServer(h http.Handler) *http.Server {
	var hosts link.Hosts
	s := link.NewHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := cmp.Or(hosts.CheckHost(r), hosts.CheckSite(r)); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	}), link.StallTimeout)
	s.BaseContext = func(l net.Listener) context.Context {
		if !IsLoopback(l) {
			hosts = link.Hosts{link.AnyHost}
		}
		return context.Background()
	}
	return s
}
