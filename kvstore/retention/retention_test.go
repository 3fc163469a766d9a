package retention

import (
	"slices"
	"testing"
)

func TestCheckpointsAreChosenByWhatTheySave(t *testing.T) {
	const pageSize = 256
	light := Shape{PageBytes: 1, WindowPageBytes: 1, WindowPages: 1}
	heavy := Shape{PageBytes: 1, WindowPageBytes: 12, WindowPages: 1}
	wide := Shape{PageBytes: 3, WindowPageBytes: 2, WindowPages: 3}
	for _, c := range []struct {
		name                 string
		shape                Shape
		matched, pages, tail int
		// want has the pages from matched on, numbered from 1, whose window page is kept.
		want []int
	}{
		{"light windows are evenly spaced", light, 0, 140, 100, []int{32, 64, 96, 128, 139, 140}},
		{"heavy ones thin out", heavy, 0, 800, 100, []int{32, 64, 128, 256, 512, 768, 799, 800}},
		{"a turn takes one", heavy, 790, 800, 100, []int{790, 800}},
		{"and two if it ends just past a page", heavy, 790, 800, 31, []int{790, 799, 800}},
		{"or with a page", heavy, 0, 3, 0, []int{2, 3}},
		{"a fork is kept just before the end too", heavy, 799, 800, 100, []int{799, 800}},
		{"a window has all its pages", wide, 0, 70, 100, []int{30, 31, 32, 62, 63, 64, 67, 68, 69, 70}},
		{"and is evenly spaced whatever its size", Shape{PageBytes: 1, WindowPageBytes: 5, WindowPages: 2}, 90, 100, 100, []int{90, 95, 96, 98, 99, 100}},
		{"no windows, no checkpoints", Shape{PageBytes: 1}, 5, 70, 0, nil},
	} {
		set := New(pageSize, c.shape, c.pages*pageSize+c.tail)
		set.Add(c.matched)
		var got []int
		for page := max(c.matched-1, 0); page < c.pages; page++ {
			if set.Keeps(page) {
				got = append(got, page+1)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
