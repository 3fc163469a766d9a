package batch

import (
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
)

// outbox is a sequence's pages that are on their way to the store.
type outbox struct {
	// writes is oldest first.
	writes []*write
	// firstNeeded is the first page that a prefill's decode node lacks.
	firstNeeded int
	// lost is set once the store has refused a page that the decode node needs.
	lost bool
}

// write is a pinned page on its way to the store.
type write struct {
	owner *seq
	page  *devicetier.Page
	meta  kvstore.Page // without Data
	// optional is a checkpoint that no hand-off and no preempted sequence waits for.
	optional bool
}

// store queues a published page for the store.
func (sc *scheduler) store(s *seq, group, i int, optional bool) {
	sc.queueWrite(&write{owner: s, page: s.kv.chains[group].pages[i], meta: s.storedPage(group, i), optional: optional})
}

// storedPage describes a whole page to the store.
func (s *seq) storedPage(group, i int) kvstore.Page {
	l := s.label(group, i)
	return kvstore.Page{Key: s.kv.chains[group].keys[i], Parent: l.Parent, Depth: i, Window: l.Window, Tenant: l.Tenant}
}

// storeTail queues a finished prefill's partial page.
func (sc *scheduler) storeTail(s *seq) {
	for g, meta := range s.transientPages(len(s.tokens) - 1) {
		sc.queueWrite(&write{owner: s, page: s.kv.chains[g].pages[s.reusable()], meta: meta})
	}
}

func (sc *scheduler) queueWrite(w *write) {
	sc.pool.Pin(w.page)
	sc.writes = append(sc.writes, w)
	w.owner.outbox.writes = append(w.owner.outbox.writes, w)
}

// takeWrites hands the oldest writes to the writer: about this many blocks.
func (sc *scheduler) takeWrites(blocks int) []*write {
	n := 0
	for ; n < len(sc.writes) && blocks > 0; n++ {
		blocks -= len(sc.writes[n].page.Blocks())
	}
	taken := slices.Clone(sc.writes[:n])
	clear(sc.writes[:n])
	sc.writes = sc.writes[n:]
	return taken
}

// written ends a write, whether or not the store took the page.
func (sc *scheduler) written(w *write, stored bool) {
	s := w.owner
	sc.pool.Unpin(w.page)
	at := slices.Index(s.outbox.writes, w)
	s.outbox.writes = slices.Delete(s.outbox.writes, at, at+1)
	if s.isPrefill() {
		if !stored && !w.optional && w.meta.Depth >= s.outbox.firstNeeded {
			s.outbox.lost = true
		}
		sc.wake(s)
	}
}

// dropOptionalWrites gives up checkpoints, so that a slow store stalls nobody. Those that
// a hint names stay, since the client may have been told that they are kept.
func (sc *scheduler) dropOptionalWrites() {
	sc.writes = slices.DeleteFunc(sc.writes, func(w *write) bool {
		dropped := w.optional && !w.owner.inHintedWindow(w.meta.Depth)
		if dropped {
			sc.drop(w)
		}
		return dropped
	})
}

// dropLeafWrite gives up the newest write that alone keeps a page on the device,
// and reports whether there was one.
func (sc *scheduler) dropLeafWrite() bool {
	for i, w := range slices.Backward(sc.writes) {
		if !w.meta.Transient && !sc.pool.InUse(w.meta.Key) {
			sc.writes = slices.Delete(sc.writes, i, i+1)
			sc.drop(w)
			return true
		}
	}
	return false
}

func (sc *scheduler) drop(w *write) {
	sc.written(w, false)
	sc.droppedWrites++
}

// takeEndedTurns returns the finished turns whose pages have all been
// offered to the store. A page that came later would keep its whole prefix there.
func (sc *scheduler) takeEndedTurns() (turns []*seq) {
	sc.endedTurns = slices.DeleteFunc(sc.endedTurns, func(s *seq) bool {
		if len(s.outbox.writes) == 0 {
			turns = append(turns, s)
		}
		return len(s.outbox.writes) == 0
	})
	return turns
}

// storeAgain queues the device hits that the stores lack, after a restart or an eviction.
func (sc *scheduler) storeAgain(s *seq, inStore [][]kvstore.Presence) {
	end := s.wholePages()
	for g, presence := range inStore {
		for i := s.firstToStore(g, end); i < end; i++ {
			if presence[i].Tier == kvstore.None {
				sc.store(s, g, i, false)
			}
		}
	}
}

// firstToStore is the first page of a group that the store must have, for a prefix of so many pages.
func (s *seq) firstToStore(group, pages int) int {
	if group == fullGroup {
		return min(s.outbox.firstNeeded, pages)
	}
	return s.firstNeeded(group, pages)
}
