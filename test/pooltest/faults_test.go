package pooltest_test

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

const (
	// maxStall is the longest wait for a token, beyond the time to compute its prompt again.
	maxStall = 5 * time.Second
	// outage is the least that a freeze or a partition lasts.
	outage = maxStall + 500*time.Millisecond
)

var twoHosts = []string{"store-a", "prefill-a", "decode-a", "store-b", "prefill-b", "decode-b", "gateway-1", "gateway-2"}

func TestAKilledOrFrozenNodeIsReplaced(t *testing.T) {
	tr := newTrial(newPool(t, testmodel.Dir("gemma3"), twoHosts...).start())
	for _, role := range []string{"decode", "prefill"} {
		tr.inflict(kill, role)
		tr.inflict(freeze, role)
	}
}

func TestAKilledOrFrozenStoreFailsNoRequestAndHitsComeBack(t *testing.T) {
	tr := newTrial(newPool(t, testmodel.Dir("gemma3"), twoHosts...).start())
	tr.inflict(kill, "store")
	tr.inflict(freeze, "store")
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	newTrial(newPool(t, testmodel.Dir("gemma3"), twoHosts...).start()).roll()
}

// fault is something that happens to a member, and what ends it.
type fault struct {
	name         string
	least        time.Duration
	strike, mend func(*member)
}

var (
	kill   = fault{"kill", 0, func(m *member) { m.Kill() }, (*member).start}
	freeze = fault{"freeze", outage, func(m *member) { m.Signal(syscall.SIGSTOP) }, func(m *member) { m.Signal(syscall.SIGCONT) }}
)

// trial checks that faults under load fail no request, change no answer and cause no long stall.
type trial struct {
	*pool
	want []answer
	// recompute is the longest wait of cold prompts under the same load, with no fault.
	recompute time.Duration
}

func newTrial(p *pool) *trial {
	tr := &trial{pool: p, want: p.scriptAnswers()}
	_, tr.recompute = tr.underLoad("no fault", func(*load) {})
	return tr
}

// underLoad checks every request that is made while something happens. It then checks
// the pins, before a later restart can clear them.
func (tr *trial) underLoad(what string, happen func(*load)) (replies []played, stall time.Duration) {
	tr.t.Helper()
	begun := time.Now()
	l := tr.load()
	happen(l)
	replies = l.stop()
	for _, s := range replies {
		stall = max(stall, s.longestWait())
		if s.answer != tr.want[s.line] {
			tr.t.Errorf("%s: the answer to line %d changed, on the path %+v", what, s.line, s.origin)
		}
		if wait := s.longestWait(); tr.recompute > 0 && wait > maxStall+tr.recompute {
			tr.t.Errorf("%s: the request of %s waited %v for token %d, on the path %+v, and a recompute takes %v",
				what, s.sent.Format(time.StampMilli), wait, slices.Index(s.waits(), wait), s.origin, tr.recompute)
		}
	}
	stopped := time.Now()
	tr.awaitIdle()
	tr.t.Logf("%-22s longest stall %.2f s, of %3d requests in %4.1f s; no pins after %.1f s",
		what, stall.Seconds(), len(replies), stopped.Sub(begun).Seconds(), time.Since(stopped).Seconds())
	return replies, stall
}

// inflict strikes a busy member of a role, or a whole host. Work can end just
// before the blow, which is then repeated.
func (tr *trial) inflict(f fault, role string) {
	tr.t.Helper()
	// A partition starts a process, in which time a fast machine may end a reply several times in a row.
	const tries = 15
	for range tries {
		var victim *member
		var struck time.Time
		var landed bool
		replies, _ := tr.underLoad(f.name+" "+role, func(l *load) {
			l.awaitAny()
			sawFailure := tr.watchFailures(role)
			victims := tr.awaitBusy(role)
			for _, victim = range victims {
				f.strike(victim)
			}
			// Nothing is mended before every client is served, so mending cannot be what ends a stall.
			struck = time.Now()
			l.awaitClients(struck)
			time.Sleep(time.Until(struck.Add(f.least)))
			for _, m := range victims {
				f.mend(m)
			}
			tr.awaitReady()
			landed = sawFailure()
		})
		if role == "decode" || role == "host" {
			landed = landed && slices.ContainsFunc(replies, func(s played) bool {
				return s.origin.DecodeNode == "decode-"+victim.host && s.arrivals[0].Before(struck) && s.arrivals[len(s.arrivals)-1].After(struck)
			})
		}
		if role == "store" || role == "host" {
			tr.awaitHits(victim.host)
		}
		if landed {
			return
		}
		tr.t.Log("that met no request")
	}
	tr.t.Fatalf("no %s of a %s met a request", f.name, role)
}

// awaitBusy returns a member of the role that is in the middle of some work, or all of a busy host.
func (tr *trial) awaitBusy(role string) (victims []*member) {
	find := func(role string, busy func(*member) bool) *member {
		members := up(tr.all(role))
		i := -1
		eventually(tr.t, "a "+role+" is busy", func() bool {
			i = slices.IndexFunc(members, busy)
			return i >= 0
		})
		return members[i]
	}
	rising := func(series string) func(*member) bool {
		return func(m *member) bool { return m.metrics(series)[0] < m.metrics(series)[0] }
	}
	switch role {
	case "prefill":
		return []*member{find(role, func(m *member) bool { return m.metrics("terrace_node_queued_tokens")[0] > 900 })}
	case "decode":
		return []*member{find(role, rising(sampled))}
	case "store":
		return tr.all("store-" + find("decode", rising(sampled)).host)
	case "host":
		host := find("decode", rising(sampled)).host
		return tr.all("store-"+host, "prefill-"+host, "decode-"+host)
	}
	return tr.all(role)
}

// watchFailures returns a function that tells whether requests have since had to do without a member of the role.
func (tr *trial) watchFailures(role string) func() bool {
	count := func() int {
		if role == "store" {
			return tr.sum("terrace_node_store_errors_total", "prefill", "decode")
		}
		return tr.sum(failovers, "gateway")
	}
	before := count()
	return func() bool { return role == "etcd" || count() > before } // no request depends on etcd
}

// awaitHits waits until a host's store takes pages, and serves them to the other host.
func (tr *trial) awaitHits(host string) {
	tr.t.Helper()
	writer, reader := tr.one("decode-a"), tr.one("decode-b")
	if host == "b" {
		writer, reader = reader, writer
	}
	eventually(tr.t, "pages come from store-"+host, func() bool {
		// It is too short for a prefill node, which might be on either host.
		r := request{Prompt: tokens(10*pageSize+5, 0), MaxTokens: 8, Salt: fmt.Sprint("hits ", conversations.Add(1))}
		reader.drain()
		cold := tr.ask(r)
		reader.undrain()
		writer.drain()
		tr.awaitIdle()
		hit := tr.ask(r)
		writer.undrain()
		if hit.answer != cold.answer {
			tr.t.Errorf("the answer changed, on the path %+v", hit.origin)
		}
		return hit.origin.Cached.Peer == 10*pageSize
	})
}

// roll restarts every store and node in turn. The nodes of host b are drained first.
func (tr *trial) roll() {
	tr.t.Helper()
	tr.underLoad("rolling restart", func(l *load) {
		l.awaitAny()
		for _, m := range up(tr.all("store", "prefill", "decode")) {
			if m.host == "b" && m.role != "store" {
				m.drain()
			}
			m.Stop()
			m.start()
			tr.awaitReady()
		}
		l.awaitClients(time.Now())
	})
	tr.awaitHits("a")
}
