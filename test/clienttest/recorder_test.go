package clienttest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

var (
	generatingPaths = []string{"/v1/chat/completions", "/v1/messages", "/v1/responses"}
	// failedStream matches the event that ends a failed stream, in each API.
	failedStream = regexp.MustCompile(`(?m)^(event: (error|response\.failed)|data: \{"error")`)
)

// exchange is a request that generated a reply.
type exchange struct {
	id, body string
	// Explanation is what terrace cache explain says of the id.
	explain.Explanation
}

func (x exchange) String() string {
	return fmt.Sprintf("%d of %d cached, %d generated, %s", x.Cached.Total(), x.PromptTokens, x.Request.OutputTokens, x.MissReason)
}

// end counts the tokens that the request left cached: its prompt, and its reply but for the last token.
func (x exchange) end() int64 { return x.PromptTokens + x.Request.OutputTokens - 1 }

func (x exchange) hasToolResult() bool {
	return strings.Contains(x.body, `"tool_result"`) || strings.Contains(x.body, `_call_output"`) || strings.Contains(x.body, `"tool_call_id"`)
}

// recorder stands between a client and a gateway, and fails the test if a request fails.
type recorder struct {
	t            *testing.T
	url, gateway string

	// mu is held for the whole of a request, so that exchanges are in the order in which they were served.
	mu        sync.Mutex
	exchanges []exchange
	saved     int
}

type copyingWriter struct {
	http.ResponseWriter
	copied bytes.Buffer
	status int
}

func (w *copyingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *copyingWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *copyingWriter) Write(b []byte) (int, error) {
	w.copied.Write(b)
	return w.ResponseWriter.Write(b)
}

func record(t *testing.T, gateway string) *recorder {
	r := &recorder{t: t, gateway: gateway}
	target, err := url.Parse(gateway)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		req.Body = io.NopCloser(bytes.NewReader(body))
		response := &copyingWriter{ResponseWriter: w}
		r.mu.Lock()
		defer r.mu.Unlock()
		// A client may hang up as soon as it has the last event, which aborts the proxy.
		defer r.note(req, body, response)
		proxy.ServeHTTP(response, req)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

func (r *recorder) note(req *http.Request, body []byte, response *copyingWriter) {
	r.save(req, body, response.copied.Bytes())
	if response.status != http.StatusOK || failedStream.Match(response.copied.Bytes()) {
		r.t.Errorf("%s %s got %d %s", req.Method, req.URL, response.status, &response.copied)
		return
	}
	if slices.Contains(generatingPaths, req.URL.Path) {
		r.exchanges = append(r.exchanges, exchange{id: response.Header().Get("X-Request-Id"), body: string(body)})
	}
}

// save writes a request and its response under the folder TERRACE_TEST_BODIES, if that is set.
func (r *recorder) save(req *http.Request, body, response []byte) {
	root := os.Getenv("TERRACE_TEST_BODIES")
	if root == "" {
		return
	}
	r.saved++
	folder := filepath.Join(root, r.t.Name())
	head, _ := httputil.DumpRequest(req, false)
	_ = os.MkdirAll(folder, 0o700) // A failure shows below.
	for suffix, data := range map[string][]byte{"head": head, "json": body, "response": response} {
		err := os.WriteFile(filepath.Join(folder, fmt.Sprintf("%02d.%s", r.saved, suffix)), data, 0o600)
		if err != nil {
			r.t.Error(err)
		}
	}
}

// take returns the exchanges since it was last called.
func (r *recorder) take() []exchange {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := r.exchanges
	r.exchanges = nil
	for i := range taken {
		testproc.Eventually(r.t, "the request is in the log", func() bool {
			answer, err := r.explain(explain.Request{ID: taken[i].id})
			if err != nil {
				return false
			}
			taken[i].Explanation = answer.Prompts[0]
			return true
		})
	}
	return taken
}

func (r *recorder) explain(q explain.Request) (explain.Response, error) {
	var answer explain.Response
	body, _ := json.Marshal(q)
	response, err := http.Post(r.gateway+"/v1/cache/explain", "application/json", bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("explain got %d %s", response.StatusCode, text)
	}
	err = json.Unmarshal(text, &answer)
	return answer, err
}

// parting returns where explain says that two requests' prompts first differ.
func (r *recorder) parting(first, second exchange) *explain.Parting {
	answer, err := r.explain(explain.Request{Bodies: []string{first.body, second.body}, API: second.API})
	check(r.t, err)
	return answer.Parting
}
