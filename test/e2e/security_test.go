package e2e_test

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/testutil/testcert"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func TestTenantsOverHTTPS(t *testing.T) {
	t.Parallel()
	files := testcert.New(t)
	dir := t.TempDir()
	certificate := files.Cert
	key := files.Key
	keys := filepath.Join(dir, "keys")
	client := http.Client{Transport: &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: files.Authorities(t)}}}
	write(t, keys, "alice key-a\nalice key-a2\nbob key-b\n")

	p := serve(t, testmodel.Dir("llama"), dir, "--prefill=0", "--api-key-file", keys, "--admin-api-key=boss", "--ssl-certfile", certificate, "--ssl-keyfile", key)
	body, _ := json.Marshal(map[string]any{"prompt": tokens(300, 1), "max_tokens": 1, "stream": true})
	for _, c := range [][2]string{{"key-a", `"cold"`}, {"key-b", `"cold"`}, {"key-a2", `"device":299`}, {"boss", "permission_denied"}} {
		request, _ := http.NewRequest(http.MethodPost, p.url+"/v1/completions", strings.NewReader(string(body)))
		request.Header.Set("Authorization", "Bearer "+c[0])
		response, err := client.Do(request)
		if r := read(t, response, err); !strings.Contains(r.body, c[1]) {
			t.Errorf("%s got %d %s", c[0], r.status, r.body)
		}
	}
	eventually(t, "the store knows the tenants", func() bool {
		// The series that name tenants need the admin key.
		scrape := must(http.NewRequest(http.MethodGet, p.await(`\[store\] .* metrics=(\S+)\n`), nil))
		scrape.Header.Set("Authorization", "Bearer boss")
		response, err := client.Do(scrape)
		return strings.Contains(read(t, response, err).body, `tenant="bob"`)
	})
	// Nobody on this machine can go round the keys.
	expectRefusals(t, link.Credentials{}, p.await(`\[decode-0\] .* grpc=(\S+) `), p.await(`\[store\] .* grpc=(\S+) `))
	for flag, want := range map[string]string{"--admin-api-key=boss": "CAPACITY", "--api-key=key-a": "needs its --admin-api-key"} {
		if out, _ := run(t, "cache", "stats", "--addr", p.url, flag, "SSL_CERT_FILE="+files.CA); !strings.Contains(out, want) {
			t.Errorf("%s: got %s", flag, out)
		}
	}
}
