package supervise

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	maxLineBytes   = 64 << 10
	maxQueuedLines = 1 << 15
	maxQueuedBytes = 8 << 20
	flushTimeout   = time.Second
)

// output writes lines and logs from a goroutine of its own, and drops them when
// it falls far behind. So a reader that stalls or leaves holds up neither the
// children nor their supervision.
type output struct {
	w       io.Writer
	queue   chan func()
	queued  atomic.Int64 // Bytes of lines in the queue.
	dropped atomic.Int64
	done    chan struct{}
}

func newOutput(w io.Writer) *output {
	if w == nil {
		w = io.Discard
	}
	o := &output{w: w, queue: make(chan func(), maxQueuedLines), done: make(chan struct{})}
	// Unless SIGPIPE is caught, a write to a closed stdout or stderr ends a Go program.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	go func() {
		defer close(o.done)
		defer signal.Stop(brokenPipe)
		for write := range o.queue {
			write()
			if len(o.queue) == 0 && o.dropped.Load() > 0 {
				slog.Warn("dropped output that was not read in time", "lines", o.dropped.Swap(0))
			}
		}
	}()
	return o
}

// line takes a line with its ending.
func (o *output) line(line string) {
	o.enqueue(int64(len(line)), func() { _, _ = io.WriteString(o.w, line) })
}

// log goes through the queue because the logger usually shares the stream.
func (o *output) log(level slog.Level, message string, args ...any) {
	o.enqueue(0, func() { slog.Log(context.Background(), level, message, args...) })
}

func (o *output) enqueue(size int64, write func()) {
	writeAndRelease := func() {
		write()
		o.queued.Add(-size)
	}
	queued := o.queued.Add(size)
	if queued <= maxQueuedBytes {
		select {
		case o.queue <- writeAndRelease:
			return
		default:
		}
	}
	o.queued.Add(-size)
	o.dropped.Add(1)
}

// close gives the queue a moment to empty. Nothing may be written after it.
func (o *output) close() {
	close(o.queue)
	select {
	case <-o.done:
	case <-time.After(flushTimeout):
	}
}

// lineWriter cuts a stream into lines, without their endings.
type lineWriter struct {
	emit    func(line string)
	limit   int // Longer lines are split.
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		w.partial = append(w.partial, text...)
		if ended || len(w.partial) >= w.limit {
			w.emit(string(w.partial))
			w.partial = w.partial[:0]
		}
	}
	return len(p), nil
}

// flush emits a last line that had no ending.
func (w *lineWriter) flush() {
	if len(w.partial) > 0 {
		w.emit(string(w.partial))
		w.partial = nil
	}
}
