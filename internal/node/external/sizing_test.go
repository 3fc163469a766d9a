package external_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
	"github.com/terrace-kv/terrace/internal/node/external"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/transfer"
)

func TestAnEnginesRequestsAndPageSizesReachTheTrace(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	// Two ranks store a page each, and the store has a page of another model too.
	for i, name := range []string{"theirs", "theirs", "another"} {
		model := kvstore.Model{Name: name, Fingerprint: fmt.Sprint("rank-", i), PageTokens: 256}
		must(s.store.Put(t.Context(), []kvstore.Page{{Key: kvstore.Key{1, byte(i)}, Data: transfer.Bytes(make([]byte, 8192)), Model: model}}))
	}
	opening := `{"role": "user", "content": "` + strings.Repeat("a long text ", 330) + `"}`
	for _, messages := range []string{opening, opening + `, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "go on"}`} {
		s.expect("/v1/chat/completions", `{"messages": [`+messages+`]}`, "200 ")
	}
	s.engines[0].does(func(c *call) {
		c.delta(`"delta": {"content": "x"}, "finish_reason": "stop"`)
		c.event(`{"choices": [], "sglext": {"cached_tokens_details": {"device": 256, "host": 256, "storage": 256}}}`)
		c.end(768)
	})
	has(t, s.ask("key-a", "/v1/chat/completions", `{"messages": [`+opening+`]}`), "200 ")

	var trace sizing.Recording
	testproc.Eventually(t, "the log has the requests and their model", func() bool {
		traffic := new(sizing.Traffic)
		for _, raw := range must(inspect.Pool{{Conn: s.connectors}}.Footprints(t.Context(), inspect.FootprintsRequest{})).Entries {
			traffic.Add(must(raw.Decode()))
		}
		trace = traffic.Recording()
		return trace.Len() == 3 && trace.Unsized == 0
	})
	if m := trace.Models[0]; m.PageBytes != 2*8192 || m.PageSize != 256 || m.LeastLoadTokens != 256 {
		t.Errorf("got %+v", m)
	}
	if turn := trace.At(1); turn.Shared != promptTokens/256 {
		t.Errorf("the second turn is %+v", turn)
	}
	// The engine's host pool is no part of the store that is sized.
	if other := trace.At(2); other.Shared != 0 || other.Cached != 3 || other.OnDevice != 2 {
		t.Errorf("the other tenant's request is %+v", other)
	}
}
