package gateway_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// limitedStack has the tenants alice, with these settings, and bob.
func limitedStack(t *testing.T, settings string, decode script) (*stack, keyFiles) {
	n := &node{decode: decode}
	keys := newKeyFiles(t, "bob key-b\nalice key-a2\nalice key-a "+settings)
	return setup{decode: []*node{n}, gateway: gateway.Config{Keys: keys.Keys}}.up(t), keys
}

func (s *stack) alice(path, body string) answer { return s.as("key-a", http.MethodPost, path, body) }

func (a answer) expectHeaders(want ...string) answer {
	a.t.Helper()
	for i := 0; i < len(want); i += 2 {
		if got := a.header.Get(want[i]); got != want[i+1] {
			a.t.Errorf("%s is %q, want %q", want[i], got, want[i+1])
		}
	}
	return a
}

// expectDebt checks what alice has spent, if she has one token a minute and the test has taken less than that.
func (s *stack) expectDebt(tokens int) {
	s.t.Helper()
	a := s.alice(textPath, "not JSON").expectError(http.StatusTooManyRequests, "tokens-per-minute=1;")
	if seconds, _ := strconv.Atoi(a.header.Get("Retry-After")); (seconds+59)/60 != tokens {
		s.t.Errorf("the wait is %d s, and %d tokens were computed", seconds, tokens)
	}
}

func TestEachAPIRefusesInItsOwnShape(t *testing.T) {
	s, keys := limitedStack(t, "requests-per-minute=1 tokens-per-minute=1M", says("a"))
	s.alice(chatPath, `{`+hello+`}`).expectHeaders(
		"X-Ratelimit-Limit-Requests", "1", "X-Ratelimit-Remaining-Requests", "0", "X-Ratelimit-Reset-Requests", "1m0s",
		"Anthropic-Ratelimit-Tokens-Limit", "1000000", "Anthropic-Ratelimit-Tokens-Remaining", "1000000", "Retry-After", "")
	for _, path := range []string{chatPath, textPath, "/v1/responses", "/v1/responses/compact", "/v1/messages"} {
		a := s.as("key-a2", http.MethodPost, path, strings.Repeat("not JSON", 1<<17))
		a.expectError(http.StatusTooManyRequests, "requests-per-minute=1;").expect("error.type", `"rate_limit_error"`)
		if path == "/v1/messages" {
			a.expect("type", `"error"`)
		} else {
			a.expect("error.code", `"rate_limit_exceeded"`)
		}
		seconds, _ := strconv.Atoi(a.header.Get("Retry-After"))
		millis, _ := strconv.Atoi(a.header.Get("Retry-After-Ms"))
		reset, _ := time.Parse(time.RFC3339, a.header.Get("Anthropic-Ratelimit-Requests-Reset"))
		if seconds < 2 || seconds > 60 || (millis+999)/1000 != seconds || !reset.After(time.Now()) {
			t.Errorf("%s has %v", path, a.header)
		}
	}
	// The refusal needs no body.
	reply, _ := io.ReadAll(io.LimitReader(s.dial("POST /v1/messages HTTP/1.1\r\nHost: a\r\nX-Api-Key: key-a\r\nContent-Length: 99\r\n\r\n"), 12))
	if string(reply) != "HTTP/1.1 429" {
		t.Errorf("got %q", reply)
	}
	s.alice("/tokenize", `{"prompt":"a"}`).expect("count", "1")
	s.as("key-b", http.MethodPost, textPath, `{"prompt":"x"}`).expect("choices.0.text", `"a"`).expectHeaders("X-Ratelimit-Limit-Requests", "")

	for key, named := range map[string]bool{"": false, "key-a": false, "admin": true} {
		page := s.as(key, http.MethodGet, "/metrics", "").body
		const series = `rate_limited_total{limit="requests-per-minute"`
		if !strings.Contains(page, series+"} 6\n") || strings.Contains(page, "alice") != named || named && !strings.Contains(page, series+`,tenant="alice"} 6`) {
			t.Errorf("%q got %s", key, page)
		}
	}

	keys.write(keys.TenantFile(""), "alice key-c requests-per-minute=2", "")
	s.as("key-c", http.MethodPost, textPath, `{"prompt":"x"}`).expectHeaders("X-Ratelimit-Remaining-Requests", "0", "X-Ratelimit-Limit-Tokens", "")
}

func TestOnlyComputedTokensAreCharged(t *testing.T) {
	s, _ := limitedStack(t, "tokens-per-minute=1", func(c *call) error {
		c.started(&pb.Started{RamTokens: 60, DiskTokens: 30})
		return c.say("abc")
	})
	prompt := `"` + strings.Repeat("x", 100) + `"`
	s.alice(textPath, `{"n":2,"prompt":[`+prompt+`,`+prompt+`]}`).expect("usage.completion_tokens", "16")
	s.expectDebt(2*10 + 16)
}

// sendUntil sends a request as alice, and hangs up when the reply begins or ctx ends.
func (s *stack) sendUntil(ctx context.Context, body string) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.url+textPath, strings.NewReader(body))
	req.Header.Set("X-Api-Key", "key-a")
	if resp, err := http.DefaultClient.Do(req); err == nil {
		_ = resp.Body.Close()
	}
}

