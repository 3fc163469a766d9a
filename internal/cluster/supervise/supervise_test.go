package supervise

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestStagesStartInOrderAndStopInReverse(t *testing.T) {
	r := newRig(t)
	store, openStore := r.gated("store", "serve")
	node, openNode := r.gated("node", "serve")
	gateway, openGateway := r.gated("gateway", "serve")
	var out strings.Builder
	ready := make(chan struct{})
	cancel, wait := r.run(Options{Output: &out, OnReady: func() { close(ready) }},
		[]Process{store}, nil, []Process{node, node}, []Process{gateway})

	r.expect("store up")
	openStore()
	r.expect("node up")
	r.expect("node up")
	openNode()
	r.expect("gateway up")
	select {
	case <-ready:
		t.Error("ready before the last stage was")
	default:
	}
	openGateway()
	<-ready

	cancel()
	for _, name := range []string{"gateway", "node", "node", "store"} {
		r.expect(name + " down")
	}
	r.must(wait())
	r.expectAllGone()
	for _, line := range []string{"[store] hello\n", "[gateway] unfinished"} {
		if !strings.Contains(out.String(), line) {
			t.Errorf("output %q lacks %q", out.String(), line)
		}
	}
}

func TestFailedStartStopsTheRest(t *testing.T) {
	for want, change := range map[string]func(r *rig, p *Process){
		"node failed to start (exit status 3): port 8000 is busy": func(*rig, *Process) {},
		"node failed to start (exit status 2): panic: out of range": func(r *rig, p *Process) {
			p.Env = r.process("node", "panic").Env
		},
		"node failed to start (exit status 1): ValueError: no such model": func(r *rig, p *Process) {
			p.Env = r.process("node", "traceback").Env
		},
		"start node: ": func(r *rig, p *Process) { p.Path = r.t.TempDir() + "/absent" },
	} {
		r := newRig(t)
		store, openStore := r.gated("store", "serve")
		node, _ := r.gated("node", "fail")
		change(r, &node)
		_, wait := r.run(Options{OnReady: func() { t.Error("reported ready") }},
			[]Process{store}, []Process{node}, []Process{r.process("gateway", "serve")})
		r.expect("store up")
		openStore()
		if err := wait(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		r.expect("store down")
		r.expectAllGone()
	}
}

func TestFailedReadinessCheck(t *testing.T) {
	r := newRig(t)
	result, wrong := make(chan error), errors.New("wrong model")
	node := r.process("node", "serve")
	node.Ready = func(context.Context) error { return <-result }
	_, wait := r.run(Options{}, []Process{node})
	r.expect("node up")
	result <- wrong
	if err := wait(); !errors.Is(err, wrong) {
		t.Errorf("got %v", err)
	}
	r.expect("node down")
	r.expectAllGone()
}

func TestCancelDuringStart(t *testing.T) {
	r := newRig(t)
	store, _ := r.gated("store", "serve")
	cancel, wait := r.run(Options{}, []Process{store}, []Process{r.process("node", "serve")})
	r.expect("store up")
	cancel()
	r.must(wait())
	r.expect("store down")
	r.expectAllGone()
}

func TestRestartsAndThaws(t *testing.T) {
	r := newRig(t)
	cancel, wait := r.run(Options{}, []Process{r.process("node", "serve")})
	for range 3 {
		r.must(syscall.Kill(r.expect("node up"), syscall.SIGKILL))
	}
	r.must(syscall.Kill(r.expect("node up"), syscall.SIGSTOP))
	cancel()
	r.expect("node down")
	r.must(wait())
	r.expectAllGone()
}

func TestStubbornChildLeavesTimeForTheNext(t *testing.T) {
	r := newRig(t)
	store, openStore := r.gated("store", "serve")
	node := r.process("node", "stubborn")
	store.StopShare, node.StopShare = 1e-9, 1e-6
	cancel, wait := r.run(Options{ShutdownTimeout: time.Hour}, []Process{store}, []Process{node})
	r.expect("store up")
	openStore()
	r.expect("node up")
	cancel()
	r.expect("store down")
	r.must(wait())
	r.expectAllGone()
}

func TestStalledOutputBlocksNothing(t *testing.T) {
	r := newRig(t)
	unread, stalled := io.Pipe()
	cancel, wait := r.run(Options{Output: stalled}, []Process{r.process("node", "chatty")})
	r.must(syscall.Kill(r.expect("node up"), syscall.SIGKILL))
	r.expect("node up")
	cancel()
	r.expect("node down")
	r.must(wait())
	r.must(unread.Close())
}

// supervisor starts a supervisor in a process group of its own, with a stdout that nobody reads.
func (r *rig) supervisor(childRole string) *exec.Cmd {
	closed, stdout, err := os.Pipe()
	r.must(err)
	r.must(closed.Close())
	p := r.process(childRole, "supervisor")
	cmd := exec.CommandContext(r.t.Context(), p.Path, p.Args...)
	cmd.Env, cmd.ExtraFiles, cmd.Stdout = append(os.Environ(), p.Env...), p.Files, stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.must(cmd.Start())
	r.must(stdout.Close())
	return cmd
}

func TestKilledSupervisorLeavesNoOrphan(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGSTOP} {
		r := newRig(t)
		cmd := r.supervisor("stubborn")
		r.must(syscall.Kill(r.expect("child up"), signal))
		r.must(cmd.Process.Kill())
		if cmd.Wait() == nil {
			t.Error("the supervisor had already exited")
		}
		r.expectAllGone()
	}
}

// The child does not catch SIGINT, so it reports "down" only if the supervisor,
// having survived its closed stdout, was the one to stop it.
func TestCtrlCReachesOnlyTheSupervisor(t *testing.T) {
	r := newRig(t)
	cmd := r.supervisor("serve")
	r.expect("child up")
	r.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGINT))
	r.expect("child down")
	r.must(cmd.Wait())
	r.expectAllGone()
}

func TestEachStageGetsItsShareOfTheShutdownTimeout(t *testing.T) {
	for _, c := range []struct {
		share      float64
		stage      int
		left, want time.Duration
	}{{0.5, 2, 100, 50}, {0.5, 1, 30, 30}, {0, 1, 100, 25}, {0.1, 0, 80, 80}} {
		if got := grace(c.share, c.stage, 4, 100, c.left); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestQuickDeathsDoubleTheRestartDelay(t *testing.T) {
	var b backoff
	for i, want := range []time.Duration{0, 100, 200, 400, 800, 1600, 3200, 5000, 5000} {
		if got := b.next(time.Second); got != want*time.Millisecond {
			t.Errorf("restart %d waits %v", i, got)
		}
	}
	if got := b.next(stableAfter); got != 0 {
		t.Errorf("waits %v after a long run", got)
	}
}

func TestOutputIsCutIntoLines(t *testing.T) {
	var got []string
	w := lineWriter{limit: maxLineBytes, emit: func(line string) { got = append(got, line) }}
	long := strings.Repeat("x", maxLineBytes)
	for _, chunk := range []string{"o", "ne\n\ntw", "o\n", long, "end"} {
		if n, err := w.Write([]byte(chunk)); n != len(chunk) || err != nil {
			t.Fatal(n, err)
		}
	}
	w.flush()
	if want := []string{"one", "", "two", long, "end"}; !slices.Equal(got, want) {
		t.Errorf("got %.10q", got)
	}
}
