//go:build browser

package uitest_test

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestPanelsFailAloneAndSayWhy(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	send(t, s, "", "abc")
	p := open(t, s.URL)
	p.failuresExpected = true
	p.shows("#figures", "Requests served 1")

	// The last hour's figures must not pass for those of another period.
	p.cut("/v1/report")
	p.click("#period label")
	p.shows("#traffic .notice", "The gateway cannot be reached.")
	p.has("#figures, .stale", 0)
	p.shows("#requests", "cold")

	p.cut("/")
	p.shows("#health", "No answer")
	p.shows("#nodes", "The gateway cannot be reached. This is as of", "decode-0")
	p.picture("away")
	p.before(nil)
	p.shows("#health", "✓ Serving")
	p.has("#nodes .notice p, #nodes .stale", 0)

	s.Store.Stop()
	p.shows("#nodes tr", "store-0", "✕ down")
	p.shows("#health", "impaired")
	p.MustReload().MustWaitLoad()
	p.shows("#tiers", "This leaves out store-0, which did not answer", "Device")
	p.shows("#tree .notice", "store-0")
	p.shows("#traffic .notice", "store-0")
	p.shows("#requests .notice", "store-0")
	p.shows("#pins .notice", "store-0")
	p.has("#figures, .empty", 0) // which would say that there was no traffic
	p.picture("store-down")

	s.Store.Config.RequestLog = 0
	s.Store.Restart()
	p.shows("#health", "✓ Serving", "1 restarted")
	p.reads("#alerts", "store-0 restarted at")
	p.MustReload().MustWaitLoad()
	p.shows("#traffic .notice", "There is no request log")
	p.shows("#requests .notice", "--request-log")
	p.shows("#tiers", "RAM")
	p.picture("no-log")
}

func TestPollsNeitherOverlapNorRunWhileHidden(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	p := open(t, s.URL)
	p.pass(0)
	p.hide(true)
	calls := p.called("/v1/")
	p.pass(120)
	if p.called("/v1/") != calls {
		t.Error("a hidden tab polls")
	}

	nodes := p.called("/v1/nodes")
	resume := p.stall("/v1/nodes")
	p.hide(false)
	p.pass(0)
	p.hide(true)
	p.hide(false)
	p.pass(3 * healthSeconds)
	p.hide(true)
	resume()
	p.pass(0)
	if got := p.called("/v1/nodes") - nodes; got != 1 {
		t.Errorf("%d calls began, and the first was unanswered", got)
	}
}
