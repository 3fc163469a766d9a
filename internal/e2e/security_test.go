package e2e_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/testmodel"
)

func TestTenantsOverHTTPS(t *testing.T) {
	// This server is only a source of a certificate for 127.0.0.1, and of a client that trusts it.
	source := httptest.NewUnstartedServer(nil)
	source.EnableHTTP2 = true
	source.StartTLS()
	source.Close()
	dir := t.TempDir()
	certificate, key, keys := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "keys")
	private, _ := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	write(t, certificate, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})))
	write(t, key, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	write(t, keys, "alice key-a\nalice key-a2\nbob key-b\n")

	p := serve(t, testmodel.Dir("llama"), dir, "--prefill=0", "--api-key-file", keys, "--admin-api-key=boss", "--ssl-certfile", certificate, "--ssl-keyfile", key)
	body, _ := json.Marshal(map[string]any{"prompt": tokens(300, 1), "max_tokens": 1, "stream": true})
	for _, c := range [][2]string{{"key-a", `"cold"`}, {"key-b", `"cold"`}, {"key-a2", `"device":256`}, {"boss", "permission_denied"}} {
		request, _ := http.NewRequest(http.MethodPost, p.url+"/v1/completions", strings.NewReader(string(body)))
		request.Header.Set("Authorization", "Bearer "+c[0])
		response, err := source.Client().Do(request)
		if r := read(t, response, err); !strings.Contains(r.body, c[1]) {
			t.Errorf("%s got %d %s", c[0], r.status, r.body)
		}
	}
	eventually(t, "the store knows the tenants", func() bool {
		return strings.Contains(get(t, p.await(`\[store\] .* metrics=(\S+)\n`)).body, `tenant="bob"`)
	})
	for flag, want := range map[string]string{"--admin-api-key=boss": "CAPACITY", "--api-key=key-a": "needs its --admin-api-key"} {
		if out, _ := run(t, "cache", "stats", "--addr", p.url, flag, "SSL_CERT_FILE="+certificate); !strings.Contains(out, want) {
			t.Errorf("%s: got %s", flag, out)
		}
	}
}