func TestLeavingDodgesNoCharge(t *testing.T) {
	body := `{"stream":true,"prompt":"` + strings.Repeat("x", 100) + `"}`
	for _, replying := range []bool{false, true} {
		ctx, leave := context.WithCancel(t.Context())
		s, _ := limitedStack(t, "tokens-per-minute=1", func(c *call) error {
			if replying {
				c.begin("a")
			} else {
				_ = c.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_NeedPrefill{NeedPrefill: &pb.NeedPrefill{CachedTokens: 30}}})
				_, _ = c.Recv() // the answer, by which the gateway has heard
				leave()
			}
			<-c.Context().Done()
			return nil
		})
		s.sendUntil(ctx, body)
		leave()
		s.await("/metrics", "terrace_gateway_requests_in_flight 0\n")
		s.expectDebt(map[bool]int{false: 100 - 30, true: 100 - 1 + 1}[replying])
	}
}

// awaitLeaving waits until the gateway has let go of a request to the model "large", whose client has left.
func (s *stack) awaitLeaving() {
	s.t.Helper()
	s.await("/metrics", `status="499"`)
	s.await("/metrics", `terrace_gateway_requests_in_flight{model="large"} 0`)
}

// externalStack has the model "large" on one vLLM node, and gives alice one token a minute.
func externalStack(t *testing.T, large *node) *stack {
	large.model = "large"
	large.engine = "vllm"
	return setup{
		decode:  []*node{{model: "org/tiny", decode: says("a")}, large},
		extra:   []extraModel{{ModelConfig: gateway.ModelConfig{Name: large.model}, engine: large.engine}},
		gateway: gateway.Config{Keys: newKeyFiles(t, "alice key-a tokens-per-minute=1").Keys},
	}.up(t)
}

const externalPrompt = `{"model":"large","stream":true,"prompt":[1,2,3,4,5,6,7,8,9,10,11,12]}`

func TestLeavingAnExternalEngineBeforeTheFirstTokenCostsTheRoutersEstimate(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	s := externalStack(t, &node{decode: func(c *call) error {
		leave()
		<-c.Context().Done()
		return nil
	}})
	s.sendUntil(ctx, externalPrompt)
	s.awaitLeaving()
	s.expectDebt(12)
}

func TestLeavingWhileAnExternalEngineIsDownIsFree(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	large := new(node)
	large.decode = func(*call) error {
		large.health.Shutdown()
		return status.Error(codes.Unavailable, "its engine does not answer")
	}
	s := externalStack(t, large)
	go s.sendUntil(ctx, externalPrompt)
	testproc.Eventually(t, "the request has lost its node", func() bool {
		return testproc.Metrics(s.get("/metrics").body)["terrace_gateway_failovers_total"] > 0
	})
	leave()
	s.awaitLeaving()
	s.alice(textPath, `{"prompt":"x"}`).expect("choices.0.text", `"a"`)
}

func TestWhatThePoolRefusesIsFree(t *testing.T) {
	s, _ := limitedStack(t, "tokens-per-minute=1", func(c *call) error {
		c.started(new(pb.Started))
		return status.Error(codes.Internal, "broken")
	})
	for range 2 {
		s.alice(textPath, `{"prompt":"xyz"}`).expectError(http.StatusInternalServerError, "broken").expectHeaders("X-Ratelimit-Remaining-Tokens", "1")
	}
}

func TestConcurrentRequestsAreLimited(t *testing.T) {
	s, _ := limitedStack(t, "concurrent-requests=1", func(c *call) error {
		c.begin("a")
		if c.MaxTokens > 2 {
			<-c.Context().Done()
		}
		return c.say("")
	})
	ctx, leave := context.WithCancel(t.Context())
	s.open(ctx, http.MethodPost, textPath, strings.NewReader(`{"prompt":"x","stream":true}`), "X-Api-Key", "key-a")
	const short = `{"prompt":"x","max_tokens":2}`
	s.alice(textPath, short).expectError(http.StatusTooManyRequests, "concurrent-requests=1;").expectHeaders("Retry-After", "1")
	leave()
	s.await("/metrics", `status="499"`)
	s.alice(textPath, short).expect("choices.0.text", `"a"`)
}

func TestASummaryHasItsTenantsWeightAndItsReplyIsNotRefused(t *testing.T) {
	n := &node{context: 1 << 16, decode: says("short")}
	keys := newKeyFiles(t, "alice key-a weight=3 tokens-per-minute=1")
	s := setup{decode: []*node{n}, gateway: gateway.Config{Keys: keys.Keys}}.up(t)
	history := `[{"role":"user","content":"a"},{"role":"assistant","content":"` + strings.Repeat("x", 3000) + `"},{"role":"user","content":"b"}]`
	s.alice("/v1/responses", `{"context_management":[{"type":"compaction","compact_threshold":1000}],"input":`+history+`}`).expect("status", `"completed"`)
	if len(n.starts) != 2 || (<-n.starts).Prompt.Weight != 3 || (<-n.starts).Prompt.Weight != 3 {
		t.Error("the summary and the reply did not both have the weight")
	}
}
