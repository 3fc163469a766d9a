package supervise

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// errorPrefix starts the line with which a child explains its exit.
const errorPrefix = "terrace: error: "

// pythonException matches the last line of an engine's traceback.
var pythonException = regexp.MustCompile(`^[\w.]+(Error|Exception): `)

// process is one run of a child. Its pid stays reserved until reap, so signals cannot go astray.
type process struct {
	cmd            *exec.Cmd
	started        time.Time
	exited         chan struct{}
	stdout, stderr lineWriter
	// frozen is set before the process is killed for that.
	frozen atomic.Bool
	// exitReason is the stderr line that best explains an exit. Read it after reap.
	exitReason string
}

// spawn must be called on a locked thread that outlives the process.
func spawn(spec Process, out *output) (*process, error) {
	p := &process{cmd: exec.Command(spec.Path, spec.Args...), started: time.Now(), exited: make(chan struct{})}
	p.stdout = lineWriter{limit: spec.lineLimit(), emit: func(line string) {
		shown, _ := spec.present(line)
		out.line(shown)
	}}
	p.stderr = lineWriter{limit: spec.lineLimit(), emit: func(line string) {
		shown, plain := spec.present(line)
		out.line(shown)
		p.noteStderr(plain)
	}}
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.Env = append(os.Environ(), spec.Env...)
	p.cmd.ExtraFiles = spec.Files
	// Its own group keeps a terminal's Ctrl-C away. SIGKILL works on a frozen process too.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if spec.HasChildren {
		p.cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	}
	// A descendant that left the group may hold the pipes open.
	p.cmd.WaitDelay = 2 * time.Second
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Name, err)
	}
	out.log(slog.LevelInfo, "process started", "name", spec.Name, "pid", p.pid())
	go func() {
		defer close(p.exited)
		for {
			err := unix.Waitid(unix.P_PID, p.pid(), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
			if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return p, nil
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// noteStderr keeps the last line, unless an error or a crash was announced: a stack trace ends in noise.
func (p *process) noteStderr(line string) {
	if explains(line) || !explains(p.exitReason) && strings.TrimSpace(line) != "" {
		p.exitReason = line
	}
}

func explains(line string) bool {
	for _, prefix := range []string{errorPrefix, "panic: ", "fatal error: ", "SIG"} {
		if strings.HasPrefix(line, prefix) {
			return true
		}
	}
	return pythonException.MatchString(line)
}

// askToStop also thaws the process, which could not act on SIGTERM while frozen.
func (p *process) askToStop() {
	_ = p.cmd.Process.Signal(unix.SIGTERM) // Fails only if it has exited.
	_ = p.cmd.Process.Signal(unix.SIGCONT)
}

// reap kills whatever is left of the process and its group, collects its output and
// returns how it ended. Later calls only repeat the answer.
func (p *process) reap() *os.ProcessState {
	if p.cmd.ProcessState == nil {
		_ = p.cmd.Process.Kill()
		_ = unix.Kill(-p.pid(), unix.SIGKILL)
		<-p.exited
		_ = p.cmd.Wait() // ProcessState says the same.
		p.stdout.flush()
		p.stderr.flush()
		p.exitReason = strings.TrimPrefix(p.exitReason, errorPrefix)
	}
	return p.cmd.ProcessState
}

// Poll waits until ready is true or ctx ends. It suits a Process's Ready.
func Poll(ctx context.Context, ready func() bool) error {
	for !ready() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}
