package cuda

import (
	"math/rand/v2"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/nvidia"
)

func onH100(heads, kvHeads int) attention {
	kv := engine.KVShape{Heads: kvHeads, HeadDim: 128, Groups: []engine.Group{{Layers: 1}}}
	b := trial.NewBuilder(kv, 16, 16)
	return newAttention(b.Finish(b.Attention(heads).Out), variantOf(kv, 256), nvidia.Card{Processors: 132, SharedBytes: 228 << 10})
}

func TestPlansCoverEveryQueryAndFitTheirBuffers(t *testing.T) {
	random, limits := rand.New(rand.NewPCG(1, 1)), engine.Limits{Tokens: 4096, Seqs: 40}
	for range 2000 {
		share := []int{1, 6, 20}[random.IntN(3)]
		a := onH100(8*share, 8)
		var runs []run
		rows, fixed := 0, random.IntN(2) == 0
		for range 1 + random.IntN(limits.Seqs) {
			r := run{rows, 1, random.IntN(1 << random.IntN(19))}
			if !fixed {
				r.count = min(1+random.IntN(1<<random.IntN(12)), limits.Tokens-limits.Seqs-rows+len(runs)+1)
			}
			runs, rows = append(runs, r), rows+r.count
		}
		queries := 0
		for kind := range a.queries {
			items, w := a.plan(kind, runs, random.IntN(2)*500, fixed)
			mostItems, mostPartials := a.most(kind, limits)
			slots := map[int]bool{}
			for i, item := range items {
				if slot := int(item.slot + item.part); item.parts > 1 {
					if slots[slot] || slot >= mostPartials || int(item.count) > w.mergeQueries {
						t.Fatalf("item %+v of %v has a bad slot or is not merged", item, runs)
					}
					slots[slot] = true
				}
				if i < w.tiles {
					queries += int(item.count)
				}
			}
			if len(items) > mostItems {
				t.Fatalf("%d items for %v", len(items), runs)
			}
		}
		if queries != rows*share {
			t.Fatalf("%d queries for %v", queries, runs)
		}
	}
}

func TestOneLongSequenceAmongShortOnesFillsTheCard(t *testing.T) {
	a, runs := onH100(48, 8), []run{{0, 1, 128000}}
	for row := 1; row < 32; row++ {
		runs = append(runs, run{row, 1, 300})
	}
	if items, _ := a.plan(decode, runs, 0, true); int(items[0].parts) < a.resident[decode] {
		t.Errorf("it has %d parts, and the card runs %d", items[0].parts, a.resident[decode])
	}
}
