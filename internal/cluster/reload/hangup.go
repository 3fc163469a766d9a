package reload

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// terminalWindow is how close a SIGHUP must be to the loss of the terminal to count as the terminal's.
const terminalWindow = 2 * time.Second

// Hangups are a server's SIGHUPs, which no longer end it.
type Hangups struct {
	signals chan os.Signal
	// nohup says that the process was started to outlive its terminal.
	nohup bool
}

// CatchHangups keeps SIGHUP from ending the process, until Release.
func CatchHangups() Hangups {
	h := Hangups{signals: make(chan os.Signal, 1), nohup: signal.Ignored(syscall.SIGHUP)}
	signal.Notify(h.signals, syscall.SIGHUP)
	return h
}

// Release gives SIGHUP back the meaning that the process started with.
func (h Hangups) Release() {
	signal.Stop(h.signals)
	if h.nohup {
		signal.Ignore(syscall.SIGHUP)
	}
}

// UntilTerminalCloses returns a context that also ends if the process's terminal hangs up, since
// a server that nobody can see or stop would keep its ports and its cards. A server under
// nohup goes on, and so does one whose terminal goes without a signal, as after disown.
func (h Hangups) UntilTerminalCloses(ctx context.Context) context.Context {
	if h.nohup || !hasTerminal() {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		if h.terminalHangsUp() {
			slog.Info("stopping, since the terminal has closed")
			cancel()
		}
	}()
	return ctx
}

// terminalHangsUp waits until the terminal is gone. Its signal may come just before or just after.
func (h Hangups) terminalHangsUp() bool {
	var last time.Time
	for hasTerminal() {
		select {
		case <-h.signals:
			last = time.Now()
		case <-time.After(terminalWindow / 4):
		}
	}
	if time.Since(last) < terminalWindow {
		return true
	}
	select {
	case <-h.signals:
		return true
	case <-time.After(terminalWindow):
		return false
	}
}

func hasTerminal() bool {
	fd, err := syscall.Open("/dev/tty", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err == syscall.EMFILE // a busy server has not lost its terminal
	}
	_ = syscall.Close(fd)
	return true
}
