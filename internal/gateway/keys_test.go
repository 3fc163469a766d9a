package gateway_test

import (
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
)

var twoTenants = map[string]string{"key-a": "alice", "key-b": "bob"}

func (s *stack) as(key, method, path, body string) answer {
	return s.read(s.open(s.t.Context(), method, path, strings.NewReader(body), "X-Api-Key", key))
}

func TestEveryRouteChecksItsKey(t *testing.T) {
	const ok, unknown, forbidden = 0, http.StatusUnauthorized, http.StatusForbidden
	keys := []string{"", "wrong", "key-a", "plain", "admin"}
	for _, c := range []struct {
		gateway.Config
		client, manage [5]int
	}{
		{gateway.Config{Tenants: twoTenants, APIKey: "plain", AdminKey: "admin"}, [...]int{unknown, unknown, ok, ok, forbidden}, [...]int{unknown, unknown, forbidden, forbidden, ok}},
		{gateway.Config{Tenants: twoTenants, APIKey: "plain"}, [...]int{unknown, unknown, ok, ok, unknown}, [...]int{unknown, unknown, forbidden, ok, unknown}},
		{gateway.Config{Tenants: twoTenants}, [...]int{unknown, unknown, ok, unknown, unknown}, [...]int{unknown, unknown, forbidden, unknown, unknown}},
		{gateway.Config{AdminKey: "admin"}, [5]int{}, [...]int{unknown, unknown, unknown, unknown, ok}},
	} {
		s := setup{decode: []*node{{}}, gateway: c.Config}.up(t)
		change := c.manage
		if change[3] == ok { // a key that clients have never drains a node
			change[3] = forbidden
		}
		for route, want := range map[string][5]int{
			"POST /v1/chat/completions": c.client, "POST /v1/completions": c.client, "POST /v1/responses": c.client, "POST /v1/messages": c.client,
			"POST /v1/messages/count_tokens": c.client, "POST /tokenize": c.client, "POST /detokenize": c.client, "GET /v1/models": c.client,
			"GET /v1/models/x": c.client, "GET /v1/cache/stats": c.manage, "GET /v1/nodes": c.manage, "POST /v1/nodes/drain": change,
			"GET /v1/cache/pages": c.manage, "GET /v1/cache/tree": c.manage, "POST /v1/cache/show": c.manage, "POST /v1/cache/explain": c.manage,
			"POST /v1/cache/pin": change, "POST /v1/cache/unpin": change, "POST /v1/cache/evict": change, "POST /v1/cache/verify": change,
			"GET /v1/report": c.manage, "GET /v1/requests": c.manage, "GET /v1/sizing": c.manage, "GET /v1/footprints": c.manage, "GET /ui": c.manage,
			"GET /health": {}, "GET /ready": {}, "GET /live": {}, "GET /metrics": {},
		} {
			method, path, _ := strings.Cut(route, " ")
			for i, key := range keys {
				got := s.as(key, method, path, "{}").status
				if got == http.StatusOK || got == http.StatusBadRequest || got == http.StatusConflict { // the last for lack of a store
					got = ok
				}
				if got != want[i] {
					t.Errorf("%+v: %s with %q got %d, want %d", c.Config, route, key, got, want[i])
				}
			}
		}
	}
}

func TestATenantSeesNothingOfAnother(t *testing.T) {
	n := &node{decode: says("a")}
	s := setup{decode: []*node{n}, gateway: gateway.Config{Tenants: twoTenants}}.up(t)
	id := s.as("key-a", http.MethodPost, "/v1/responses", `{"input":"hi"}`).at("id").(string)
	if got := (<-n.starts).Prompt.Tenant; got != "alice" {
		t.Errorf("the node was told %q", got)
	}
	next := `{"input":"more","previous_response_id":"` + id + `"}`
	s.as("key-b", http.MethodPost, "/v1/responses", next).expect("error.code", `"previous_response_not_found"`)
	s.as("key-a", http.MethodPost, "/v1/responses", next).expect("status", `"completed"`)
}

func TestKeyFiles(t *testing.T) {
	for text, refusal := range map[string]string{
		"alice key-a\nbob key-b": "",
		"\ufeff# staff\r\n\r\n  alice\tkey-a \r\nbob key-b\r\nbob key-b\r\n":                          "",
		"tenant key\nalice key-a\nbob key-b":                                                          "",
		"\ufeffTenant\tAPI_KEY\r\n------ ---\r\nalice \"key-a\"\r\n\ufeff<name> <token>\r\nbob key-b": "",
		"KEY TENANT\n":                      "no keys",
		"department Key\nalice key-a":       "line 1 looks like a heading",
		"Tenant API key\nalice key-a":       "line 1 must be",
		"alice \"\"":                        "line 1 looks like a heading",
		"alice #later":                      "line 1 must be",
		"# nobody\n":                        "no keys",
		"alice key-a\nkey-b\n":              "line 2 must be",
		"alice: key-a":                      "line 1: a tenant's name",
		"alice key-a\n\nbob key-a":          "lines 1 and 3",
		"\xff\xfea\x00 \x00k\x00e\x00y\x00": "in UTF-8",
	} {
		file, err := gateway.ParseTenants([]byte(text))
		got := file.Keys
		if refusal == "" && !maps.Equal(got, twoTenants) || refusal != "" && (err == nil || !strings.Contains(err.Error(), refusal) || strings.Contains(err.Error(), "key-")) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
