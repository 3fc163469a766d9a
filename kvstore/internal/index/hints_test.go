package index

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// keepChain hints a chain for the tenant that its first letter names, and returns the pages granted.
func keepChain(x *Index, name string, lasting time.Duration) int {
	terms := kvstore.HintTerms{Tenant: name[:1], Prefixes: []kvstore.HintedPrefix{{Pages: len(name), For: lasting}}}
	return granted(x, name, terms)
}

func granted(x *Index, name string, terms kvstore.HintTerms) int {
	var window []kvstore.ID
	if terms.WindowPages > 0 {
		window = chain("W" + name)[1:]
	}
	kept := x.Keep(chain(name), window, terms, x.clock)
	return kvstore.Hint{Full: make([]kvstore.Key, len(name)), HintTerms: terms}.Granted(kept)
}

func putAndKeep(x *Index, name string, lasting time.Duration) int {
	putChain(x, name)
	return keepChain(x, name, lasting)
}

// flood writes new unhinted pages, enough to push the smallest tenant's out of any of these tests' tiers.
func flood(x *Index) {
	for range 100 * largeShare {
		put(x, Page{ID: key(fmt.Sprint("flood", x.clock)), Tenant: "flood"})
		writeBack(x, 1)
	}
}

func wait(x *Index, d time.Duration) { x.Advance(x.clock + int64(d)) }

func TestAHintedPrefixOutlivesOthersInBothTiersUntilItsTimeIsUp(t *testing.T) {
	for want, x := range map[string]*Index{"rrr.": blocks(12, 0), "bbb.": blocks(12, 40), "ddd.": blocks(3, 40)} {
		putChain(x, "ab")
		writeBack(x, 2)
		putChain(x, "abcd")
		writeBack(x, 2)
		if n := keepChain(x, "abc", time.Hour); n != 3 {
			t.Errorf("%d pages were granted", n)
		}
		wait(x, 59*time.Minute)
		flood(x)
		expect(t, x, "abcd", want)
		wait(x, time.Minute)
		flood(x)
		expect(t, x, "abcd", "....")
	}
}

func TestOnlyAHintRenewsAHintAndNoneShortensIt(t *testing.T) {
	x := blocks(40, 0)
	putAndKeep(x, "abc", time.Hour)
	putAndKeep(x, "axy", time.Hour)
	putAndKeep(x, "apq", 24*time.Hour)
	wait(x, 50*time.Minute)
	keepChain(x, "abc", time.Hour)
	x.Match(chain("axy"), nil, 0)
	putAndKeep(x, "apqr", time.Minute)
	wait(x, 50*time.Minute)
	flood(x)
	expect(t, x, "abc", "rrr")
	expect(t, x, "axy", "r..")
	expect(t, x, "apqr", "rrr.")
}

func TestEachPrefixOfAHintHasItsOwnTime(t *testing.T) {
	x := blocks(40, 0)
	putChain(x, "abcd")
	granted(x, "abcd", kvstore.HintTerms{Prefixes: []kvstore.HintedPrefix{{Pages: 4, For: time.Minute}, {Pages: 2, For: time.Hour}}})
	wait(x, 2*time.Minute)
	flood(x)
	expect(t, x, "abcd", "rr..")
}

func TestAFinishedTurnOrALeftBranchDoesNotUndoAHint(t *testing.T) {
	x := blocks(20, 0)
	wait(x, time.Hour)
	putAndKeep(x, "abcd", time.Hour)
	x.Demote(chain("abcd"))
	x.Match(chain("abxy"), chain("Wabxy")[1:], 1)
	putChain(x, "abxy")
	flood(x)
	expect(t, x, "abcd", "rrrr")
}

func TestAHintCoversPagesThatAreYetToCome(t *testing.T) {
	x := blocks(20, 0)
	putChain(x, "a")
	terms := kvstore.HintTerms{
		Prefixes: []kvstore.HintedPrefix{{Pages: 4, For: time.Hour}},
		Coming:   []bool{false, true, true, false}, PageBytes: space.Block,
	}
	if n := granted(x, "abcd", terms); n != 3 {
		t.Errorf("%d pages were granted, of 3 that are there or coming", n)
	}
	putChain(x, "abcd")
	flood(x)
	expect(t, x, "abcd", "rrr.")

	x = blocks(20, 0)
	granted(x, "abcd", terms)
	wait(x, time.Hour)
	if n := x.entries.len(); n != 0 {
		t.Errorf("%d entries remain of pages that never came", n)
	}
}

func TestAHintNeverKeepsAWriteOut(t *testing.T) {
	x := blocks(8, 0)
	putAndKeep(x, "ab", time.Hour)
	putChain(x, "stuvwxyz")
	expect(t, x, "stuvwxyz", "rrrrrrrr")
	if left := x.Hinted(kvstore.RAM); len(left) > 0 {
		t.Errorf("evicted pages still take the shares %v", left)
	}

	x = blocks(100, 8)
	putAndKeep(x, "ab", time.Hour)
	writeBack(x, 2)
	putChain(x, "stuvwxyz")
	writeBack(x, 100)
	expect(t, x, "stuvwxyz", "bbbbbbbb")
}

