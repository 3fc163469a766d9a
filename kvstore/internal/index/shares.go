package index

// Tenants share a tier by how fast their pages age. A page's age counts in proportion to what its tenant
// holds of the tier, and within a class the oldest by that count goes. So a tenant that holds a quarter as
// much as another keeps its pages four times as long. Nothing is reserved, and an idle tenant's pages go too.
// With one tenant, all pages age alike.

// A tenant is large in a tier if it holds more than a largeShare-th. Smaller ones count as holding that much.
// That bounds both how much longer their pages stay, and the tenants that an eviction compares.
const largeShare = 16

// nextVictims returns the heap whose first page a full tier gives up.
func (x *Index) nextVictims(t int) *victims {
	from := &x.tiers[t].victims
	oldest := from.next()
	// A page that has been backdated to zero is of no use to its tenant.
	if oldest == nil || oldest.used == 0 {
		return from
	}
	// No small tenant has a page that could go before the oldest of all.
	most := x.weightedAge(oldest, t)
	for _, who := range x.tenants.large[t] {
		if who.id == oldest.tenant {
			continue
		}
		x.fillTenantsVictims()
		e := who.victims[t].next()
		if e == nil || e.class(t) != oldest.class(t) {
			continue
		}
		if age := x.weightedAge(e, t); age > most {
			most = age
			from = &who.victims[t]
		}
	}
	return from
}

func (x *Index) weightedAge(e *entry, t int) float64 {
	held := max(x.tenants.all[e.tenant].used[t], x.tenants.largeOver[t])
	return float64(x.clock-e.used) * float64(held)
}

// fillTenantsVictims gives every tenant its heaps, the first time that it is called.
func (x *Index) fillTenantsVictims() {
	if x.tenants.compared {
		return
	}
	x.tenants.compared = true
	for i := ref(1); i <= x.entries.last; i++ {
		e := x.entries.at(i)
		for t, in := range e.in {
			if in {
				x.tenants.all[e.tenant].victims[t].file(e)
			}
		}
	}
}
