package index

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// writer gives an index one new page a second, and lets the disk keep up.
type writer struct {
	*Index
	pages int64
}

func (w *writer) write(tenant string, pages int) (last kvstore.ID) {
	for range pages {
		w.pages++
		w.Advance(w.pages * int64(time.Second))
		binary.LittleEndian.PutUint64(last[:], uint64(w.pages))
		put(w.Index, Page{ID: last, Tenant: tenant})
		w.Written(w.Writes(space.Block))
		w.Removed()
	}
	return last
}

func (w *writer) has(id kvstore.ID) bool {
	e := w.entries.find(id)
	return e != nil && e.present()
}

func TestAFloodAgesAnIdleTenantsPagesSlowlyButSurely(t *testing.T) {
	const size = 160
	for name, x := range map[string]*Index{"RAM": blocks(size, 0), "disk": blocks(8, size)} {
		w := writer{Index: x}
		newest := w.write("light", size/largeShare)
		w.write("heavy", 12*size)
		if got := w.Tenants()["light"]; max(got.RAM, got.Disk) != size/largeShare*space.Block {
			t.Errorf("%s: the flood has left the light tenant %+v", name, got)
		}
		w.write("heavy", (largeShare-12)*size)
		if w.has(newest) || len(w.Tenants()) != 1 {
			t.Errorf("%s: in the end, the tenants have %+v", name, w.Tenants())
		}
	}
}

// Pages stay for times in inverse proportion to what tenants hold, so nine times the writes get three times the room.
func TestRoomGrowsWithTheSquareRootOfATenantsWrites(t *testing.T) {
	w := writer{Index: blocks(400, 0)}
	for range 300 {
		w.write("heavy", 9)
		w.write("light", 1)
	}
	if got := w.Tenants()["light"].RAM / space.Block; got < 95 || got > 105 {
		t.Errorf("the light tenant has %d pages of 400", got)
	}
}

func TestASmallTenantsUselessPagesGoFirstAndALargeOnesHintsHold(t *testing.T) {
	w := writer{Index: blocks(32, 0)}
	hinted := w.write("heavy", 1)
	w.Keep([]kvstore.ID{hinted}, nil, kvstore.HintTerms{Tenant: "heavy", Prefixes: []kvstore.HintedPrefix{{Pages: 1, For: time.Hour}}}, w.clock)
	oldest := w.write("heavy", 1)
	w.write("heavy", 29)
	useless := w.write("light", 1)
	w.backdate(w.entries.find(useless), 0)
	w.write("heavy", 1)
	if w.has(useless) || !w.has(oldest) {
		t.Error("a page that nobody will use has outlasted another")
	}
	w.write("light", 200)
	if !w.has(hinted) {
		t.Error("a hinted page went before ordinary ones")
	}
}

func TestComparingLargeTenantsFindsTheOldestOfAll(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	w := writer{Index: blocks(200, 0)}
	for step := range 1000 {
		// The busiest tenants change as time goes on.
		w.write(strconv.Itoa(step/100+random.IntN(1+random.IntN(1+random.IntN(40)))), 1+random.IntN(4))
		chosen := w.weightedAge(w.nextVictims(ram).next(), ram)
		for i := ref(1); i <= w.entries.last; i++ {
			if e := w.entries.at(i); e.in[ram] && w.weightedAge(e, ram) > chosen {
				t.Fatalf("step %d passes over %+v", step, *e)
			}
		}
		if large := len(w.tenants.large[ram]); large >= largeShare {
			t.Fatalf("step %d compares %d tenants", step, large)
		}
	}
}

// BenchmarkEvict stores a page in a full tier of 100,000 leaves. Fifteen tenants are the most that can be large.
func BenchmarkEvict(b *testing.B) {
	const size = 100_000
	for _, tenants := range []int{1, 15, 10_000} {
		b.Run(fmt.Sprint(tenants, "-tenants"), func(b *testing.B) {
			w := writer{Index: blocks(size, 0)}
			write := func() { w.write(strconv.Itoa(int(w.pages)%tenants), 1) }
			for range 2 * size {
				write()
			}
			for b.Loop() {
				write()
			}
		})
	}
}