func TestASlowDiskDropsUnhintedPagesFirst(t *testing.T) {
	x := blocks(4, 40)
	putAndKeep(x, "abc", time.Hour)
	for i := range 20 {
		put(x, Page{ID: key(fmt.Sprint(i))})
	}
	writeBack(x, 4)
	expect(t, x, "abc", "bbb")
}

func TestPastItsShareATenantsOldestHintsGoFirst(t *testing.T) {
	x := blocks(24, 0) // a share of 6
	for _, name := range []string{"abc", "ade", "abc", "afg"} {
		if n := putAndKeep(x, name, time.Hour); n != 3 {
			t.Errorf("%s was granted %d pages", name, n)
		}
	}
	flood(x)
	expect(t, x, "ade", "r..")
	expect(t, x, "abc", "rrr")
	expect(t, x, "afg", "rrr")
	if n := x.Stats(kvstore.RAM).DisplacedHints; n != 1 {
		t.Errorf("%d hints were displaced", n)
	}
}

func TestAPrefixLongerThanTheShareKeepsItsStart(t *testing.T) {
	for want, x := range map[string]*Index{
		"rrrrrr..": blocks(24, 0),
		"rr......": New(Budgets{RAM: 24 * space.Block, RAMQuotas: map[string]int64{"a": 5 * space.Block}}),
	} {
		if n := putAndKeep(x, "abcdefgh", time.Hour); n != strings.Count(want, "r") {
			t.Errorf("%d pages were granted, want %s", n, want)
		}
		flood(x)
		expect(t, x, "abcdefgh", want)
	}
}

func TestNoTenantEndsAnothersHintsOrTakesTheCache(t *testing.T) {
	x := blocks(64, 0)
	const quiet = "quiet-but-at-16-"
	putAndKeep(x, quiet, time.Hour)
	for _, tenant := range "abcdefgh" {
		for salt := range 50 { // each salt starts a chain of its own
			id := key(fmt.Sprint(tenant, salt))
			put(x, Page{ID: id, Tenant: string(tenant)})
			terms := kvstore.HintTerms{Tenant: string(tenant), Prefixes: []kvstore.HintedPrefix{{Pages: 1, For: 24 * time.Hour}}}
			x.Keep([]kvstore.ID{id}, nil, terms, x.clock)
		}
	}
	if n := keepChain(x, quiet, time.Hour); n != len(quiet) {
		t.Errorf("the renewal was granted %d pages", n)
	}
	flood(x)
	expect(t, x, quiet, strings.Repeat("r", len(quiet)))
	if got := fmt.Sprint(x.Hinted(kvstore.RAM)); got != "map[a:32768 b:16384 c:8192 d:4096 q:65536]" {
		t.Errorf("the hints take %s", got)
	}
}

func TestPinsLeaveLessForHints(t *testing.T) {
	x := blocks(16, 0)
	putChain(x, "pqrstuvw")
	if _, err := x.Pin(chain("pqrstuvw"), 1e9); err != nil {
		t.Fatal(err)
	}
	if n := putAndKeep(x, "abcd", time.Hour); n != 2 {
		t.Errorf("%d pages were granted", n)
	}
}

// putWindows stores the window pages that end prefixes of these lengths.
func putWindows(x *Index, name string, lengths ...int) {
	for _, n := range lengths {
		put(x, Page{ID: key("W" + name[:n]), Parent: key(name[:n]), Depth: uint32(n - 1), Window: true, Tenant: name[:1]})
	}
}

func keepWindowed(x *Index, name string, windowPages int) int {
	terms := kvstore.HintTerms{WindowPages: windowPages, Prefixes: []kvstore.HintedPrefix{{Pages: len(name), For: time.Hour}}}
	return granted(x, name, terms)
}

func TestAHintKeepsTheWindowsAtItsEndAndAtForks(t *testing.T) {
	x := blocks(60, 0)
	putChain(x, "abcdefgh")
	putChain(x, "abx")
	putWindows(x, "abcdefgh", 1, 2, 3, 4, 5, 6, 7, 8)
	if n := keepWindowed(x, "abcdef", 2); n != 6 {
		t.Errorf("%d pages were granted", n)
	}
	// An unhinted request that goes further has no use for that window.
	x.Match(chain("abcdefgh"), chain("Wabcdefgh")[1:], 2)
	flood(x)
	expect(t, x, "abcdefgh", "rrrrrr..")
	expect(t, x, "Wabcdefgh", ".rr..rr..")
}

func TestAPrefixThatIsCutShortEndsAtAWindow(t *testing.T) {
	x := blocks(28, 0) // a share of 7
	putChain(x, "abcdefghij")
	putWindows(x, "abcdefghij", 4, 7, 10)
	if n := keepWindowed(x, "abcdefghij", 1); n != 4 {
		t.Errorf("%d pages were granted", n)
	}
	flood(x)
	expect(t, x, "abcdefghij", "rrrr......")
	expect(t, x, "Wabcdefghij", "....r......")
}

