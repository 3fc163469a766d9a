// Package hangup keeps SIGHUP from ending a program that imports it, from the program's start.
//
// The signal is caught while the package is initialised. That is among the first things to happen,
// tens of milliseconds before main, as long as the package imports no more than os/signal does.
package hangup

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// terminalWindow is how close a SIGHUP must be to the loss of the terminal to count as the terminal's.
const terminalWindow = 2 * time.Second

var (
	signals = make(chan os.Signal, 1)
	// nohup says that the process was started to outlive its terminal.
	nohup = signal.Ignored(syscall.SIGHUP)
)

func init() { signal.Notify(signals, syscall.SIGHUP) }

// Release gives SIGHUP back the meaning that the process started with.
func Release() {
	signal.Stop(signals)
	if nohup {
		signal.Ignore(syscall.SIGHUP)
	}
}

// OnTerminalClose calls stop in the background if the process's terminal hangs up, since a
// server that nobody can see would keep its ports and its cards. A server under nohup
// goes on, and so does one whose terminal goes without a signal, as after disown.
func OnTerminalClose(stop func()) {
	if nohup || !hasTerminal() {
		return
	}
	go func() {
		if terminalHangsUp() {
			stop()
		}
	}()
}

// terminalHangsUp waits until the terminal is gone. Its signal may come just before or just after.
func terminalHangsUp() bool {
	var last time.Time
	for hasTerminal() {
		select {
		case <-signals:
			last = time.Now()
		case <-time.After(terminalWindow / 4):
		}
	}
	if time.Since(last) < terminalWindow {
		return true
	}
	select {
	case <-signals:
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
