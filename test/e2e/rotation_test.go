package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// sendAs posts a body, or gets the page if there is none.
func sendAs(key, url, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	request := must(http.NewRequest(method, url, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+key)
	return http.DefaultClient.Do(request)
}

func askAs(t *testing.T, key, url, body string) response {
	r, err := sendAs(key, url, body)
	return read(t, r, err)
}

// rotation is a server under load: streams that last until the end, and clients that send one request after another.
type rotation struct {
	*process
	keys, adminKeys, streaming string
	streams                    []*http.Response

	// mu is held for reading by each short request, and guards the key that they send.
	mu  sync.RWMutex
	key string
}

// keepAsking sends short requests until the function that it returns is called.
func (r *rotation) keepAsking() (stop func()) {
	done := make(chan struct{})
	var clients sync.WaitGroup
	for range 3 {
		clients.Go(func() {
			for {
				r.mu.RLock()
				got := askAs(r.t, r.key, r.url+"/v1/chat/completions", `{"stream":true,"messages":[{"role":"user","content":"hi"}]}`)
				r.mu.RUnlock()
				if !strings.Contains(got.body, "mocked") || !strings.HasSuffix(got.body, "[DONE]\n\n") {
					r.t.Errorf("a request got %d %s", got.status, got.body)
				}
				select {
				case <-done:
					return
				case <-time.After(50 * time.Millisecond):
				}
			}
		})
	}
	return sync.OnceFunc(func() {
		close(done)
		clients.Wait()
	})
}

// useKey moves the clients to a key, and opens streams with it.
func (r *rotation) useKey(key string) {
	r.mu.Lock()
	r.key = key
	r.mu.Unlock()
	for range 4 {
		r.streams = append(r.streams, must(sendAs(key, r.url+"/v1/completions", `{"prompt":"x","stream":true,"max_tokens":4000}`)))
	}
}

func (r *rotation) awaitStatus(key, path string, status int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(key, " gets ", status), func() bool { return askAs(r.t, key, r.url+path, "").status == status })
}

// expectWholeStreams lets the streams end, and checks that each counts up from 1 to a finish.
func (r *rotation) expectWholeStreams() {
	if err := os.Remove(r.streaming); err != nil {
		r.t.Fatal(err)
	}
	for _, stream := range r.streams {
		body := read(r.t, stream, nil).body
		numbers := regexp.MustCompile(`"text":"(\d+) "`).FindAllStringSubmatch(body, -1)
		counted := len(numbers) > 1 && numbers[len(numbers)-1][1] == fmt.Sprint(len(numbers))
		if !counted || !strings.Contains(body, `"finish_reason":"stop"`) || !strings.HasSuffix(body, "[DONE]\n\n") {
			r.t.Errorf("a stream had %s", body)
		}
	}
}

func TestKeysAreRotatedUnderLoadWithNoStreamBroken(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	r := &rotation{keys: filepath.Join(dir, "keys"), adminKeys: filepath.Join(dir, "admin"), streaming: filepath.Join(dir, "streaming")}
	write(t, r.keys, "alice hush-1\n")
	write(t, r.adminKeys, "hush-admin-1\n")
	write(t, r.streaming, "")
	r.process = startExternal(t, "--engine=sglang", "--api-key-file", r.keys, "--admin-api-key-file", r.adminKeys, "--", "--stream-while", r.streaming)
	r.url = r.await(`serving .* at (\S+)\. Try`)
	r.useKey("hush-1")
	stop := r.keepAsking()
	defer stop()

	// The new keys come by SIGHUP.
	write(t, r.keys, "alice hush-1\nalice hush-2\n")
	write(t, r.adminKeys, "hush-admin-1\nhush-admin-2\n")
	r.Signal(syscall.SIGHUP)
	r.awaitStatus("hush-2", "/v1/models", http.StatusOK)
	r.awaitStatus("hush-admin-2", "/v1/nodes", http.StatusOK)
	r.useKey("hush-2")

	// The old ones go with no signal.
	write(t, r.keys, "alice hush-2\n")
	write(t, r.adminKeys, "hush-admin-2\n")
	r.awaitStatus("hush-1", "/v1/models", http.StatusUnauthorized)
	r.awaitStatus("hush-admin-1", "/v1/nodes", http.StatusUnauthorized)
	metrics := r.await(`\[decode-0\] .* metrics=(\S+)\n`)
	named := func(key string) bool { return strings.Contains(askAs(t, key, metrics, "").body, `tenant="alice"`) }
	eventually(t, "only the new admin key shows a node's tenants", func() bool { return named("hush-admin-2") && !named("hush-admin-1") })
	nodes := []string{"nodes", "--addr", r.url}
	if out, code := run(t, append(nodes, "TERRACE_ADMIN_API_KEY_FILE="+r.adminKeys)...); code != 0 || strings.Contains(out, "cannot reload") {
		t.Errorf("exit code %d, and %s", code, out)
	}

	// Files that are emptied or deleted open nothing, and are reported.
	write(t, r.keys, "")
	if err := os.Remove(r.adminKeys); err != nil {
		t.Fatal(err)
	}
	r.Signal(syscall.SIGHUP)
	r.await(`\[gateway\] .*(cannot reload the tenants' keys).*it has no keys`)
	r.await(`\[gateway\] .*(cannot reload the admin keys).*no such file`)
	r.awaitStatus("", "/v1/models", http.StatusUnauthorized)
	r.awaitStatus("", "/v1/nodes", http.StatusUnauthorized)
	out, _ := run(t, append(nodes, "--admin-api-key=hush-admin-2")...)
	if strings.Count(out, "cannot reload") != 2 || r.metric("gateway", "terrace_reload_failing") != 2 {
		t.Errorf("terrace nodes says %s", out)
	}

	stop()
	r.expectWholeStreams()
	if strings.Contains(r.Log(), "hush") || strings.Contains(r.Log(), "process died") {
		t.Error("the log has a key, or a process died")
	}
}
