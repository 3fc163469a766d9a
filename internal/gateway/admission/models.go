package admission

import "github.com/terrace-kv/terrace/internal/cluster/redact"

// A model's long-lived claims, with those of the newcomer's tenant counted twice, may hold freeMultiple times
// what all long-lived claims leave free. So one tenant's requests to one model stop at two thirds of the
// budget, and all tenants' at four fifths. Whatever is busy, there is room for a model or a tenant that holds less.
const freeMultiple = 4

var errModelFull = redact.Errorf("%w: this model's requests hold their share of it", ErrBusy)

// MarkLongLivedFor is MarkLongLived on a gateway with several models. It refuses the claim
// at once if its model holds too much, since it would keep others from the memory while it waited.
func (c *Claim) MarkLongLivedFor(model string) (err error) {
	c.change(func(b *Budget) {
		if !c.longLived && !b.hasRoomIn(model, c) {
			err = errModelFull
			return
		}
		c.longLived = true
		c.model = model
	})
	return err
}

func (b *Budget) hasRoomIn(model string, newcomer *Claim) bool {
	var all, ofModel, ofTenant int64
	for e := b.claims.Front(); e != nil; e = e.Next() {
		c := e.Value.(*Claim)
		if !c.longLived {
			continue
		}
		all += c.held
		if c.model == model {
			ofModel += c.held
		}
		if c.model == model && c.holder == newcomer.holder {
			ofTenant += c.held
		}
	}
	free := b.capacity() - all - newcomer.held
	return ofModel == 0 || ofModel+ofTenant+2*newcomer.held <= freeMultiple*free
}
