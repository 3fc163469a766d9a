// Package member makes a process part of a pool. It binds the process's ports, serves its
// metrics and health, lists it in etcd, and divides the time that it has to stop.
package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/terrace-kv/terrace/internal/cluster/discover"
	"github.com/terrace-kv/terrace/internal/cluster/link"
)

// Config says where a store or a node listens, and which pool it joins.
type Config struct {
	Listen Listen
	// Port serves gRPC, and MetricsPort serves /metrics, /live and /ready. Zero takes any free port.
	Port, MetricsPort uint16
	Cluster           Cluster
	// AdvertiseHost is registered in etcd. The default is Listen.Host.
	AdvertiseHost string
	// MetricsKey and the keys in MetricsKeyFile stand in for the cluster token at /metrics, since serve tells nobody its token.
	MetricsKey, MetricsKeyFile string
	ShutdownTimeout            ShutdownTimeout
}

// Member is a store's or a node's place in a pool.
type Member struct {
	// Listener is the gRPC port, which the caller serves.
	Listener net.Listener
	// Registry is shown at /metrics.
	Registry    *prometheus.Registry
	Credentials link.Credentials

	etcd    *discover.Etcd // nil if the pool uses none
	address string         // as registered in etcd
	ready   atomic.Pointer[func() bool]
}

// Open binds the gRPC port, and serves the metrics and probes until the process exits.
// The member is not ready until Join.
func Open(c Config) (*Member, error) {
	credentials, etcd, err := c.Cluster.Load()
	if err != nil {
		return nil, err
	}
	var lacking string
	if credentials.Open() {
		lacking = "--cluster-token or --cluster-ca"
	}
	listener, err := c.Listen.Main(c.Port, lacking)
	if err != nil {
		return nil, err
	}
	m := &Member{Listener: listener, Registry: NewRegistry(), Credentials: credentials, etcd: etcd}
	m.address, err = m.advertisedAddress(c)
	if err != nil {
		return nil, err
	}
	metricsListener, err := c.Listen.bind("metrics-port", c.MetricsPort, MetricsFD, lacking)
	if err != nil {
		return nil, err
	}
	url := m.serveHTTP(metricsListener, c.metricsKeys())
	slog.Info("listening", "grpc", listener.Addr(), "metrics", url+"/metrics")
	return m, nil
}

func (m *Member) advertisedAddress(c Config) (string, error) {
	host := strings.Trim(cmp.Or(c.AdvertiseHost, c.Listen.Host), "[] ")
	ip := net.ParseIP(host)
	if m.etcd != nil && ip.IsUnspecified() {
		return "", errors.New("--etcd needs an --advertise-host by which other machines reach this one")
	}
	if ip == nil && strings.ContainsAny(c.AdvertiseHost, ":/") {
		return "", fmt.Errorf("--advertise-host must be a name or an IP address, without a port, not %q", c.AdvertiseHost)
	}
	if m.etcd != nil && IsLoopback(m.Listener) {
		slog.Warn("only this machine can reach the address that goes in etcd; set --host for others", "host", c.Listen.Host)
	}
	port := m.Listener.Addr().(*net.TCPAddr).Port
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

// serveHTTP starts serving the metrics and probes on l, and returns their base URL.
func (m *Member) serveHTTP(l net.Listener, metricsKeys func() []string) string {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /live", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if ready := m.ready.Load(); ready == nil || !(*ready)() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	scheme := "http"
	if IsLoopback(m.Listener) {
		mux.Handle("GET /metrics", loopbackMetrics(m.Registry, m.Credentials.Token, metricsKeys))
	} else {
		mux.Handle("GET /metrics", m.Credentials.Guard(promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{})))
		l = m.Credentials.HTTPListener(l)
		if m.Credentials.TLS != nil {
			scheme = "https"
		}
	}
	go func() { _ = newHTTPServer(mux).Serve(l) }()
	return scheme + "://" + l.Addr().String()
}

// Join makes /ready follow ready, and lists the process in etcd until leave is called.
// The role is store, prefill or decode.
func (m *Member) Join(role string, ready func() bool) (leave func()) {
	m.ready.Store(&ready)
	ctx, cancel := context.WithCancel(context.Background())
	var registration sync.WaitGroup
	if m.etcd != nil {
		registration.Go(func() { m.etcd.Register(ctx, discover.Member{Role: role, Address: m.address}) })
	}
	return func() {
		cancel()
		registration.Wait()
	}
}
