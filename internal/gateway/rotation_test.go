package gateway_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/reload"
	"github.com/terrace-kv/terrace/internal/gateway"
)

// keyFiles stands for a gateway's two files.
type keyFiles struct {
	*gateway.Keys
	t *testing.T
}

func newKeyFiles(t *testing.T, tenants string) keyFiles {
	f := keyFiles{gateway.NewKeys("", "", nil), t}
	f.write(f.AdminFile(""), "admin", "")
	f.write(f.TenantFile(""), tenants, "")
	return f
}

// write gives a file new content, which must be taken unless there is a refusal.
func (f keyFiles) write(file reload.Files, text, refusal string) {
	f.t.Helper()
	err := file.Apply([][]byte{[]byte(text)})
	if (err == nil) != (refusal == "") || err != nil && (!strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "key-a")) {
		f.t.Fatalf("%q gave %v", text, err)
	}
}

func (s *stack) expectStatuses(path string, want map[string]int) {
	s.t.Helper()
	for key, status := range want {
		if got := s.as(key, http.MethodGet, path, ""); got.status != status {
			s.t.Errorf("%s with %q got %d %s", path, key, got.status, got.body)
		}
	}
}

func TestARevokedKeyEndsNoStreamAndStartsNone(t *testing.T) {
	resume := make(chan struct{})
	n := &node{decode: func(c *call) error {
		c.begin("a")
		<-resume
		return c.say("b")
	}}
	keys := newKeyFiles(t, "alice key-a")
	s := setup{decode: []*node{n}, gateway: gateway.Config{Keys: keys.Keys}}.up(t)
	stream := s.open(t.Context(), http.MethodPost, textPath, strings.NewReader(`{"prompt":"x","stream":true}`), "X-Api-Key", "key-a")
	s.expectStatuses("/v1/models", map[string]int{"key-a": 200, "key-b": 401}) // on a connection that is kept

	keys.write(keys.TenantFile(""), "alice key-b\nalcie weight=2", "")
	s.expectStatuses("/v1/models", map[string]int{"key-a": 401, "key-b": 200})
	close(resume)
	if events, done := s.read(stream).events(); !done || strings.Join(texts(events), "") != "ab" {
		t.Errorf("the stream had %q", texts(events))
	}
	s.as("admin", http.MethodGet, "/v1/nodes", "").expect("warnings", `["line 2 of --api-key-file has settings for a tenant that has no key"]`)
}

func TestBadKeyFilesChangeNothing(t *testing.T) {
	keys := newKeyFiles(t, "alice key-a")
	s := setup{decode: []*node{{}}, gateway: gateway.Config{Keys: keys.Keys}}.up(t)
	for text, refusal := range map[string]string{"": "no keys", "* weight=2": "no keys", "bob key-b\nbob": "line 2", "bob admin": "bob has"} {
		keys.write(keys.TenantFile(""), text, refusal)
	}
	for text, refusal := range map[string]string{
		"": "no keys", "KEY\n---\n# none": "no keys", "new\nops key-a": "line 2", "\xff\xfen\x00": "in UTF-8", "new\nkey-a": "alice has",
	} {
		keys.write(keys.AdminFile(""), text, refusal)
	}
	s.expectStatuses("/v1/models", map[string]int{"": 401, "key-a": 200, "key-b": 401, "admin": 403})
	s.expectStatuses("/v1/nodes", map[string]int{"": 401, "key-a": 403, "new": 401, "admin": 200})

	keys.write(keys.AdminFile(""), "\ufeffAPI_KEY\r\nadmin # until May\r\n\r\n \"new\" \r\n", "")
	s.expectStatuses("/v1/nodes", map[string]int{"API_KEY": 401, "new": 200, "admin": 200})
	keys.write(keys.AdminFile(""), "new", "")
	s.expectStatuses("/v1/nodes", map[string]int{"new": 200, "admin": 401})
}
