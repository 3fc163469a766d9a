//go:build browser

package uitest_test

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// awaitMember waits until the gateway's view of a member fits.
func awaitMember(t *testing.T, url, key, name string, fits func(nodepool.Status) bool) {
	t.Helper()
	testproc.Eventually(t, "the gateway has seen what became of "+name, func() bool {
		var pool gateway.Nodes
		ask(t, url+"/v1/nodes", key, nil, &pool)
		for _, member := range pool.Nodes {
			if member.Name == name {
				return fits(member)
			}
		}
		return false
	})
}

func isDown(member nodepool.Status) bool { return member.State == nodepool.Down }

func TestHealthIsSecondsOldOrSaysItsAge(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	p := open(t, s.URL)
	p.failuresExpected = true
	p.pass(0)
	p.reads("#health", "✓ Serving")

	// A stall of ten minutes leaves nothing behind, once the next call for the health has been answered.
	resume := p.stall("/v1/")
	p.pass(7)
	p.reads("#top", "No answer", "last answer 7 s ago")
	p.reads("#nodes .age", "as of 7 s ago")
	p.pass(600)
	p.reads("#top", "No answer", "last answer 10 min ago")
	p.reads("#tree .age", "as of 10 min ago")
	p.picture("stalled")
	send(t, s, "", "abc")
	awaitLogged(t, s, "", 1)
	resume()
	p.pass(2 * healthSeconds)
	p.reads("#health", "✓ Serving")
	p.reads("#figures", "Requests served 1")
	p.lacks("main", "ago", "has not answered")

	// Panels that hang must not use up the browser's connections.
	resume = p.stall("/v1/(cache|re|sizing)")
	p.pass(70)
	p.reads("#health", "✓ Serving")
	p.reads("#tiers .age", "as of 1 min ago")
	resume()

	// A tab that was hidden has no verdict until it has asked again.
	p.hide(true)
	p.pass(60)
	resume = p.stall("/v1/")
	p.hide(false)
	p.reads("#top", "Checking", "last answer 1 min ago")

	p.pass(20)
	resume()
	p.pass(0)
	s.Decode.Stop()
	awaitMember(t, s.URL, "", "decode-0", isDown)
	p.pass(healthSeconds)
	p.reads("#health", "No decode node is ready")
}
