// Package testproc builds the terrace binary, and runs processes for tests.
package testproc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Binary is the path of terrace, once Main has begun the tests.
var Binary string

// Main runs a package's tests on TERRACE_TEST_BINARY, or else on a new build,
// which detects races if they do.
func Main(m *testing.M) {
	Binary = os.Getenv("TERRACE_TEST_BINARY")
	if Binary != "" {
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "terrace-test")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	Binary = filepath.Join(dir, "terrace")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	// Linking is faster without symbols, and stack traces do not need them.
	build := exec.Command("go", "build", fmt.Sprint("-race=", race), "-ldflags=-s -w", "-o", Binary, "github.com/terrace-kv/terrace/cmd/terrace")
	if out, err := build.CombinedOutput(); err != nil {
		panic(string(out))
	}
	m.Run()
}

// Command prepares a program to run in an empty folder, which is its home too,
// and without a GPU. Arguments such as TERRACE_PORT=0 go to its environment.
func Command(t testing.TB, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir, "HF_HUB_OFFLINE=1", "GORACE=atexit_sleep_ms=0", "GOGC=" + os.Getenv("GOGC")}
	if strings.HasPrefix(t.Name(), "TestGPU") { // which need the machine's libraries and cached kernels
		cmd.Env = os.Environ()
	} else {
		cmd.Env = append(cmd.Env, "TERRACE_DEVICE=cpu")
	}
	for _, arg := range args {
		if regexp.MustCompile(`^[A-Z_]+=`).MatchString(arg) {
			cmd.Env = append(cmd.Env, arg)
		} else {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	// A test binary that times out runs no cleanup.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Process is a running command.
type Process struct {
	Cmd    *exec.Cmd
	Exited chan struct{}
	t      testing.TB

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a command until the test ends. If the test fails, or the process
// reports a race, its output is shown.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, Exited: make(chan struct{}), t: t}
	cmd.Stdout, cmd.Stderr = p, p
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.Exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); t.Failed() && log != "" || strings.Contains(log, "DATA RACE") {
			t.Errorf("output of %v:\n%s", cmd.Args[1:], log)
		}
	})
	return p
}

func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// Log returns the output so far.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Done reports whether the process has exited.
func (p *Process) Done() bool {
	select {
	case <-p.Exited:
		return true
	default:
		return false
	}
}

// Wait returns the output and the exit code.
func (p *Process) Wait() (string, int) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprint(p.Cmd.Args[1:], " exits"), p.Done)
	return p.Log(), p.Cmd.ProcessState.ExitCode()
}

// Signal does nothing to a process that has exited.
func (p *Process) Signal(s syscall.Signal) { _ = p.Cmd.Process.Signal(s) }

// Kill returns once the process is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.Exited
}

// Stop asks the process to exit, and fails the test unless it does so cleanly.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if _, code := p.Wait(); code != 0 {
		p.t.Fatalf("exit code %d", code)
	}
}

// Eventually fails the test unless a condition comes to hold. It is patient,
// since other packages' tests share the cores.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

// Metrics returns the value of each series on a Prometheus page.
func Metrics(page string) map[string]float64 {
	values := map[string]float64{}
	for line := range strings.Lines(page) {
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[0] != '#' {
			values[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return values
}
