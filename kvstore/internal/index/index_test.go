package index

import (
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

func blocks(inRAM, onDisk int64) *Index {
	return New(Budgets{RAM: inRAM * space.Block, Stripes: []int64{onDisk * space.Block}})
}

func key(name string) (k kvstore.ID) {
	copy(k[:], name)
	return k
}

// chain names the pages of "abc" as a, ab and abc.
func chain(name string) (keys []kvstore.ID) {
	for i := range name {
		keys = append(keys, key(name[:i+1]))
	}
	return keys
}

func put(x *Index, p Page) bool {
	p.Size = space.Block
	if x.Offered(p.ID) != kvstore.None {
		return true
	}
	r := x.Reserve(p, true)
	if r == nil {
		x.Refuse(p)
		return false
	}
	x.Publish(r)
	return true
}

// putChain gives the pages to the tenant that its first letter names.
func putChain(x *Index, name string) { putChainFor(x, name[:1], name) }

func putChainFor(x *Index, tenant, name string) {
	for i := range name {
		put(x, Page{ID: key(name[:i+1]), Parent: key(name[:i]), Depth: uint32(i), Tenant: tenant})
	}
}

func writeBack(x *Index, pages int64) (order []string) {
	for _, w := range x.Writes(pages * space.Block) {
		x.Written([]Write{w})
		order = append(order, strings.TrimRight(string(w.ID[:]), "\x00"))
	}
	return order
}

// where spells a chain's tiers without touching it: r, d, b for both, or a dot.
func where(x *Index, name string) (s string) {
	for _, k := range chain(name) {
		at := 0
		if e := x.entries.find(k); e != nil {
			for t, in := range e.in {
				if in {
					at += 1 << t
				}
			}
		}
		s += string(".rdb"[at])
	}
	return s
}

func expect(t *testing.T, x *Index, name, want string) {
	t.Helper()
	if got := where(x, name); got != want {
		t.Errorf("%s is %s, want %s", name, got, want)
	}
}

func TestEvictsTheOldestLeaf(t *testing.T) {
	x := blocks(6, 0)
	putChain(x, "abc")
	putChain(x, "xyz")
	x.Match(chain("abc"), nil, 0)
	putChain(x, "pq")
	expect(t, x, "abc", "rrr")
	expect(t, x, "xyz", "r..")
	got := x.Match([]kvstore.ID{key("a"), key("x"), key("xy"), key("new")}, nil, 0)
	for i, want := range []kvstore.Presence{{Tier: kvstore.RAM, Continued: true}, {Tier: kvstore.RAM}, {Evicted: true}, {}} {
		if got[i] != want {
			t.Errorf("answer %d is %+v, want %+v", i, got[i], want)
		}
	}
}

func TestAChainLongerThanATierKeepsItsStart(t *testing.T) {
	x := blocks(4, 0)
	putChain(x, "abcdefgh")
	expect(t, x, "abcdefgh", "rrrr....")

	x = blocks(8, 3)
	putChain(x, "abcdefgh")
	writeBack(x, 8)
	expect(t, x, "abcdefgh", "bbbrrrrr")
}

func TestPagesOnDiskLeaveRAMFirst(t *testing.T) {
	x := blocks(3, 100)
	putChain(x, "abc")
	if x.Reserve(Page{ID: key("z"), Size: 1}, false) != nil {
		t.Error("a patient call dropped a page that waits for the disk")
	}
	writeBack(x, 2)
	putChain(x, "abcde")
	expect(t, x, "abcde", "ddrrr")
}

func TestLeasesKeepPagesAndEndTransientOnes(t *testing.T) {
	x := blocks(3, 0)
	keys := append(chain("ab"), key("tail"))
	x.Lease(keys)
	putChain(x, "ab")
	put(x, Page{ID: key("tail"), Parent: key("ab"), Transient: true})
	if put(x, Page{ID: key("z")}) {
		t.Error("a leased page was evicted")
	}
	x.Unlease(keys)
	if s := x.Stats(kvstore.RAM); s.Pages != 2 || s.Cached != 2*space.Block || s.InUse != 0 {
		t.Errorf("after the lease: %+v", s)
	}
}

func TestFlushTakesTheNewestPrefixFirst(t *testing.T) {
	x := blocks(100, 100)
	putChain(x, "abc")
	putChain(x, "xy")
	putChain(x, "abd")
	x.NewestFirst()
	if got := strings.Join(writeBack(x, 100), " "); got != "a ab abd x xy abc" {
		t.Errorf("order is %s", got)
	}
}

func TestALoopOfHintsIsStillEvicted(t *testing.T) {
	x := blocks(3, 0)
	put(x, Page{ID: key("a"), Parent: key("b")})
	put(x, Page{ID: key("b"), Parent: key("a")})
	put(x, Page{ID: key("c"), Parent: key("c")})
	putChain(x, "xyz")
	expect(t, x, "xyz", "rrr")
	if n := x.entries.len(); n != 3 {
		t.Errorf("%d entries remain for 3 pages", n)
	}
}

func TestWindowsThatATurnLeftBehindGoFirst(t *testing.T) {
	x := blocks(13, 0)
	putChain(x, "pq")
	putChain(x, "abcdef")
	putChain(x, "abx")
	var windows []kvstore.ID
	for i, full := range chain("abcdef") {
		windows = append(windows, key("w"+"abcdef"[:i+1]))
		if i > 0 && i < 5 {
			put(x, Page{ID: windows[i], Parent: full, Window: true})
		}
	}
	x.Match(chain("abcdef"), windows, 1)
	putChain(x, "yz")
	// The older prefix outlasts all but the window at the fork and the newest.
	expect(t, x, "pq", "rr")
	expect(t, x, "wabcdef", "..r..r.")
	if found := x.Match(chain("abcd"), windows[:4], 1); !found[7].Evicted || found[5].Tier != kvstore.RAM {
		t.Errorf("got %+v", found)
	}
}

func TestAFinishedTurnGoesBeforeAnOlderToolCall(t *testing.T) {
	for age, want := range map[time.Duration]string{time.Minute: "r..", time.Hour: "rrr"} {
		x := blocks(6, 0)
		x.Advance(int64(time.Hour))
		putChain(x, "abc")
		x.Advance(int64(time.Hour + age))
		putChain(x, "xyz")
		x.Demote(chain("xyz"))
		putChain(x, "pq")
		expect(t, x, "xyz", want)
	}
}

func TestATenantOverItsQuotaEvictsItsOwnPages(t *testing.T) {
	x := New(Budgets{
		RAM: 20 * space.Block, Stripes: []int64{20 * space.Block},
		RAMQuotas: map[string]int64{"a": 4 * space.Block, "z": 0, EveryTenant: 3 * space.Block}, DiskQuotas: map[string]int64{"a": 2 * space.Block},
	})
	for _, name := range []string{"pqrs", "abcd", "axy", "z"} {
		putChain(x, name)
	}
	writeBack(x, 20)
	expect(t, x, "pqrs", "bbb.")
	expect(t, x, "abcd", "bb..")
	expect(t, x, "axy", "brr")
	expect(t, x, "z", ".")
	if got := x.Tenants(); len(got) != 2 || got["a"] != (Usage{4 * space.Block, 2 * space.Block}) {
		t.Errorf("tenants use %v", got)
	}
}

func TestPinsHaveATimeAndALimit(t *testing.T) {
	x := blocks(6, 0)
	putChain(x, "abcd")
	if _, err := x.Pin(chain("abcd"), 1e9); err == nil || x.Pinned() > 0 {
		t.Fatal("pins took over half of the tier")
	}
	if n, err := x.Pin(append(chain("abc"), key("a"), key("absent")), 2e9); n != 3 || err != nil {
		t.Fatalf("pinned %d: %v", n, err)
	}
	_, _ = x.Pin(chain("abc"), 1e9)
	x.Advance(2e9 - 1)
	putChain(x, "uvwxyz")
	expect(t, x, "abcd", "rrr.")
	x.Advance(2e9)
	putChain(x, "uvwxyz")
	expect(t, x, "abcd", "....")
}

func TestADroppedPageLendsItsTurnToNoOther(t *testing.T) {
	x := blocks(4, 10)
	putChain(x, "p")
	putChain(x, "abcd")
	if got := strings.Join(writeBack(x, 10), " "); got != "a ab abc abcd" {
		t.Errorf("order is %s", got)
	}
	for i := range 1000 {
		put(x, Page{ID: kvstore.ID{1, byte(i), byte(i >> 8)}})
	}
	if waiting, skipped := x.Backlog(); waiting != 4 || skipped != 997 || len(x.queue) > 10 {
		t.Errorf("%d wait in a queue of %d, and %d were dropped", waiting, len(x.queue), skipped)
	}
}

func TestTheMemoryOfEvictedKeysIsBounded(t *testing.T) {
	x := blocks(1, 0)
	name := func(i int) kvstore.ID { return kvstore.ID{1, byte(i), byte(i >> 8), byte(i >> 16)} }
	for i := range rememberedPages + 2 {
		put(x, Page{ID: name(i)})
	}
	if found := x.Match([]kvstore.ID{name(0), name(1)}, nil, 0); found[0].Evicted || !found[1].Evicted || x.entries.len() != 1 {
		t.Errorf("got %+v", found)
	}
}

func TestPinsCountWhatTheyKeep(t *testing.T) {
	x := blocks(6, 100)
	putChain(x, "abcd")
	if _, err := x.Pin(chain("abcd")[3:], 1e9); err == nil || !strings.Contains(err.Error(), "16 KiB that the disk does not have") {
		t.Errorf("got %v", err)
	}
	putChain(x, "xy")
	if n, err := x.Pin(chain("xy")[1:], 1e9); n != 1 || err != nil || x.Pinned() != 2*space.Block {
		t.Errorf("pinned %d pages and %d bytes: %v", n, x.Pinned(), err)
	}
	if got := strings.Join(writeBack(x, 3), " "); got != "x xy a" {
		t.Errorf("order is %s", got)
	}
}

func TestRestoredLoopsAndPinsGiveWay(t *testing.T) {
	x := New(Budgets{Stripes: []int64{20 * space.Block}, DiskQuotas: map[string]int64{"a": 0}})
	for i, names := range [][2]string{{"a1", "a2"}, {"a2", "a3"}, {"a3", "a1"}, {"a4", "a4"}, {"b", ""}} {
		page := Page{ID: key(names[0]), Parent: key(names[1]), Size: 1, Tenant: names[0][:1]}
		x.Restore(Record{Page: page, PinnedUntil: 1e9, Runs: []space.Run{{Start: int64(i) * space.Block, Len: space.Block}}})
	}
	x.Fit()
	if x.entries.len() != 1 || x.Pinned() != space.Block {
		t.Errorf("%d entries and %d pinned bytes are left", x.entries.len(), x.Pinned())
	}
}
