package nodepool

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

// The exchanges with nodes are tested through HTTP, in package gateway.

func TestBadConfig(t *testing.T) {
	const nowhere = "unix:/no/such/socket"
	for want, cfg := range map[string]Config{
		"at least one decode": {},
		"listed twice":        {Prefill: []string{nowhere}, Decode: []string{nowhere}},
		"HOST:PORT":           {Decode: []string{"http://127.0.0.1:1"}},
		"dns:NAME:PORT":       {Decode: []string{"dns:decode"}},
		"negative":            {Decode: []string{nowhere}, RemotePrefillMin: -1},
	} {
		if _, err := New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlySoManyRequestsWaitForANode(t *testing.T) {
	p, err := New(Config{Decode: []string{"unix:/no/such/socket"}, RestartWait: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	ended := make(chan error, maxWaiting+1)
	wait := func(tenant string) {
		_, err := p.AwaitContextLength(share.NewContext(t.Context(), share.Tenant{Name: tenant}))
		ended <- fmt.Errorf("tenant %q: %w", tenant, err)
	}
	for range maxWaiting {
		go wait("")
	}
	testproc.Eventually(t, "all are waiting", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.waiting.count == maxWaiting
	})
	if _, err := p.AwaitContextLength(t.Context()); !errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v", err)
	}

	// Another tenant takes a place from the one that has them all.
	go wait("light")
	if err := <-ended; !errors.Is(err, errTooManyWaiting) || !strings.HasPrefix(err.Error(), `tenant "":`) {
		t.Errorf("got %v", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting.count != maxWaiting || len(p.waiting.tenants["light"].seats) != 1 {
		t.Errorf("%d requests are waiting", p.waiting.count)
	}
}
