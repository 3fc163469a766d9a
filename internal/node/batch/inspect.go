package batch

import (
	"encoding/hex"
	"fmt"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// Model is what the loop's pages are labelled with.
func (c Config) Model() kvstore.Model {
	root := c.Namespace.Root()
	return kvstore.Model{
		Name: c.ModelName, Fingerprint: hex.EncodeToString(root[:6]), PageTokens: uint32(c.Layout.PageSize), WindowPages: uint32(windowPages(&c.Layout)),
	}
}

// modelOf is the label of a group's pages in the store.
func (l *Loop) modelOf(group int) kvstore.Model {
	model := l.model
	if group == windowGroup && l.config.Layout.HasState() {
		model.Pool = kvstore.StatePool
	}
	return model
}

// Roots returns the key that each group's chains start from.
func (c Config) Roots(tenant, salt string) []kvstore.Key {
	return roots(&c.Layout, c.Namespace, tenant, salt)
}

// PeekTail returns what the device has of the tokens after so many whole pages, which end
// in these keys, one for each group. No page counts as used. With wholeOnly, only a match
// as far as the end of a cached prompt or reply counts.
func (l *Loop) PeekTail(pages int, before []kvstore.Key, tokens []int32, wholeOnly bool) (tail miss.Tail, err error) {
	layout := &l.config.Layout
	if len(before) != len(layout.Groups) || len(tokens) >= layout.PageSize {
		return tail, fmt.Errorf("%w: a tail needs %d keys and fewer than %d tokens", ErrInvalid, len(layout.Groups), layout.PageSize)
	}
	l.read(func() {
		m := l.mu.sched.matchTail(pages, before, tokens)
		tail = m.Tail
		if wholeOnly {
			tail = m.wholeOnly()
		}
	})
	return tail, nil
}

// Inspect runs a function that has the device tier to itself.
func (l *Loop) Inspect(f func(devicetier.Catalog)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f(devicetier.Catalog{Pool: l.mu.sched.pool, Model: l.model, BlockBytes: l.config.Layout.BlockBytes()})
}
