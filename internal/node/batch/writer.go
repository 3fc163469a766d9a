package batch

import (
	"context"

	"github.com/terrace-kv/terrace/kvstore"
)

// writeBytes is about the most that one call sends to the store, so that a
// waiting decode node sees steady progress.
const writeBytes = 32 << 20

// runWrites copies pages to the store, until the loop is drained and none are left.
func (l *Loop) runWrites(ctx context.Context) {
	blocks := max(writeBytes/l.config.Layout.BlockBytes(), 1)
	drained := false
	for {
		var writes []*write
		var turns []*seq
		l.apply(func() {
			writes = l.mu.sched.takeWrites(blocks)
			turns = l.mu.sched.takeEndedTurns()
		})
		for _, s := range turns {
			_ = l.metrics.failed(s.stores.Demote(ctx, s.allKeys()))
		}
		if len(writes) > 0 {
			l.put(ctx, writes)
			continue
		}
		if drained {
			return
		}
		select {
		case <-l.writeWake:
		case <-l.drained:
			drained = true
		}
	}
}

func (l *Loop) put(ctx context.Context, writes []*write) {
	pages := make([]kvstore.Page, len(writes))
	for i, w := range writes {
		pages[i] = w.meta
		group := fullGroup
		if w.meta.Window {
			group = windowGroup
		}
		pages[i].Data = l.memory(l.stores, group, w.page)
		pages[i].Model = l.modelOf(group)
	}
	stored, err := l.config.Store.Put(ctx, pages)
	l.metrics.wrote(stored, err)
	l.update(func() {
		for i, w := range writes {
			l.mu.sched.written(w, stored[i])
		}
	})
}
