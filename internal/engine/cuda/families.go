package cuda

const (
	// maxNesting bounds the shared ranges of one sequence, each of which costs its
	// queries a partial result.
	maxNesting = 2
	// minSaved is the fewest reads of a key that a family must save.
	minSaved = 1024
)

// family is neighbouring runs whose keys in [begin, end) lie in the same pages.
type family struct {
	first, last int
	begin, end  int
	outer       int // the family that has the keys before begin, or -1
}

// findFamilies lists outer families before those within them. It takes the one
// that saves the most, and then looks inside it and on each side.
func findFamilies(runs []run) (families []family) {
	// shared is what a run has in common with the one before it.
	shared := func(i int) int {
		if runs[i].chunk || runs[i-1].chunk {
			return 0
		}
		return runs[i].shared
	}
	var search func(first, last, begin, outer, depth int)
	search = func(first, last, begin, outer, depth int) {
		best, saved := family{}, 0
		for i := first + 1; i <= last && depth < maxNesting; i++ {
			f := family{i - 1, i, begin, shared(i), outer}
			if f.end <= begin || f.first > first && shared(f.first) == f.end {
				continue
			}
			for f.first > first && shared(f.first) >= f.end {
				f.first--
			}
			for f.last < last && shared(f.last+1) >= f.end {
				f.last++
			}
			if saves := (f.last - f.first) * (f.end - begin); saves > saved {
				best, saved = f, saves
			}
		}
		if saved < minSaved {
			return
		}
		families = append(families, best)
		search(best.first, best.last, best.end, len(families)-1, depth+1)
		search(first, best.first-1, begin, outer, depth)
		search(best.last+1, last, begin, outer, depth)
	}
	search(0, len(runs)-1, 0, -1, 0)
	return families
}
