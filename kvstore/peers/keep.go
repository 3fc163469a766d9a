package peers

import (
	"context"
	"errors"

	"github.com/terrace-kv/terrace/kvstore"
)

// Keep gives a hint to the own store, where its coming pages will be, and to each other store
// that has had pages. It returns the pages that they have granted by the time that ctx ends.
// A call that is late runs on. The error is that of the own store.
func (v *View) Keep(ctx context.Context, h kvstore.Hint) (granted int, err error) {
	type answer struct {
		kept []bool
		err  error
	}
	answers := make(chan answer, 1+len(v.others))
	lasting := context.WithoutCancel(ctx)
	go func() {
		kept, err := v.own.Keep(lasting, h)
		answers <- answer{kept, err}
	}()
	asked := 1
	theirs := h
	theirs.Coming = nil
	for _, o := range v.others {
		if !o.holds {
			continue
		}
		s, err := v.open(o)
		if err != nil {
			continue
		}
		asked++
		go func() {
			kept, _ := s.Keep(lasting, theirs) // a store that fails keeps nothing
			answers <- answer{kept: kept}
		}()
	}

	var all [][]bool
	for len(all) < asked && ctx.Err() == nil {
		select {
		case a := <-answers:
			all = append(all, a.kept)
			err = errors.Join(err, a.err)
		case <-ctx.Done():
		}
	}
	return h.Granted(all...), err
}
