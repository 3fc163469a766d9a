package gateway_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

func TestPriorityReachesTheNodeFromEveryAPI(t *testing.T) {
	s, n := single(t, says("a"))
	for path, rest := range map[string]string{chatPath: hello, "/v1/messages": hello, textPath: `"prompt":"x"`, "/v1/responses": `"input":"x"`} {
		s.post(path, `{"priority":-9007199254740993,`+rest+`}`)
		if got := (<-n.starts).GetPrompt().GetPriority(); got != -9007199254740993 {
			t.Errorf("%s gave the priority %d", path, got)
		}
	}
}

func TestOnlyOneOfSeveralTenantsHasAWeight(t *testing.T) {
	for want, tenants := range []map[string]string{{"key": "a", "old-key": "a"}, {"key": "a", "other-key": "b"}} {
		n := &node{decode: says("a")}
		s := setup{decode: []*node{n}, gateway: gateway.Config{Tenants: tenants}}.up(t)
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, s.url+chatPath, strings.NewReader(`{`+hello+`}`))
		req.Header.Set("X-Api-Key", "key")
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			t.Fatal(err)
		}
		s.read(resp)
		if got := (<-n.starts).GetPrompt().GetWeight(); got != float64(want) {
			t.Errorf("with the keys %v, the node got the weight %g", tenants, got)
		}
	}
}

func TestQueuedRequestsGiveTheirMemoryToATenantThatHoldsLess(t *testing.T) {
	n := &node{decode: func(c *call) error {
		if c.GetPrompt().GetTenant() == "light" {
			return says("a")(c)
		}
		<-c.Context().Done()
		return nil
	}}
	tenants := map[string]string{"heavy-key": "heavy", "light-key": "light"}
	s := setup{decode: []*node{n}, gateway: gateway.Config{MemoryBytes: 4 << 20, MemoryWait: 20 * time.Second, Tenants: tenants}}.up(t)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ask := func(key string, blocks int) string {
		body := strings.NewReader(said(list(`{"type":"text","text":""}`, blocks)))
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/messages", body)
		req.Header.Set("X-Api-Key", key)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err.Error()
		}
		defer func() { _ = resp.Body.Close() }()
		text, _ := io.ReadAll(resp.Body)
		return resp.Status + " " + string(text)
	}
	refusals := make(chan string, 100)
	for testproc.Metrics(s.get("/metrics").body)["terrace_gateway_request_memory_bytes"] < 11<<18 {
		go func() { refusals <- ask("heavy-key", 200) }()
		<-n.starts
	}
	if got := ask("light-key", 1000); !strings.HasPrefix(got, "200 ") {
		t.Errorf("the light tenant got %s", got)
	}
	if got := <-refusals; !strings.HasPrefix(got, "429 ") || !strings.Contains(got, "gave way to a tenant that holds less") {
		t.Errorf("the heavy tenant got %s", got)
	}
}
