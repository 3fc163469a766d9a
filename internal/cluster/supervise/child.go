package supervise

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"time"
)

const (
	minBackoff = 100 * time.Millisecond
	maxBackoff = 5 * time.Second
	// A child that ran this long is not in a crash loop.
	stableAfter = 10 * time.Second
	// A readiness check often fails because the child is on its way out. This is
	// how long to wait for its exit, whose status and message say more.
	exitWait = 500 * time.Millisecond
)

// child keeps one Process running.
type child struct {
	Process
	frozenAfter time.Duration
	out         *output
	history     History            // Only run's goroutine uses it.
	stop        chan time.Duration // Takes one value: the time allowed before SIGKILL.
	done        chan struct{}      // Closed when the process is gone for good.
}

func newChild(p Process, frozenAfter time.Duration, out *output) *child {
	return &child{Process: p, frozenAfter: frozenAfter, out: out, stop: make(chan time.Duration, 1), done: make(chan struct{})}
}

// run reports the first start on ready, restarts the process until ctx ends, and stops it when told.
func (c *child) run(ctx context.Context, ready chan<- error) {
	defer close(c.done)
	// The parent-death signal fires when the thread that forked exits, so no
	// other goroutine may take this thread and end it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	c.history.Since = time.Now()
	c.publishHistory()
	p, err := c.firstStart(ctx)
	ready <- err
	if p == nil {
		return
	}
	if err != nil {
		select {
		case <-p.exited:
			p.reap()
		case limit := <-c.stop:
			c.terminate(p, limit)
		}
		return
	}

	var delays backoff
	for p != nil {
		select {
		case limit := <-c.stop:
			c.terminate(p, limit)
			return
		case <-p.exited:
			p = c.restart(ctx, p, &delays)
		}
	}
}

// start runs the process once, and kills it if it freezes.
func (c *child) start() (*process, error) {
	p, err := spawn(c.Process, c.out)
	if err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		<-p.exited
		exited()
	}()
	go c.killIfFrozen(running, p)
	if c.Role {
		c.passHangups(running, p)
	}
	if c.OnStart != nil {
		c.OnStart(running)
	}
	return p, nil
}

// firstStart waits until the child is ready. With an error it returns the process too, if there is one.
func (c *child) firstStart(ctx context.Context) (*process, error) {
	for {
		p, err := c.start()
		if err != nil {
			return nil, err
		}
		err = c.awaitReady(ctx, p)
		if err == nil || ctx.Err() != nil || !p.frozen.Load() {
			return p, err
		}
		c.noteRestart(p)
	}
}

func (c *child) awaitReady(ctx context.Context, p *process) error {
	if c.Ready == nil {
		return nil
	}
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- c.Ready(checking) }()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-p.exited:
	case err := <-result:
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(exitWait):
			return fmt.Errorf("%s did not become ready: %w", c.Name, err)
		case <-p.exited:
		}
	}
	status := p.reap()
	if p.exitReason == "" {
		return fmt.Errorf("%s failed to start (%v)", c.Name, status)
	}
	return fmt.Errorf("%s failed to start (%v): %s", c.Name, status, p.exitReason)
}

// restart replaces a dead process. It returns nil if ctx ends first.
func (c *child) restart(ctx context.Context, dead *process, delays *backoff) *process {
	c.out.log(slog.LevelWarn, "process died", "name", c.Name, "pid", dead.pid(), "status", dead.reap().String())
	c.noteRestart(dead)
	for uptime := time.Since(dead.started); ; uptime = 0 {
		select {
		case <-ctx.Done():
		case <-time.After(delays.next(uptime)):
		}
		if ctx.Err() != nil {
			return nil
		}
		p, err := c.start()
		if err == nil {
			return p
		}
		c.out.log(slog.LevelError, "cannot restart process", "name", c.Name, "error", err)
	}
}

func (c *child) terminate(p *process, limit time.Duration) {
	p.askToStop()
	select {
	case <-p.exited:
	case <-time.After(limit):
		c.out.log(slog.LevelWarn, "killing a process that did not stop in time",
			"name", c.Name, "pid", p.pid(), "limit", limit.Round(time.Millisecond))
	}
	if status := p.reap(); status.ExitCode() > 0 {
		c.out.log(slog.LevelWarn, "process failed while stopping", "name", c.Name, "pid", p.pid(), "status", status.String())
	}
}

// backoff spaces restarts: the first is immediate, and each quick death after it doubles the wait.
type backoff struct{ delay time.Duration }

func (b *backoff) next(uptime time.Duration) time.Duration {
	if uptime >= stableAfter {
		b.delay = 0
	}
	delay := b.delay
	b.delay = min(max(2*delay, minBackoff), maxBackoff)
	return delay
}