func TestWindowsAreFoundByTheirParentsWithoutTheirKeys(t *testing.T) {
	x := blocks(28, 0)
	putChain(x, "abc")
	putWindows(x, "abc", 2)
	terms := kvstore.HintTerms{WindowPages: 1, Prefixes: []kvstore.HintedPrefix{{Pages: 3, For: time.Hour}}}
	if kept := x.Keep(chain("abc"), nil, terms, x.clock); !slices.Equal(kept[3:], []bool{false, true, false}) {
		t.Errorf("the windows kept are %v", kept[3:])
	}
}

func TestAConversationHintedAtEveryTurnIsOneHintWithFewWindows(t *testing.T) {
	x := blocks(150, 0)
	const conversation = "abcdefghijklmnopqrstuvwxyz"
	for n := 2; n <= len(conversation); n++ {
		putChain(x, conversation[:n])
		putWindows(x, conversation, n)
		if got := keepWindowed(x, conversation[:n], 1); got != n {
			t.Fatalf("%d of %d pages were granted", got, n)
		}
		wait(x, time.Second)
	}
	if n := x.tiers[ram].hints.byTime.Len(); n != 1 {
		t.Errorf("there are %d hints", n)
	}
	flood(x)
	// Those are the first, the last, and an anchor that saves 16 times its size.
	expect(t, x, "W"+conversation, "..r.......r...............r")
}

func TestAnEntryTakesAtMost192Bytes(t *testing.T) {
	if size := unsafe.Sizeof(entry{}); size > 192 {
		t.Errorf("an entry takes %d bytes", size)
	}
}

// hint is a step of the seeded workload. It must leave the other tenants' hints as they are.
func (w *world) hint(full, window []Page) {
	terms := kvstore.HintTerms{Tenant: full[0].Tenant, WindowPages: 1 + w.random.IntN(2), PageBytes: 5001, WindowPageBytes: 9000}
	for range 2 * len(full) {
		terms.Coming = append(terms.Coming, w.random.IntN(2) == 0)
	}
	for range 1 + w.random.IntN(2) {
		lasting := time.Duration(1 + w.random.Int64N(60e9))
		terms.Prefixes = append(terms.Prefixes, kvstore.HintedPrefix{Pages: w.random.IntN(len(full) + 1), For: lasting})
	}
	others := func() string {
		inRAM, onDisk := w.Hinted(kvstore.RAM), w.Hinted(kvstore.Disk)
		delete(inRAM, terms.Tenant)
		delete(onDisk, terms.Tenant)
		return fmt.Sprint(inRAM, onDisk)
	}
	before := others()
	ids := keysOf(slices.Concat(full, window))
	for i, kept := range w.Keep(keysOf(full), keysOf(window), terms, w.now) {
		if e := w.entries.find(ids[i]); kept && (e == nil || !e.hinted()) {
			w.Fatalf("page %d was granted, but has no hint", i)
		}
	}
	if after := others(); after != before {
		w.Fatalf("the other tenants' hints went from %s to %s", before, after)
	}
}

// checkHints recounts the hints from the entries.
func (w *world) checkHints() {
	for t := range w.tiers {
		tier := &w.tiers[t]
		bytes := map[hintID]int64{}
		var total, stored int64
		for i := ref(1); i <= w.entries.last; i++ {
			if e := w.entries.at(i); e.hint[t] != 0 {
				bytes[e.hint[t]] += e.bytes()
				total += e.bytes()
				if e.in[t] {
					stored += e.bytes()
				}
			}
		}
		for _, h := range tier.hints.byID {
			if h != nil && (h.bytes != bytes[h.id] || h.until <= w.now) {
				w.Fatalf("tier %d has the hint %+v, whose pages take %d bytes", t, *h, bytes[h.id])
			}
		}
		for _, count := range tier.counts.All() {
			stored -= count.HintedBytes
		}
		if total != tier.hints.bytes || total > tier.space.Capacity()/2 || stored != 0 || len(bytes) != tier.hints.byTime.Len() {
			w.Fatalf("tier %d has %d hinted bytes and says %d, and its counts are off by %d", t, total, tier.hints.bytes, stored)
		}
	}
}

// BenchmarkKeep renews a hint of 256,000 tokens, in pages of 256.
func BenchmarkKeep(b *testing.B) {
	x := blocks(1<<13, 1<<13)
	ids := make([]kvstore.ID, 1000)
	var parent kvstore.ID
	for i := range ids {
		ids[i] = key(fmt.Sprint(i))
		put(x, Page{ID: ids[i], Parent: parent})
		parent = ids[i]
	}
	terms := kvstore.HintTerms{Prefixes: []kvstore.HintedPrefix{{Pages: len(ids), For: time.Hour}}}
	for b.Loop() {
		x.Keep(ids, nil, terms, x.tick())
	}
}
