// Package storebench measures a store process beside the limits of the memory,
// the loopback network and the disk under it.
package storebench

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/terrace-kv/terrace/internal/machine"
)

// Options says what to measure.
type Options struct {
	// Program is the terrace binary, and Dir a folder on the disk to measure.
	Program, Dir string
	PageBytes    []int
	// Bytes is about the most that one measure moves.
	Bytes, Rounds int
	// IndexPages is the size of the store whose index is measured, or zero.
	IndexPages int
	Progress   io.Writer
}

// Report has every figure of a run.
type Report struct {
	Pages []Pages `json:"pages"`
	// Index has a store of a tenth of IndexPages, and then of all.
	Index []Index `json:"index"`
}

// Run measures stores in a temporary folder.
func Run(ctx context.Context, o Options) (r Report, err error) {
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return r, err
	}
	if o.Dir, err = os.MkdirTemp(o.Dir, "bench-"); err != nil {
		return r, err
	}
	defer func() { _ = os.RemoveAll(o.Dir) }()
	r = Report{[]Pages{}, []Index{}}
	for _, size := range o.PageBytes {
		_, _ = fmt.Fprintf(o.Progress, "moving pages of %s\n", machine.Size(size))
		pages, err := measurePages(ctx, o, size)
		if err != nil {
			return r, err
		}
		r.Pages = append(r.Pages, pages)
	}
	for _, pages := range []int{o.IndexPages / 10, o.IndexPages} {
		if pages > 0 {
			_, _ = fmt.Fprintf(o.Progress, "indexing %d pages\n", pages)
			index, err := measureIndex(ctx, o, pages)
			if err != nil {
				return r, err
			}
			r.Index = append(r.Index, index)
		}
	}
	return r, nil
}
