package reload

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

func valueOf(metric prometheus.Metric) float64 {
	var m dto.Metric
	_ = metric.Write(&m)
	return m.GetCounter().GetValue() + m.GetGauge().GetValue()
}

// pair is two files that are good while they are the same, as a certificate must match its key.
type pair struct {
	*watcher
	t     *testing.T
	dir   string
	inUse string
	log   bytes.Buffer
}

func newPair(t *testing.T) *pair {
	p := &pair{t: t, dir: t.TempDir()}
	p.write("one", "a", "b")
	p.watch("a", "b")
	return p
}

func (p *pair) watch(first, second string) {
	files := Files{Name: "the pair", Paths: []string{p.path(first), p.path(second)}, Apply: func(contents [][]byte) error {
		if !bytes.Equal(contents[0], contents[1]) {
			return errors.New("they differ")
		}
		p.inUse = string(contents[0])
		return nil
	}}
	var err error
	p.watcher, err = files.load()
	p.must(err)
	p.watcher.log = slog.New(slog.NewTextHandler(&p.log, nil))
}

func (p *pair) path(name string) string { return filepath.Join(p.dir, name) }

func (p *pair) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *pair) write(content string, names ...string) {
	for _, name := range names {
		p.must(os.MkdirAll(filepath.Dir(p.path(name)), 0o700))
		p.must(os.WriteFile(p.path(name), []byte(content), 0o600))
	}
}

// expect polls, and checks what is then in use and how many reloads and failures were logged in all.
func (p *pair) expect(polls int, inUse string, reloads, failures int) {
	p.t.Helper()
	for range polls {
		p.poll()
	}
	log := p.log.String()
	if p.inUse != inUse || strings.Count(log, "reloaded the pair") != reloads || strings.Count(log, "cannot reload") != failures {
		p.t.Fatalf("%q is in use, and the log is\n%s", p.inUse, log)
	}
}

func TestAChangeIsTakenOnceItHasSettled(t *testing.T) {
	p := newPair(t)
	p.expect(20, "one", 0, 0)
	for _, part := range []string{"", "t", "tw"} {
		p.write(part, "a", "b")
		p.expect(settlePolls, "one", 0, 0)
	}
	p.write("two", "a", "b")
	p.expect(settlePolls+1, "two", 1, 0)
	p.expect(20, "two", 1, 0)
}

func TestOneFileMayChangeAfterTheOther(t *testing.T) {
	p := newPair(t)
	p.write("two", "a")
	p.expect(failPolls, "one", 0, 0)
	p.write("two", "b")
	p.expect(settlePolls+1, "two", 1, 0)
}

func TestABadChangeIsReportedOnceAndKeepsTheOld(t *testing.T) {
	p := newPair(t)
	before := valueOf(failures)
	p.write("two", "a")
	p.expect(failPolls+1, "one", 0, 1)
	p.expect(30, "one", 0, 1)
	p.must(os.Remove(p.path("a")))
	p.expect(30, "one", 0, 2)
	p.must(syscall.Mkfifo(p.path("a"), 0o600))
	p.expect(30, "one", 0, 3)
	if counted, now := valueOf(failures)-before, valueOf(failing); counted != 3 || now != 1 {
		t.Errorf("%v failures were counted, and %v sets are failing", counted, now)
	}
	if got := Warnings(); len(got) != 1 || !strings.Contains(got[0], "the pair") || !strings.Contains(got[0], "no longer a plain file") {
		t.Errorf("the warnings are %q", got)
	}

	p.must(os.Remove(p.path("a")))
	p.write("one", "a")
	p.expect(settlePolls+1, "one", 1, 3)
	if valueOf(failing) != 0 || len(Warnings()) != 0 {
		t.Error("the files still count as failing")
	}
}

func TestAHangUpDoesNotWait(t *testing.T) {
	p := newPair(t)
	p.write("two", "a")
	p.hangUp()
	p.expect(0, "one", 0, 1)
	p.expect(30, "one", 0, 1)
	p.write("two", "b")
	p.hangUp()
	p.hangUp()
	p.expect(0, "two", 1, 1)
}

func TestASecretThatKubernetesSwapsIsFollowed(t *testing.T) {
	p := &pair{t: t, dir: t.TempDir()}
	p.write("one", "..1/a", "..1/b")
	p.must(os.Symlink("..1", p.path("..data")))
	p.must(os.Symlink("..data/a", p.path("a")))
	p.must(os.Symlink("..data/b", p.path("b")))
	p.watch("a", "b")

	p.write("two", "..2/a", "..2/b")
	p.must(os.Symlink("..2", p.path("..next")))
	p.must(os.Rename(p.path("..next"), p.path("..data")))
	p.expect(settlePolls+1, "two", 1, 0)
}

func TestAPipeIsReadOnce(t *testing.T) {
	p := &pair{t: t, dir: "/dev/fd"}
	r, w, err := os.Pipe()
	p.must(err)
	defer func() { _ = r.Close() }()
	_, err = w.WriteString("one")
	p.must(errors.Join(err, w.Close()))
	p.watch(fmt.Sprint(r.Fd()), fmt.Sprint(r.Fd()))
	p.hangUp()
	p.expect(30, "one", 0, 0)
}
