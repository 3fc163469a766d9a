package pooltest_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testmodel"
)

func TestTwoRevisionsCoexistDuringARollout(t *testing.T) {
	const otherWeights = "--load-format=dummy"
	p := newPool(t, testmodel.Dir("gemma3"), "store-a", "prefill-a-old", "decode-a-old", "prefill-a-new", "decode-a-new", "gateway").
		with("prefill-a-new decode-a-new", otherWeights).start("prefill-a-new", "decode-a-new")
	want := map[string][]answer{"decode-a-old": p.scriptAnswers(), "decode-a-new": p.undisturbed(script, otherWeights)}
	if want["decode-a-old"][0] == want["decode-a-new"][0] {
		t.Fatal("the revisions answer alike")
	}
	expectUnpaired := func(m *member) {
		m.await("unpaired")
		var list struct{ Nodes []listing }
		if err := json.Unmarshal([]byte(p.operate("nodes", "--json")), &list); err != nil {
			t.Fatal(err)
		}
		i := slices.IndexFunc(list.Nodes, func(l listing) bool { return l.Name == m.name })
		if i < 0 || list.Nodes[i].Reason == "" {
			t.Fatalf("no reason is given for %s: %+v", m.name, list)
		}
		if table := p.operate("nodes"); !regexp.MustCompile(m.name + `.*unpaired.*` + regexp.QuoteMeta(list.Nodes[i].Reason)).MatchString(table) {
			t.Errorf("the table does not say why %s is unpaired:\n%s", m.name, table)
		}
	}
	l := p.load()
	awaitPair := func(revision string) {
		since := time.Now()
		l.awaitReply("the "+revision+" nodes serve together", func(s played) bool {
			return s.sent.After(since) && s.origin.PrefillNode == "prefill-a-"+revision
		})
	}

	p.one("prefill-a-new").start()
	expectUnpaired(p.one("prefill-a-new"))
	p.one("decode-a-new").start()
	p.awaitReady()
	awaitPair("new")
	awaitPair("old")
	p.one("decode-a-old").Stop()
	expectUnpaired(p.one("prefill-a-old"))
	p.one("prefill-a-old").Stop()
	awaitPair("new")

	for _, s := range l.stop() {
		if s.answer != want[s.origin.DecodeNode][s.line] {
			t.Errorf("the answer to line %d is not that of its revision, on the path %+v", s.line, s.origin)
		}
		if from := s.origin.PrefillNode; from != "" && strings.Replace(from, "prefill", "decode", 1) != s.origin.DecodeNode {
			t.Errorf("revisions were paired: %+v", s.origin)
		}
	}
	p.awaitIdle()
}

func TestADrainedNodeTakesNoWorkUntilThatIsUndone(t *testing.T) {
	p := newPool(t, endless(t, "gemma3"), "store-a", "decode-a-1", "decode-a-2", "gateway-1", "gateway-2").start()
	node, other := p.one("decode-a-1"), p.one("decode-a-2")
	expectServer := func(want *member) {
		t.Helper()
		for _, gateway := range p.all("gateway") {
			if got := p.finish(gateway.send(t.Context(), request{Prompt: tokens(100, 1), MaxTokens: 4})).origin.DecodeNode; got != want.name {
				t.Errorf("%s sent a request to %s, not %s", gateway.name, got, want.name)
			}
		}
	}
	other.drain()
	expectServer(node)
	// The command goes to one gateway, and this stream runs through the other.
	s := p.awaitToken(p.one("gateway-2").send(t.Context(), request{Prompt: tokens(100, 1), MaxTokens: forever}))
	other.undrain()

	const timeout = 500 * time.Millisecond
	begun := time.Now()
	p.operate("drain", node.name, "--timeout", timeout.String())
	if took, left := time.Since(begun), p.sum(running, node.name); took < timeout || left > 0 {
		t.Errorf("the command returned after %v, with %d streams left", took, left)
	}
	eventually(t, "the stream goes on elsewhere", func() bool { return closed(s.done) || p.sum(sampled, other.name) > 0 })
	node.await("draining")
	expectServer(other)
	if closed(s.done) {
		t.Fatalf("the stream ended: %v", s.err)
	}
	s.disconnect()
	if _, ok := node.get("/live", ""); !ok {
		t.Error("a drained node is not live")
	}

	node.undrain()
	other.drain()
	expectServer(node)
	p.awaitIdle()
}
