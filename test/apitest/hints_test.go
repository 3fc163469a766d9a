package apitest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const (
	// crampedPages is the size of a cramped store, and of each of its nodes' devices. A page has 64 tokens.
	crampedPages = 64
	forADay      = `"prompt_cache_retention": "24h"`
)

// cramped is a stack whose store is small, and whose tenants' keys are their names.
type cramped struct {
	*teststack.Stack
	t *testing.T
}

func startCramped(t *testing.T) cramped {
	tenants := map[string]string{"alice": "alice", "bob": "bob"}
	s := cramped{teststack.Start(t, teststack.Options{Context: 1024, PageSize: 64, Gateway: gateway.Config{APIKey: "admin", Tenants: tenants}}), t}
	s.Store.Config.RAMBytes = crampedPages * 4096
	s.Store.Restart()
	probes := 0
	testproc.Eventually(t, "both nodes have the store again", func() bool {
		probes++
		return s.post("admin", responsesPath, document(fmt.Sprint(probes), 600)).At("terrace.prefill_node") != ""
	})
	return s
}

func (s cramped) post(key, path string, fields ...string) testapi.Answer {
	s.t.Helper()
	method := http.MethodPost
	if len(fields) == 0 {
		method = http.MethodGet
	}
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+path, strings.NewReader("{"+strings.Join(fields, ",")+"}"))
	if err != nil {
		s.t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+key)
	request.Header.Set("Content-Type", "application/json")
	r, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = r.Body.Close() }()
	body, err := io.ReadAll(r.Body)
	if err != nil || r.StatusCode != http.StatusOK {
		s.t.Fatalf("got %d %s: %v", r.StatusCode, body, err)
	}
	return testapi.Parse(s.t, string(body))
}

// flood has each tenant send more than any tier holds, each prompt under a new salt. Only bob's have
// the fields. His alone would not push alice's pages out, since a tenant mostly evicts its own.
func (s cramped) flood(bobsFields ...string) {
	for i := range 8 {
		prompt := []string{document("flood", 800), fmt.Sprintf(`"cache_salt": "%d"`, i)}
		s.post("bob", responsesPath, append(prompt, bobsFields...)...)
		s.post("alice", responsesPath, prompt...)
	}
}

func filler(name string, length int) string { return name + strings.Repeat(".", length-len(name)) }

func document(name string, length int) string {
	return fmt.Sprintf(`"input": %q`, filler(name, length))
}

func TestAHintedPromptOutlivesOtherTrafficAndAnotherTenantsHints(t *testing.T) {
	const cached, retained = "usage.input_tokens_details.cached_tokens", "usage.input_tokens_details.retained_tokens"
	s := startCramped(t)
	// Only the first is long enough for a hand-off.
	prompts := [][]string{{document("long", 530)}, {document("short", 200)}}
	var granted []int
	for _, prompt := range prompts {
		first := s.post("alice", responsesPath, append(prompt, forADay)...)
		granted = append(granted, first.Number(retained))
		if want := (first.Number("usage.input_tokens") - 1) / 64 * 64; first.Number(retained) != want || want == 0 {
			t.Errorf("%d tokens are retained, want %d", first.Number(retained), want)
		}
	}
	s.post("alice", responsesPath, document("plain", 200)).Expect(retained, "0")

	s.flood(forADay)
	hinted := granted[0] + granted[1]
	if got := s.Store.Metric("hinted_bytes", "alice"); got == 0 || got > float64(hinted/64*4096) {
		t.Errorf("alice's hints of %d tokens take %v bytes", hinted, got)
	}
	if got := s.Store.Metric("hinted_bytes", "bob"); got == 0 || got > crampedPages*4096/4 {
		t.Errorf("bob's hints take %v bytes", got)
	}
	if stats := s.post("admin", "/v1/cache/stats").Body; !strings.Contains(stats, fmt.Sprintf(`"hinted_bytes":%.0f`, s.Store.Metric("hinted_bytes", "alice"))) {
		t.Errorf("the stats lack alice's hints: %s", stats)
	}
	for i, prompt := range prompts {
		s.post("alice", responsesPath, prompt...).Expect(cached, fmt.Sprint(granted[i]), retained, "0")
	}
	s.post("alice", responsesPath, document("plain", 200)).Expect(cached, "0")
}

func TestAHintedSystemPromptServesAnotherConversationAfterOtherTraffic(t *testing.T) {
	s := startCramped(t)
	system := fmt.Sprintf(`"system": [{"type": "text", "text": %q, "cache_control": {"type": "ephemeral", "ttl": "1h"}}]`, filler("rules", 330))
	ask := func(question string) testapi.Answer {
		return s.post("alice", messagesPath, system, `"max_tokens": 8`, fmt.Sprintf(`"messages": [{"role": "user", "content": %q}]`, filler(question, 200)))
	}
	ask("first").Expect("usage.cache_creation.ephemeral_1h_input_tokens", "320", "usage.cache_read_input_tokens", "0")
	s.flood()
	// Only the system prompt was hinted, so the same question is computed again.
	ask("first").Expect("usage.cache_creation_input_tokens", "0", "usage.cache_read_input_tokens", "320")
}
