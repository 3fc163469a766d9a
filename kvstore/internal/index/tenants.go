package index

import (
	"math"
	"slices"

	"github.com/terrace-kv/terrace/kvstore"
)

const (
	// EveryTenant is the name under which a quota applies to each tenant that has
	// none of its own.
	EveryTenant = "*"

	unlimited = math.MaxInt64
)

// tenantID numbers a tenant. Zero is none.
type tenantID int32

// tenant is kept for as long as it is charged for anything.
type tenant struct {
	name        string
	id          tenantID
	quota, used [2]int64
	victims     [2]victims // only if tenants.hasVictims
}

type tenants struct {
	entries *table
	quotas  [2]map[string]int64
	byName  map[string]*tenant
	all     []*tenant
	free    []tenantID
	// large has the tenants that use more of each tier than largeOver.
	large     [2][]*tenant
	largeOver [2]int64
	// compared is set once an eviction has had to compare tenants.
	compared bool
}

// named returns a tenant, which the caller must charge if it may be new.
func (ts *tenants) named(name string) *tenant {
	if who := ts.byName[name]; who != nil {
		return who
	}
	who := &tenant{name: name, id: tenantID(len(ts.all))}
	if n := len(ts.free); n > 0 {
		who.id, ts.free = ts.free[n-1], ts.free[:n-1]
	} else {
		ts.all = append(ts.all, nil)
	}
	for t := range ts.quotas {
		who.quota[t] = ts.quota(name, t)
		who.victims[t] = victims{entries: ts.entries, tier: t, slot: 2 + t}
	}
	ts.byName[name], ts.all[who.id] = who, who
	return who
}

func (ts *tenants) quota(name string, t int) int64 {
	for _, name := range [...]string{name, EveryTenant} {
		if bytes, ok := ts.quotas[t][name]; ok {
			return bytes
		}
	}
	return unlimited
}

// hasVictims reports whether a tenant's own heap is kept up. A store with one tenant and no quota is spared that work.
func (ts *tenants) hasVictims(who *tenant, t int) bool {
	return ts.compared || who.quota[t] != unlimited
}

// charge adds to what a tenant uses of a tier, or takes from it.
func (ts *tenants) charge(who *tenant, t int, bytes int64) {
	wasLarge := who.used[t] > ts.largeOver[t]
	who.used[t] += bytes
	switch isLarge := who.used[t] > ts.largeOver[t]; {
	case isLarge && !wasLarge:
		ts.large[t] = append(ts.large[t], who)
	case wasLarge && !isLarge:
		ts.large[t] = slices.DeleteFunc(ts.large[t], func(other *tenant) bool { return other == who })
	}
	if who.used == [2]int64{} {
		delete(ts.byName, who.name)
		ts.all[who.id] = nil
		ts.free = append(ts.free, who.id)
	}
}

// Quotas returns those of the RAM or the disk tier, as Budgets has them. The caller must not change them.
func (x *Index) Quotas(which kvstore.Tier) map[string]int64 {
	return x.tenants.quotas[which-kvstore.RAM]
}

// Usage is the bytes that a tenant has in each tier.
type Usage struct{ RAM, Disk int64 }

// Tenants returns what each tenant uses.
func (x *Index) Tenants() map[string]Usage {
	usage := map[string]Usage{}
	for name, who := range x.tenants.byName {
		usage[name] = Usage{who.used[ram], who.used[disk]}
	}
	return usage
}
