package promptbench

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
)

// BenchmarkFindModel sets the search for the model of a 1 MB conversation beside its parsing.
func BenchmarkFindModel(b *testing.B) {
	for _, api := range apis {
		if api.name != "messages" {
			continue
		}
		c := newConversation(api, author{readCorpus(b, "../../../docs", ".md"), readCorpus(b, "../..", ".go")})
		for len(c.open) < 1e6 {
			c.grow(1)
		}
		body := c.body()
		b.Run("find", func(b *testing.B) {
			for b.Loop() {
				jsonshape.StringField(body, "model")
			}
		})
		b.Run("parse", func(b *testing.B) {
			for b.Loop() {
				_, _, err := anthropic.Parse(body, infer.Caller{Model: new(infer.Model)})
				check(b, err)
			}
		})
	}
}
