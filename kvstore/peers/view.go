// Package peers lets a node read the stores of other hosts as it does its own.
//
// A page stays in the store of the host that computed it, so the pool's stores
// add up to one cache. No directory says where that is: a request that its own
// store cannot satisfy asks them all, which also keeps its pages recent there.
package peers

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/transfer"
)

// Most is the most stores that a request may name.
const Most = 1024

// patience is how long a request waits to hear from other stores.
const patience = time.Second

var errGivenUp = errors.New("the peer store has failed this request already")

// Store is the part of kvstore.Client that a node uses. Its calls end in bounded
// time, and a failure only ever costs a recompute.
type Store interface {
	Lookup(context.Context, []kvstore.Key) ([]kvstore.Presence, error)
	LookupWindowed(ctx context.Context, full, window []kvstore.Key, windowPages int) ([]kvstore.Presence, error)
	Get(context.Context, []kvstore.Key, []transfer.Page) ([]kvstore.Tier, error)
	Put(context.Context, []kvstore.Page) ([]bool, error)
	Lease(context.Context, []kvstore.Key) error
	Keep(context.Context, kvstore.Hint) ([]bool, error)
	Demote(context.Context, []kvstore.Key) error
	Attached() (epoch, ramBytes uint64)
}

// View is one request's knowledge of where its pages are. It is not safe for concurrent use.
type View struct {
	own    Store
	dial   func(address string) (Store, error)
	others []*other
	// where has the store of each page that the last lookup found, with nil for the
	// node's own. A page that it did not find is expected in source.
	where  map[kvstore.Key]*other
	source *other
}

type other struct {
	address string
	// holds says that the store has had one of the request's pages. A store that has failed is not asked again.
	holds, failed bool
}

// NewView returns a view of a node's own store and those at the addresses.
func NewView(own Store, dial func(address string) (Store, error), addresses []string) *View {
	v := &View{own: own, dial: dial}
	for _, address := range addresses {
		v.others = append(v.others, &other{address: address})
	}
	return v
}

// Expect says which store a prefill node is writing to. Empty is the node's own.
func (v *View) Expect(address string) {
	v.source = nil
	if address == "" {
		return
	}
	at := slices.IndexFunc(v.others, func(o *other) bool { return o.address == address })
	if at < 0 {
		at = len(v.others)
		v.others = append(v.others, &other{address: address})
	}
	v.source = v.others[at]
}

// Failed lists the other stores that have failed this request.
func (v *View) Failed() (addresses []string) {
	for _, o := range v.others {
		if o.failed {
			addresses = append(addresses, o.address)
		}
	}
	return addresses
}

// Lookup is kvstore.Client.LookupWindowed over all the stores, where window may be
// nil. The error is that of the own store, and the others' pages count despite it.
func (v *View) Lookup(ctx context.Context, full, window []kvstore.Key, windowPages int) ([]kvstore.Presence, error) {
	ask := func(ctx context.Context, s Store) ([]kvstore.Presence, error) {
		if window == nil {
			return s.Lookup(ctx, full)
		}
		return s.LookupWindowed(ctx, full, window, windowPages)
	}
	found, err := ask(ctx, v.own)
	if len(v.others) == 0 {
		return found, err
	}
	keys := slices.Concat(full, window)
	tiers := make([]kvstore.Tier, len(found))
	v.where = make(map[kvstore.Key]*other, len(full))
	for i, p := range found {
		tiers[i] = p.Tier
		if p.Tier != kvstore.None {
			v.where[keys[i]] = nil
		}
	}
	if _, usable := kvstore.Match(tiers[:len(full)], tiers[len(full):], windowPages); usable == len(full) {
		return found, err
	}
	for n, theirs := range v.askAll(ctx, ask) {
		for i, p := range theirs {
			f := &found[i]
			if p.Tier != kvstore.None && (f.Tier == kvstore.None || f.Tier == kvstore.Peer && p.Tier < tiers[i]) {
				f.Tier, tiers[i], v.where[keys[i]], v.others[n].holds = kvstore.Peer, p.Tier, v.others[n], true
			}
			f.Evicted = f.Tier == kvstore.None && (f.Evicted || p.Evicted)
			f.Continued = f.Continued || p.Continued
		}
	}
	return found, err
}

// askAll returns each other store's answer, or nil. A call that is late runs on, so
// that its client finds the store stalled and spares later requests the wait.
func (v *View) askAll(ctx context.Context, ask func(context.Context, Store) ([]kvstore.Presence, error)) [][]kvstore.Presence {
	type answer struct {
		from  int
		found []kvstore.Presence
		err   error
	}
	answers := make(chan answer, len(v.others))
	asked := 0
	for n, o := range v.others {
		if s, err := v.open(o); err == nil {
			o.failed, asked = true, asked+1 // until it has answered
			go func() {
				found, err := ask(context.WithoutCancel(ctx), s)
				answers <- answer{n, found, err}
			}()
		}
	}
	all := make([][]kvstore.Presence, len(v.others))
	for late := time.After(patience); asked > 0; asked-- {
		select {
		case a := <-answers:
			if a.err == nil {
				all[a.from] = a.found
				v.others[a.from].failed = false
			}
		case <-late:
			return all
		case <-ctx.Done():
			return all
		}
	}
	return all
}

func (v *View) open(o *other) (Store, error) {
	switch {
	case o == nil:
		return v.own, nil
	case o.failed:
		return nil, errGivenUp
	}
	return v.dial(o.address)
}

// Get is kvstore.Client.Get, from all the stores that have the pages at once.
func (v *View) Get(ctx context.Context, keys []kvstore.Key, dst []transfer.Page) ([]kvstore.Tier, error) {
	if len(v.others) == 0 {
		return v.own.Get(ctx, keys, dst)
	}
	shares := map[*other][]int{}
	for i, key := range keys {
		o, found := v.where[key]
		if !found {
			o = v.source
		}
		shares[o] = append(shares[o], i)
	}
	tiers := make([]kvstore.Tier, len(keys))
	failures := make(chan error, len(shares))
	var reads sync.WaitGroup
	for o, share := range shares {
		reads.Go(func() {
			s, err := v.open(o)
			if err == nil {
				var got []kvstore.Tier
				got, err = s.Get(ctx, pick(keys, share), pick(dst, share))
				for n, i := range share {
					tiers[i] = got[n]
					if o != nil && got[n] != kvstore.None {
						tiers[i] = kvstore.Peer
					}
				}
			}
			if err != nil {
				failures <- err
				if o != nil && ctx.Err() == nil {
					o.failed = true
				}
			}
		})
	}
	reads.Wait()
	close(failures)
	return tiers, <-failures
}

func pick[T any](all []T, places []int) []T {
	picked := make([]T, len(places))
	for n, i := range places {
		picked[n] = all[i]
	}
	return picked
}

// Demote is kvstore.Client.Demote for each store that had pages. It waits only for the own one.
func (v *View) Demote(ctx context.Context, keys []kvstore.Key) error {
	for _, o := range v.others {
		if !o.holds {
			continue
		}
		if s, err := v.open(o); err == nil {
			go func() { _ = s.Demote(ctx, keys) }()
		}
	}
	return v.own.Demote(ctx, keys)
}
