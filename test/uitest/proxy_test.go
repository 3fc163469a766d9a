//go:build browser

package uitest_test

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// proxy serves a gateway under a path prefix, notes the calls, and can spoil them.
type proxy struct {
	base string

	lock      sync.Mutex
	calls     []string
	intercept func(*http.Request)
}

func newProxy(t *testing.T, gateway string) *proxy {
	target, err := url.Parse(gateway)
	if err != nil {
		t.Fatal(err)
	}
	p := new(proxy)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.StripPrefix("/pools/a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.lock.Lock()
		p.calls = append(p.calls, r.URL.RequestURI())
		intercept := p.intercept
		p.lock.Unlock()
		if intercept != nil {
			intercept(r)
		}
		forward.ServeHTTP(w, r)
	})))
	t.Cleanup(server.Close)
	p.base = server.URL + "/pools/a/"
	return p
}

func (p *proxy) before(intercept func(*http.Request)) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.intercept = intercept
}

// cut drops the connection of each call whose path starts so.
func (p *proxy) cut(path string) {
	p.before(func(r *http.Request) {
		if strings.HasPrefix(r.URL.Path, path) {
			panic(http.ErrAbortHandler)
		}
	})
}

// hold delays each call whose path matches, until release.
func (p *proxy) hold(paths *regexp.Regexp) (release func()) {
	released := make(chan struct{})
	p.before(func(r *http.Request) {
		if paths.MatchString(r.URL.Path) {
			select {
			case <-released:
			case <-r.Context().Done():
			}
		}
	})
	return func() { close(released) }
}

// called counts the calls that start so.
func (p *proxy) called(prefix string) (n int) {
	p.lock.Lock()
	defer p.lock.Unlock()
	for _, call := range p.calls {
		if strings.HasPrefix(call, prefix) {
			n++
		}
	}
	return n
}
