package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
)

func hintOf(pages []kvstore.Page, lasting time.Duration) kvstore.Hint {
	prefixes := []kvstore.HintedPrefix{{Pages: len(pages), For: lasting}}
	return kvstore.Hint{Full: keys(pages), HintTerms: kvstore.HintTerms{Tenant: "alice", Prefixes: prefixes}}
}

func keep(t *testing.T, c *kvstore.Client, h kvstore.Hint) int {
	t.Helper()
	kept, err := c.Keep(t.Context(), h)
	if err != nil {
		t.Fatal(err)
	}
	return h.Granted(kept)
}

func TestAHintOutlivesOtherPagesButNotARestart(t *testing.T) {
	s, _ := onTestDisk(t, server.Config{RAMBytes: 32 * kib, DiskBytes: 48 * kib})
	s.Restart()
	c, hinted := s.Dial(kvstore.Options{}), chain("a", 4, 4*kib)
	flood := func(name string) {
		for i := range 6 {
			put(t, c, chain(fmt.Sprint(name, i), 3, 4*kib))
			awaitWrites(t, s)
		}
	}
	put(t, c, hinted)
	if n := keep(t, c, hintOf(hinted, time.Hour)); n != 3 {
		t.Errorf("%d pages were granted, where a quarter of the disk is 3", n)
	}
	flood("b")
	expect(t, c, hinted, "rrd.")
	if ram, disk := s.Metric("hinted_bytes", "alice", "ram"), s.Metric("hinted_bytes", "alice", "disk"); ram != 8*kib || disk != 12*kib {
		t.Errorf("the hints take %v and %v bytes", ram, disk)
	}

	s.Restart()
	c = s.Dial(kvstore.Options{})
	expect(t, c, hinted, "ddd.")
	flood("c")
	expect(t, c, hinted, "....")
}

func TestAWriteThatNeedsTheWholeTierTakesHintedPages(t *testing.T) {
	s := teststore.Start(t, server.Config{RAMBytes: 32 * kib})
	c, hinted := s.Dial(kvstore.Options{}), chain("a", 2, 4*kib)
	put(t, c, hinted)
	keep(t, c, hintOf(hinted, time.Hour))
	if n := put(t, c, chain("b", 8, 4*kib)); n != 8 {
		t.Errorf("%d of 8 pages were stored", n)
	}
}

func TestABadHintIsRefusedWithItsCause(t *testing.T) {
	c := teststore.Start(t, server.Config{RAMBytes: 32 * kib}).Dial(kvstore.Options{})
	for cause, spoil := range map[string]func(*kvstore.Hint){
		"to 30 days":         func(h *kvstore.Hint) { h.Prefixes[0].For = 1000 * time.Hour },
		"from a millisecond": func(h *kvstore.Hint) { h.Prefixes[0].For = -time.Hour },
		"there are 2 keys":   func(h *kvstore.Hint) { h.Prefixes[0].Pages = 3 },
		"1 window keys":      func(h *kvstore.Hint) { h.Window = h.Full[:1] },
		"entries of coming":  func(h *kvstore.Hint) { h.Coming = []bool{true} },
		"a page has at most": func(h *kvstore.Hint) { h.PageBytes = -1 },
		"tenant's name":      func(h *kvstore.Hint) { h.Tenant = strings.Repeat("a", 257) },
		"limit of 64":        func(h *kvstore.Hint) { h.Prefixes = make([]kvstore.HintedPrefix, 65) },
	} {
		h := hintOf(chain("a", 2, 1), time.Hour)
		spoil(&h)
		if _, err := c.Keep(t.Context(), h); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
