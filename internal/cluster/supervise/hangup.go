package supervise

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// passHangups gives p each SIGHUP that this process gets, until running ends.
func (c *child) passHangups(running context.Context, p *process) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		defer signal.Stop(hangups)
		for {
			select {
			case <-running.Done():
				return
			case <-hangups:
			}
			// A process that has only just started would die of the signal. One that answers catches it.
			if c.Probe == nil || c.Probe(running) == nil {
				_ = p.cmd.Process.Signal(syscall.SIGHUP) // Fails only if it has exited.
			}
		}
	}()
}
