// Package supervise starts child processes in stages, keeps them running and stops them in reverse.
package supervise

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"
)

// Process describes one child.
type Process struct {
	// Name prefixes the child's output and appears in errors and logs.
	Name string
	Path string
	// Args excludes the program's name. Env adds to the supervisor's own environment.
	Args, Env []string
	// Files are inherited as descriptors 3 and up, on every restart. The caller closes them.
	Files []*os.File
	// Ready blocks until the child serves, or until ctx ends. It is called on the
	// first start only. Nil means ready at once.
	Ready func(ctx context.Context) error
	// Probe, if set, returns nil if the child answers before ctx ends. Without it, a child
	// counts as frozen only while a signal has stopped it.
	Probe func(ctx context.Context) error
	// OnStart, if set, is called after each start, with a context that ends when that process does.
	// It must not block.
	OnStart func(running context.Context)
	// OnHistory, if set, is called before the first start and before each restart. It must not block.
	OnHistory func(History)
	// StopShare is the fraction of the shutdown timeout that the child gets between
	// SIGTERM and SIGKILL. Zero means an equal share for each stage.
	StopShare float64
	// HasChildren says that the child has processes of its own. If the calling process dies,
	// the child then gets SIGTERM in place of SIGKILL, so that it can stop them.
	HasChildren bool
	// Role says that the child is one of Terrace's roles, with the caller's log format. It gets each
	// SIGHUP that the caller gets, of which an engine would die, and its JSON lines pass unchanged.
	Role bool
}

// Options configures Run.
type Options struct {
	// ShutdownTimeout bounds the stopping of all stages together.
	ShutdownTimeout time.Duration
	// FrozenAfter is how long a child may be frozen before it is replaced. Zero means 20 seconds.
	FrozenAfter time.Duration
	// Output gets the children's stdout and stderr, a line at a time. It may be nil.
	Output io.Writer
	// OnReady, if set, is called once, when every stage is ready.
	OnReady func()
}

// Run starts each stage once the one before it is ready, and restarts children
// that die or freeze. When ctx ends it stops the stages in reverse and returns nil; the
// last to stop gets all the time that is left, whatever its share.
//
// A child that fails before it was ever ready stops the run, and is the error.
// No child outlives Run, nor the calling process.
func Run(ctx context.Context, stages [][]Process, o Options) error {
	stages = slices.DeleteFunc(slices.Clone(stages), func(s []Process) bool { return len(s) == 0 })
	out := newOutput(o.Output)
	defer out.close()

	running, cancel := context.WithCancel(ctx)
	defer cancel()
	started, err := start(running, stages, cmp.Or(o.FrozenAfter, defaultFrozenAfter), out)
	if err == nil {
		if o.OnReady != nil {
			o.OnReady()
		}
		<-ctx.Done()
	}
	cancel() // No restarts from here on.
	stop(started, o.ShutdownTimeout)
	if errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// start returns the stages that it began, which on an error may be fewer than all.
func start(ctx context.Context, stages [][]Process, frozenAfter time.Duration, out *output) (started [][]*child, err error) {
	for _, stage := range stages {
		if err := ctx.Err(); err != nil {
			return started, err
		}
		ready := make(chan error, len(stage))
		children := make([]*child, len(stage))
		for i, p := range stage {
			children[i] = newChild(p, frozenAfter, out)
			go children[i].run(ctx, ready)
		}
		started = append(started, children)
		for range children {
			select {
			case err := <-ready:
				if err != nil {
					return started, err
				}
			case <-ctx.Done():
				return started, ctx.Err()
			}
		}
	}
	return started, nil
}

func stop(stages [][]*child, timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for i, stage := range slices.Backward(stages) {
		for _, c := range stage {
			c.stop <- grace(c.StopShare, i, len(stages), timeout, time.Until(deadline))
		}
		for _, c := range stage {
			<-c.done
		}
	}
}

// grace is how long a child may take to stop. Stage 0 stops last.
func grace(share float64, stage, stages int, timeout, left time.Duration) time.Duration {
	if stage == 0 {
		return left
	}
	return min(left, time.Duration(cmp.Or(share, 1/float64(stages))*float64(timeout)))
}
