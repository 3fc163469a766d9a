package member

import (
	"net/http"
	"strings"
	"testing"
)

func TestClusterSettingsAreChecked(t *testing.T) {
	for want, c := range map[string]Cluster{
		"printable ASCII":           {Token: "a b"},
		"--cluster-key go together": {CA: "ca.pem"},
		"NAME:PASSWORD":             {Etcd: []string{"a:1"}, EtcdUser: "root"},
		"each --etcd must be":       {Etcd: []string{"a"}},
		"must be https if one is":   {Etcd: []string{"a:1", "https://b:1"}},
		"--etcd-key go together":    {Etcd: []string{"https://a:1"}, EtcdCert: "cert.pem"},
	} {
		if _, _, err := c.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", c, err, want)
		}
	}
	credentials, etcd, err := Cluster{Token: "secret\n", Etcd: []string{" a:1/"}}.Load()
	if err != nil || credentials.Token != "secret" || etcd.Endpoints[0] != "http://a:1" {
		t.Errorf("got %+v, %+v, %v", credentials, etcd, err)
	}
}

func TestAMemberIsReadyOnlyOnceItHasJoined(t *testing.T) {
	listener, err := Listen{Host: "127.0.0.1"}.Main(0, "--cluster-token")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	m := &Member{Listener: listener, Registry: NewRegistry()}
	url := m.serveHTTP(listener, Config{}.metricsKeys())
	expect := func(path string, want int) {
		t.Helper()
		response, err := http.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s got %d, want %d", path, response.StatusCode, want)
		}
	}
	expect("/live", http.StatusOK)
	expect("/ready", http.StatusServiceUnavailable)
	leave := m.Join("store", func() bool { return true })
	defer leave()
	expect("/ready", http.StatusOK)
}
