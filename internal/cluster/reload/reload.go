// Package reload keeps a process up to date with its key files and certificates. It reads them
// again on SIGHUP and every second. It compares their content, so it does not matter whether a
// file is written in place, renamed over, or swapped behind a symbolic link.
package reload

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	pollInterval = time.Second
	// A change is taken once it has stood for settlePolls, so that a file is not taken half written.
	settlePolls = 2
	// A bad change is reported once it has stood for failPolls, since a certificate may be
	// waiting for its key. It is tried again as often, since a certificate may become valid.
	failPolls = 5
)

var (
	failures = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "terrace_reload_failures_total", Help: "Changes of key files or certificates that were refused.",
	})
	failing = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "terrace_reload_failing", Help: "Sets of key files or certificates that are bad now, and whose earlier content is in use.",
	})
)

// Metrics returns the metrics of all the files that this process watches.
func Metrics() []prometheus.Collector { return []prometheus.Collector{failures, failing} }

// warnings maps each watcher that is failing to what it last reported.
var warnings sync.Map

// Warnings says which of the files that this process watches are bad now, and why.
func Warnings() (all []string) {
	for _, warning := range warnings.Range {
		all = append(all, warning.(string))
	}
	slices.Sort(all)
	return all
}

// Files are files that are only good together, such as a certificate and its key.
type Files struct {
	// Name says in the log what they are, as in "the gateway's certificate".
	Name  string
	Paths []string
	// Apply checks the content of each path, and puts it to use. If it returns an error, which is
	// logged and so must quote no secret, it must have changed nothing. Calls do not overlap.
	Apply func(contents [][]byte) error
	// InUse, unless it is nil, is called whenever Watch has applied the files, to log what is odd in them.
	InUse func()
}

// Load reads and applies the files once.
func (f Files) Load() error {
	_, err := f.load()
	return err
}

// Watch is Load, and then applies each change in the background until ctx ends.
// A bad change is logged and counted, and leaves the earlier content in use.
func (f Files) Watch(ctx context.Context) error {
	w, err := f.load()
	if err != nil {
		return err
	}
	w.noteInUse()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		defer signal.Stop(hangups)
		defer w.setFailing(false)
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				w.poll()
			case <-hangups:
				w.hangUp()
			}
		}
	}()
	return nil
}

func (f Files) load() (*watcher, error) {
	source, err := newSource(f.Paths)
	if err != nil {
		return nil, err
	}
	first := source.read()
	w := &watcher{Files: f, source: source, applied: first, seen: first, log: slog.With("files", strings.Join(f.Paths, ", "))}
	return w, w.apply(first)
}

// watcher decides when a change is taken or reported. It counts polls, and has no clock.
type watcher struct {
	Files
	source source
	log    *slog.Logger

	// applied is in use, and seen is what the last read found.
	applied, seen snapshot
	// age is how many polls have found seen again.
	age int
	// reported says that seen is bad, and has been logged.
	reported bool
	// failing is set from a report until the files are good again.
	failing bool
}

func (w *watcher) poll() {
	w.look()
	due := w.age > 0 && w.age%failPolls == 0
	if w.age != settlePolls && !due {
		return
	}
	if err := w.take(); err != nil && due && !w.reported {
		w.report(err)
	}
}

// hangUp does not wait, since the sender has said that the files are complete.
func (w *watcher) hangUp() {
	w.look()
	if err := w.take(); err != nil {
		w.report(err)
	}
}

func (w *watcher) look() {
	now := w.source.read()
	if now.equal(w.seen) {
		w.age++
		return
	}
	w.seen = now
	w.age = 0
	w.reported = false
}

// take puts what was last seen to use, unless it is in use already.
func (w *watcher) take() error {
	if w.seen.equal(w.applied) && !w.failing {
		return nil
	}
	if err := w.apply(w.seen); err != nil {
		return err
	}
	w.applied = w.seen
	w.setFailing(false)
	w.log.Info("reloaded " + w.Name)
	w.noteInUse()
	return nil
}

func (w *watcher) noteInUse() {
	if w.InUse != nil {
		w.InUse()
	}
}

func (w *watcher) apply(s snapshot) error {
	if s.err != nil {
		return s.err
	}
	return w.Apply(s.contents)
}

func (w *watcher) report(err error) {
	w.reported = true
	w.setFailing(true)
	failures.Inc()
	warnings.Store(w, fmt.Sprintf("cannot reload %s from %s, so keeping the old: %v", w.Name, strings.Join(w.Paths, ", "), err))
	w.log.Error("cannot reload "+w.Name+", so keeping the old", "cause", err)
}

func (w *watcher) setFailing(now bool) {
	switch {
	case now && !w.failing:
		failing.Inc()
	case !now && w.failing:
		failing.Dec()
		warnings.Delete(w)
	}
	w.failing = now
}
