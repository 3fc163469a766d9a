package external_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/node/external"
	"github.com/terrace-kv/terrace/internal/prompt/enginekey"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/transfer"
)

const hintedRequest = `{"input": "hi", "prompt_cache_retention": "24h"}`

// sglangPages returns what SGLang's backend stores of alice's prompt on one rank, with a snapshot after the second page or none.
func sglangPages(fingerprint string, snapshot bool) (pages []kvstore.Page) {
	model := kvstore.Model{Name: "theirs", Fingerprint: fingerprint, PageTokens: 256}
	if snapshot {
		model.WindowPages = 1
	}
	var parent kvstore.Key
	for depth, hash := range enginekey.SGLangHashes(make([]int32, promptTokens), enginekey.Salt("alice", ""), 256, false) {
		page := kvstore.Page{Key: hash.Key(fingerprint, ""), Parent: parent, Depth: depth, Data: transfer.Bytes([]byte{1}), Model: model}
		pages = append(pages, page)
		parent = page.Key
		if snapshot && depth == 1 {
			pages = append(pages, kvstore.Page{Key: hash.Key(fingerprint, "mamba-0"), Parent: parent, Depth: depth, Window: true, Data: page.Data, Model: model})
		}
	}
	return pages
}

func TestAHintKeepsSGLangsPagesOnEveryRank(t *testing.T) {
	for snapshot, want := range map[bool]int{false: 768, true: 512} {
		s := start(t, external.SGLang, "decode")
		pages := append(sglangPages("rank-0", snapshot), sglangPages("rank-1", snapshot)...)
		s.engines[0].does(func(c *call) {
			must(s.store.Put(t.Context(), pages))
			c.say("ok", 0)
		})
		has(t, s.ask("key-a", "/v1/responses", hintedRequest), "200", fmt.Sprintf(`"retained_tokens":%d`, want))

		for i := range int32(16) {
			must(s.store.Put(t.Context(), []kvstore.Page{{Key: kvstore.Key{}.Next([]int32{i}), Data: transfer.Bytes(make([]byte, 100<<10))}}))
		}
		for _, page := range pages {
			found := must(s.store.Lookup(t.Context(), []kvstore.Key{page.Key}))
			if page.Depth < want/256 && found[0].Tier == kvstore.None {
				t.Errorf("a page at depth %d of %s was evicted", page.Depth, page.Model.Fingerprint)
			}
		}
	}
}

func TestAHintRetainsNothingWhereThePagesAreNotKnown(t *testing.T) {
	for kind, key := range map[external.Kind]string{external.VLLM: "key-a", external.SGLang: "plain"} {
		s := start(t, kind, "decode")
		must(s.store.Put(t.Context(), sglangPages("rank-0", false)))
		if answer := s.ask(key, "/v1/responses", hintedRequest); !strings.Contains(answer, `"retained_tokens":0`) {
			t.Errorf("%s: got %s", kind, answer)
		}
	}
}
