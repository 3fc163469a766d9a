package member

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func TestMetricsOnLoopbackNameTenantsOnlyToTheirOperator(t *testing.T) {
	registry := NewRegistry()
	promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Name: "bytes"}, []string{"tenant"}).WithLabelValues("acme").Set(1)
	for _, c := range []struct {
		token, key, sent string
		named            bool
	}{
		{"", "", "", true},
		{"token", "", "", false},
		{"token", "key", "wrong", false},
		{"token", "key", "token", true},
		{"token", "key", "key", true},
	} {
		req, w := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil), httptest.NewRecorder()
		req.Header.Set("Authorization", "Bearer "+c.sent)
		loopbackMetrics(registry, c.token, Config{MetricsKey: c.key}.metricsKeys())(w, req)
		if page := w.Body.String(); strings.Contains(page, "acme") != c.named || !strings.Contains(page, "go_goroutines") {
			t.Errorf("%+v got %.200s", c, page)
		}
	}
}

func TestAMembersMetricsAreKeptFromWebPages(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := newHTTPServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	go func() { _ = s.Serve(l) }()
	defer func() { _ = s.Close() }()
	for host, want := range map[string]int{"localhost": http.StatusOK, "other.example": http.StatusForbidden} {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+l.Addr().String()+"/metrics", nil)
		req.Host = host
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		if resp.StatusCode != want {
			t.Errorf("%s got %d", host, resp.StatusCode)
		}
	}
}
