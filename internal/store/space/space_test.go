package space

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestEveryBlockIsUsableAndHeldOnce(t *testing.T) {
	const blocks = 200
	random, a := rand.New(rand.NewPCG(1, 1)), New(blocks*Block+17)
	var held [][]Run
	var taken [blocks]bool
	free := int64(blocks)
	mark := func(runs []Run, to bool) (n int64) {
		for _, r := range runs {
			for b := r.Start / Block; b < r.End()/Block; b, n = b+1, n+1 {
				if taken[b] == to {
					t.Fatalf("block %d is held twice", b)
				}
				taken[b] = to
			}
		}
		return n
	}
	for range 5000 {
		size := 1 + random.Int64N(30*Block)
		runs := a.Take(size)
		if (runs != nil) != (Round(size) <= free*Block) {
			t.Fatalf("%d bytes with %d blocks free gave %v", size, free, runs)
		}
		if runs != nil {
			if a.Claim(runs) || mark(runs, true)*Block != Round(size) {
				t.Fatalf("%d bytes gave %v", size, runs)
			}
			held, free = append(held, runs), free-Round(size)/Block
			continue
		}
		i := random.IntN(len(held))
		a.Give(held[i])
		free += mark(held[i], false)
		held = slices.Delete(held, i, i+1)
	}
	for _, runs := range held {
		a.Give(runs)
	}
	if runs := a.Take(blocks * Block); len(runs) != 1 {
		t.Errorf("freed runs did not join: %v", runs)
	}
}
