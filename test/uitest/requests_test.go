//go:build browser

package uitest_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// complete sends a body with some headers, and wants a status.
func complete(t *testing.T, s *teststack.Stack, status int, body string, header ...string) {
	t.Helper()
	req, _ := http.NewRequest(http.MethodPost, s.URL+"/v1/completions", strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	r, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	_ = r.Body.Close()
	if r.StatusCode != status {
		t.Fatalf("got %s, want %d", r.Status, status)
	}
}

// The steps share a page, and each goes on from the one before.
func TestRequestsCanBeDiagnosed(t *testing.T) {
	t.Parallel()
	const (
		trace    = "4bf92f3577b34da6a3ce929d0e0e4736"
		clientID = "0123456789abcdef0123" // which could be a page's id too
	)
	gpu := startGPUNode(t)
	s := teststack.Start(t, teststack.Options{
		ExtraModels: []string{largeModel},
		Gateway:     gateway.Config{AdminKey: "admin", APIKey: "plain", Tenants: map[string]string{"a": "alice", "b": "bob"}},
		Pool: func(c *nodepool.Config) {
			c.Decode = append(c.Decode, gpu.address)
			c.RestartWait = time.Millisecond
		},
	})
	gpu.server.Stop()
	awaitMember(t, s.URL, "admin", "gpu-7", isDown)
	send(t, s, "plain", "p")
	send(t, s, "b", "bb")
	send(t, s, "a", "aaa")
	awaitPages(t, s, "admin", 6)
	alice := []string{"X-Api-Key", "a", "X-Session-Id", "session-1"}
	complete(t, s, http.StatusOK, `{"prompt": "hello"}`, alice...)
	complete(t, s, http.StatusBadRequest, `{"prompt": "hello", "temperature": -1}`,
		append(alice, "X-Client-Request-Id", clientID, "Traceparent", "00-"+trace+"-00f067aa0ba902b7-01")...)
	complete(t, s, http.StatusServiceUnavailable, `{"prompt": "hello", "model": "org/large"}`, "X-Api-Key", "b")
	awaitLogged(t, s, "admin", 6)
	var failed inspect.Requests
	ask(t, s.URL+"/v1/requests?failed=true", "admin", nil, &failed)
	shed, refused := failed.Requests[0], failed.Requests[1]
	p := open(t, s.URL)
	p.failuresExpected = true
	p.logIn("admin")

	p.step("a failed request shows its cause", func(*testing.T) {
		p.shows("#failures", "status 400 "+refused.Failure+" 1", "status 503 "+shed.Failure+" 1")
		p.picture("failures")
		p.click("#only-failures")
		p.has("#requests tbody tr", 2)
		p.click("#requests tbody button")
		p.shows("#explain", "status 503", "no decode node", "Model org/large")
		p.Keyboard.MustType(input.Escape)
		p.click("#only-failures")
		p.has("#requests tbody tr", 6)
		p.fill("#sought", clientID)
		p.shows("#explain", refused.ID, "status 400", "temperature", "Client's id "+clientID, "Trace "+trace, "Conversation "+refused.Conversation)
		p.picture("failure")
	})

	p.step("the page is narrowed to a conversation, a tenant or a model", func(*testing.T) {
		p.click(`#explain [data-key^="conversation"]`)
		p.has("#requests tbody tr", 2)
		p.shows("#figures", "Requests served 1", "0 and 1 bad request")
		p.click("#clear")

		p.fill("#tenant", "bob")
		p.shows("#figures", "Requests served 1", "Prompt tokens 33", "Failed or shed 1")
		p.has("#tree tbody tr", 1)
		p.reads("#tree", "bob org/tiny 0–32")
		p.fill("#model", "org/large")
		p.has("#requests tbody tr", 1)
		p.shows("#tree", "No prefix here fits")

		// The address keeps the filters.
		p.MustReload().MustWaitLoad()
		p.shows("#figures", "Requests served 0", "Failed or shed 1")
		p.fitsPhone()
		p.picture("narrowed-phone")
		p.click("#clear")
		p.fill("#tenant", "-")
		p.shows("#figures", "Requests served 1", "Prompt tokens 17")
	})
}
