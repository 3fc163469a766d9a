package external_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/node/external"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
)

func TestATenantThatFillsANodeGivesWayAndPassesNoPriorityOn(t *testing.T) {
	const places = 8
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	open := make(chan struct{})
	e.does(func(c *call) {
		select {
		case <-open:
			c.say("ok", 0)
		case <-c.ctx.Done():
		}
	})
	answers := make(chan string)
	ask := func(key string) {
		r := s.open(t.Context(), key, chat, `{"priority": -100, `+hello[1:])
		defer func() { _ = r.Body.Close() }()
		answers <- fmt.Sprint(key, " ", r.StatusCode, " ", string(must(io.ReadAll(r.Body))))
	}
	for range places {
		go ask("key-a")
	}
	testproc.Eventually(t, "the node is full", func() bool { return len(e.seen()) == places })
	has(t, s.ask("key-a", chat, hello), "429 ", "this tenant has the most requests waiting")

	go ask("plain")
	has(t, <-answers, "key-a 429 ", "gave way to a tenant with fewer waiting")
	close(open)
	for range places {
		if answer := <-answers; !strings.Contains(answer, fmt.Sprint(" ", http.StatusOK, " ")) {
			t.Error(answer)
		}
	}
	for _, fields := range e.seen() {
		if fields["priority"] != nil {
			t.Errorf("the engine got %v", fields)
		}
	}
}
