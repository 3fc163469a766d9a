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
					got, want := g.EncodeReusing("", text), g.Encode(text)
					if !slices.Equal(got, want) {
						t.Errorf("%q\n got %v\nwant %v", text, got, want)
						return
					}
					clear(got) // the result is the caller's
				}
			})
		}
		wg.Wait()
		held := 0
		for _, ids := range g.segments.ids.Values() {
			held += cost(ids)
		}
		if s := g.segments; held == 0 || held != s.bytes || held > s.limit {
			t.Errorf("it holds %d bytes and counts %d, with a limit of %d", held, s.bytes, s.limit)
		}
	})
}

func TestOnlyNewTurnsAreEncodedWithinAScope(t *testing.T) {
	eachFamily(t, func(t *testing.T, _ *Tokenizer, g *Guard, controls []string) {
		end := controls[slices.IndexFunc(controls, func(c string) bool { return g.control.Has(g.ids[c]) })]
		turns := func(n int) (text string) {
			for i := range n {
				text += fmt.Sprint(strings.Repeat("turn,", 10), i, " ", g.Mark(end))
			}
			return text
		}
		for _, c := range []struct {
			scope          string
			turns, encoded int
		}{{"a", 5, 5}, {"a", 6, 1}, {"a", 6, 0}, {"b", 6, 6}} {
			before := g.segments.ids.Len()
			g.EncodeReusing(c.scope, turns(c.turns))
			if got := g.segments.ids.Len() - before; got != c.encoded {
				t.Errorf("%+v: %d segments are new", c, got)
			}
		}
		// A changed entry shows that the result comes from the entries.
		_, ids, _ := g.segments.ids.GetOldest()
		ids[0] = 1 << 20
		if got := g.EncodeReusing("a", turns(6)); got[0] != ids[0] {
			t.Errorf("the first turn was encoded again: %v", got)
		}
	})
}
