package hub

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/terrace-kv/terrace/internal/cluster/logs"
)

// minProgressBytes is the smallest download worth showing.
const minProgressBytes = 1 << 20

// progress shows several downloads as one. A nil progress shows nothing, and failures to write are ignored.
type progress struct {
	w     io.Writer
	title string
	total int64

	mu     sync.Mutex               // Guards the rest.
	bar    *progressbar.ProgressBar // Nil unless w is a terminal.
	files  map[string]int64
	done   int64
	tenths int64 // Shown by the last plain line.
}

func newProgress(w io.Writer, model string, total int64) *progress {
	if w == nil || total < minProgressBytes {
		return nil
	}
	p := &progress{w: w, title: "Downloading " + model, total: total, files: map[string]int64{}}
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && logs.Format() == logs.Text {
		_, _ = fmt.Fprintln(w, p.title) // On its own line, so that the bar fits a narrow terminal.
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(w),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(25),
			progressbar.OptionThrottle(100*time.Millisecond))
	} else {
		p.printLine()
	}
	return p
}

// set records how many bytes of a file are on disk.
func (p *progress) set(name string, bytes int64) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += bytes - p.files[name]
	p.files[name] = bytes
	if p.bar != nil {
		_ = p.bar.Set64(p.done)
	} else if tenths := 10 * p.done / p.total; tenths > p.tenths {
		p.tenths = tenths
		p.printLine()
	}
}

func (p *progress) printLine() {
	if logs.Format() == logs.JSON {
		slog.Info(p.title, "bytes", p.done, "total_bytes", p.total)
		return
	}
	_, _ = fmt.Fprintf(p.w, "%s: %d%% of %s\n", p.title, 100*p.done/p.total, humanize.Bytes(uint64(p.total)))
}

// close ends the bar's line, after the downloads have stopped.
func (p *progress) close() {
	if p != nil && p.bar != nil {
		_, _ = fmt.Fprintln(p.w)
	}
}
