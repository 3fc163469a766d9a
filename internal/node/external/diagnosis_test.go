package external_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/node/external"
)

func TestTheLogSaysWhatAnEngineDidWithoutItsWords(t *testing.T) {
	const body = `{"stream": true, "messages": [{"role": "user", "content": "zebra"}]}`
	s := start(t, external.VLLM, "decode")
	refuses := func(status int) func(*call) {
		return func(c *call) {
			c.w.WriteHeader(status)
			_, _ = io.WriteString(c.w, `{"error": {"message": "cannot take zebra out of memory"}}`)
		}
	}
	dies := func(message string) func(*call) {
		return func(c *call) {
			c.delta(`"delta": {"content": "a"}`)
			c.event(`{"error": {"message": %q, "code": 500}}`, message)
		}
	}
	for want, script := range map[string]func(*call){
		`the decode node refused the request: its engine answered with status 400"`: refuses(http.StatusBadRequest),
		": its engine answered with status 429, as it is out of memory":             refuses(http.StatusTooManyRequests),
		`cannot go on from another: its engine answered with status 500"`:           dies("died of zebra"),
		"its engine answered with status 500, as its core has died":                 dies("EngineCore encountered an issue with zebra"),
	} {
		s.engines[0].does(script)
		has(t, s.ask("key-a", "/v1/chat/completions", body), "zebra")
		s.await("/v1/requests", want, 1)
	}

	s.engines[0].does(func(c *call) { c.delta(`"delta": {"content": "a"}`) })
	s.ask("key-a", "/v1/chat/completions", body)
	s.await("/v1/requests", "its engine does not answer: unexpected EOF", 1)

	s.engines[0].does(func(c *call) {
		c.delta(`"delta": {"content": "a"}`)
		<-c.ctx.Done()
	})
	_ = s.open(t.Context(), "key-a", "/v1/chat/completions", body).Body.Close()
	s.await("/v1/requests?status=499", `"failure":"the client left after token 2 of its reply"`, 1)
	if log := s.ask("plain", "/v1/requests", ""); strings.Contains(log, "zebra") {
		t.Errorf("got %s", log)
	}
}
