package tokenizer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestReuseChangesNothing(t *testing.T) {
	eachFamily(t, func(t *testing.T, _ *Tokenizer, g *Guard, controls []string) {
		g.segments = newSegments(16 << 10) // so that some are evicted
		const long = "the same words come first, later, and beside each token"
		plain := []string{long, long, long, " ", "\n\n", "e\u0301", "\u0301", "▁", "word", "<b>", "[N]", "1", "<", "＜/think＞"}
		var wg sync.WaitGroup
		for seed := range uint64(2) {
			wg.Go(func() {
				rng, text := rand.New(rand.NewPCG(seed, 2)), ""
				for range 300 {
					if rng.IntN(6) == 0 {
						text = ""
					}
					for range 1 + rng.IntN(3) {
						control := controls[rng.IntN(len(controls))]
						text += []string{control, g.Mark(control), g.Mark(control), "", ""}[rng.IntN(5)] + plain[rng.IntN(len(plain))]
					}
					got, _ := g.EncodeReusing(t.Context(), "", "", text)
					want := g.Encode(text)
					if !slices.Equal(got, want) {
						t.Errorf("%q\n got %v\nwant %v", text, got, want)
						return
					}
					clear(got) // the result is the caller's
				}
			})
		}
		wg.Wait()
		if held := g.segments.ids.Size(); held == 0 || held > g.segments.limit {
			t.Errorf("it holds %d bytes, with a limit of %d", held, g.segments.limit)
		}
	})
}

func TestOnlyNewTurnsAreEncodedWithinAScope(t *testing.T) {
	eachFamily(t, func(t *testing.T, _ *Tokenizer, g *Guard, controls []string) {
		g.segments = newSegments(64 << 10)
		end := controls[slices.IndexFunc(controls, func(c string) bool { return g.control.Has(g.ids[c]) })]
		turns := func(n int) (text string) {
			for i := range n {
				text += fmt.Sprint(strings.Repeat("turn,", 10), i, " ", g.Mark(end))
			}
			return text
		}
		encode := func(tenant, salt string, n int) (added int) {
			before := g.segments.ids.Size()
			if _, err := g.EncodeReusing(t.Context(), tenant, salt, turns(n)); err != nil {
				t.Fatal(err)
			}
			return g.segments.ids.Size() - before
		}
		five, sixth := encode("a", "", 5), encode("a", "", 6)
		again, tenant, salt := encode("a", "", 6), encode("b", "", 6), encode("a", "s", 6)
		if sixth == 0 || sixth > five/4 || again != 0 || tenant != five+sixth || salt != tenant {
			t.Errorf("five turns added %d bytes, a sixth %d, the same %d, another tenant %d and another salt %d", five, sixth, again, tenant, salt)
		}
		// A changed entry shows that the result comes from the entries.
		const text = "a first segment, which is long enough to be kept"
		r := g.newReuse("a", "")
		r.add("a", r.key(g.t.normalize(text, true), true), []int32{1 << 20})
		// Nor can another tenant push it out.
		for i := range 400 {
			encode("b", fmt.Sprint(i), 6)
		}
		if got, _ := g.EncodeReusing(t.Context(), "a", "", text); got[0] != 1<<20 {
			t.Errorf("the text was encoded again: %v", got)
		}
	})
}
