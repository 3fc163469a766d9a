package batch

import (
	"testing"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// Short prompts keep coming, as fast as the engine can take them.
func TestP4ShortPromptsPassALongOneThatStillFinishes(t *testing.T) {
	const chunk, longTokens = 32, 3200
	layout := shape(0)
	sc := &scheduler{layout: &layout, limits: Limits{Chunk: chunk, SharedChunk: chunk, Running: 1000, Queued: 1}, pool: devicetier.New(1000)}
	begin := func(tokens int, theme int32) *seq {
		s := newSeq(&layout, kvstore.Namespace{}, Job{Prompt: text(tokens+1, theme)})
		if err := sc.submit(s); err != nil {
			t.Fatal(err)
		}
		sc.admit()
		sc.start(s)
		return s
	}
	long, passed, steps := begin(longTokens, 0), 0, 0
	for ; long.state != ended; steps++ {
		if steps > 2*longTokens/chunk {
			t.Fatalf("the long prompt has %d tokens left after twice its own time", long.pending())
		}
		short := begin(chunk, int32(1+steps))
		if sc.commit(sc.plan(), nil, nil, false); short.state == ended {
			passed++
		}
	}
	if passed < longTokens/chunk-2 {
		t.Errorf("only %d short prompts passed, in %d steps", passed, steps)
	}
}
