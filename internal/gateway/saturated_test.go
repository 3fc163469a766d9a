package gateway_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestASaturatedModelLeavesMemoryForAnother(t *testing.T) {
	setup, _, small := twoModels()
	setup.gateway.MemoryBytes = 1 << 20
	setup.gateway.MemoryWait = time.Millisecond
	small.decode = func(c *call) error {
		<-small.starts
		c.begin("a")
		<-c.Context().Done()
		return nil
	}
	s := setup.up(t)
	prompt := `"max_tokens":4,"prompt":"` + strings.Repeat("x", 250) + `"}`
	ctx, leave := context.WithCancel(t.Context())
	for {
		resp := s.open(ctx, http.MethodPost, textPath, strings.NewReader(`{"model":"fast","stream":true,`+prompt))
		if resp.StatusCode != http.StatusOK {
			s.read(resp).expectError(http.StatusTooManyRequests, "this model's requests hold their share")
			break
		}
	}
	s.post(textPath, `{`+prompt).expect("choices.0.text", `"tiny"`)
	leave()
	s.await("/metrics", idle)
}
