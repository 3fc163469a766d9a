package bench

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/node/batch"
)

func TestStatePagesAreOnlyWhereStepsEnd(t *testing.T) {
	kv := engine.KVShape{Heads: 1, HeadDim: 16, Groups: []engine.Group{{Layers: 1}, {Layers: 1, Window: engine.StateWindow, PartBytes: 1024}}}
	config := batch.Config{Layout: kv.Layout(16), Blocks: 10}
	config.Limits.Chunk = 40
	// The prompt's steps end at 40, 80 and 100, and decode goes on into the last page.
	got := pageTables(config, 100, 120)[engine.StateGroup]
	if want := []int32{engine.NoPage, engine.NoPage, 8, engine.NoPage, 9, engine.NoPage, 8, 9}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
