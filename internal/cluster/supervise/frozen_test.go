package supervise

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const testFrozenAfter = 500 * time.Millisecond

// answers returns a probe that succeeds so many times, and never again.
func answers(times int32) func(context.Context) error {
	var asked atomic.Int32
	return func(context.Context) error {
		if asked.Add(1) > times {
			return errors.New("no answer")
		}
		return nil
	}
}

func TestAFrozenChildIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p, open := r.gated("a", "plain")
	var history History
	p.OnHistory = func(h History) { history = h }
	cancel, wait := r.run(Options{FrozenAfter: testFrozenAfter}, []Process{p})
	r.must(syscall.Kill(r.expect("a up"), syscall.SIGSTOP)) // before it was ever ready
	second := r.expect("a up")
	open()
	r.must(syscall.Kill(second, syscall.SIGSTOP))
	r.expect("a up")
	cancel()
	r.must(wait())
	if history.Restarts != 2 || history.Cause != "frozen" || !history.Restarted.After(history.Since) {
		t.Errorf("its history is %+v", history)
	}
}

func TestAChildThatNeitherRunsNorAnswersIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.process("a", "plain")
	p.Probe = answers(1)
	cancel, wait := r.run(Options{FrozenAfter: testFrozenAfter}, []Process{p})
	r.expect("a up")
	r.expect("a up")
	cancel()
	r.must(wait())
}

func TestAChildThatIsBusyIdleOrLoadingIsLeftAlone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		role    string
		answers int32
	}{"busy": {"busy", 1}, "idle": {"plain", 1 << 30}, "loading": {"plain", 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			p := r.process("a", c.role)
			p.Probe = answers(c.answers)
			cancel, wait := r.run(Options{FrozenAfter: testFrozenAfter}, []Process{p})
			r.expect("a up")
			time.Sleep(2 * testFrozenAfter)
			cancel()
			r.expect("a down")
			r.must(wait())
		})
	}
}

func TestSuspendingTheSupervisorWithItsChildKillsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	supervisor := exec.Command(os.Args[0], "plain")
	supervisor.Env = append(os.Environ(), roleVariable+"=supervisor", "GORACE=atexit_sleep_ms=0")
	supervisor.ExtraFiles = []*os.File{r.writer}
	r.must(supervisor.Start())
	t.Cleanup(func() { _ = supervisor.Process.Kill() })
	pids := []int{supervisor.Process.Pid, r.expect("child up")}
	for _, pid := range pids {
		r.must(syscall.Kill(pid, syscall.SIGSTOP))
	}
	time.Sleep(2 * testFrozenAfter)
	for _, pid := range pids { // The supervisor wakes first, and finds its child stopped.
		r.must(syscall.Kill(pid, syscall.SIGCONT))
		time.Sleep(testFrozenAfter / 10)
	}
	r.must(supervisor.Process.Signal(os.Interrupt))
	r.expect("child down")
	r.must(supervisor.Wait())
}
