package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// The descriptors on which serve's children inherit their listeners. The ports
// thus stay theirs through a restart.
const (
	mainFD = 3 + iota
	metricsFD
)

type hostFlags struct {
	Host string `default:"127.0.0.1" help:"The address to listen on."`
	// Inherit is how serve starts its children.
	Inherit bool `hidden:"" env:"-"`
}

func (f hostFlags) listen(flag string, port uint16, fd uintptr) (net.Listener, error) {
	if f.Inherit {
		file := os.NewFile(fd, flag)
		defer func() { _ = file.Close() }()
		return net.FileListener(file)
	}
	if f.Host == "" { // such as an unset variable's, which net.Listen takes for every address
		return nil, errors.New("--host is empty; give 127.0.0.1 for this machine only, or 0.0.0.0 for every network")
	}
	l, err := net.Listen("tcp", net.JoinHostPort(f.Host, strconv.Itoa(int(port))))
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("port %d on %s is already in use; stop what has it, or choose another --%s", port, f.Host, flag)
	}
	return l, err
}

// rpcFlags belong to the roles that serve gRPC.
type rpcFlags struct {
	Listen      hostFlags `embed:""`
	Port        uint16    `required:"" placeholder:"N" help:"The gRPC port, or 0 for any."`
	MetricsPort uint16    `placeholder:"N" help:"The port of /metrics (default: any, which is logged)."`
}

// open binds the gRPC port, and serves a new registry until the process exits.
func (f rpcFlags) open() (net.Listener, *prometheus.Registry, error) {
	l, err := f.Listen.listen("port", f.Port, mainFD)
	if err != nil {
		return nil, nil, err
	}
	metrics, err := f.Listen.listen("metrics-port", f.MetricsPort, metricsFD)
	if err != nil {
		return nil, nil, err
	}
	registry, mux := newRegistry(), http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	go func() { _ = newHTTPServer(mux).Serve(metrics) }()
	slog.Info("listening", "grpc", l.Addr(), "metrics", "http://"+metrics.Addr().String()+"/metrics")
	return l, registry, nil
}

func newRegistry() *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return r
}

// newHTTPServer sets no limit on a whole request, which would cut replies short.
func newHTTPServer(h http.Handler) *http.Server {
	return &http.Server{Handler: h, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 10 * time.Minute}
}
