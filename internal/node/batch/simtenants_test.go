package batch

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"
)

// The heavy tenant has ten times the conversations of each of the others.
const (
	heavy                    = "heavy"
	lightTenants, heavyTimes = 3, 10
)

// dealToTenants gives each conversation of a trace to a tenant, in turn.
func dealToTenants(trace []traced) []traced {
	trace = slices.Clone(trace)
	tenants := map[int]string{}
	for i, req := range trace {
		if _, dealt := tenants[req.Session]; !dealt {
			tenants[req.Session] = heavy
			if turn := len(tenants) * 4 % (lightTenants + heavyTimes); turn < lightTenants {
				tenants[req.Session] = strconv.Itoa(turn)
			}
		}
		trace[i].tenant = tenants[req.Session]
	}
	return trace
}

// crowd starts a trace's conversations so many times as often, and ends it after a time.
func crowd(trace []traced, times int, span time.Duration) (crowded []traced) {
	starts := map[int]int{}
	for _, req := range trace {
		if _, ok := starts[req.Session]; !ok {
			starts[req.Session] = req.At
		}
		req.At -= starts[req.Session] - starts[req.Session]/times
		if req.At < int(span.Milliseconds()) {
			crowded = append(crowded, req)
		}
	}
	return crowded
}

// lightP95 simulates four nodes, and returns the p95 first token of the tenants other than the heavy one.
func lightP95(t *testing.T, name string, trace []traced, how policy) (p95 time.Duration) {
	t.Run(name, func(t *testing.T) {
		o := simulate(t, trace, 4, 1, 1, how)
		var light []served
		for tenant, results := range o.byTenant {
			if tenant != heavy {
				light = append(light, results...)
			}
		}
		describe := func(who string, results []served) {
			var cached, prompts float64
			for _, r := range results {
				cached += float64(r.cached)
				prompts += float64(r.prompt)
			}
			t.Logf("%s: %d requests of %.0f million tokens, %.2f%% hit; first token p50 %.2f s, p95 %.2f s", who, len(results),
				scale*prompts/1e6, 100*cached/prompts, firstToken(results, 50).Seconds(), firstToken(results, 95).Seconds())
		}
		describe("the others", light)
		if results := o.byTenant[heavy]; len(results) > 0 {
			describe("the heavy tenant", results)
			describe("all", slices.Concat(light, results))
		}
		p95 = firstToken(light, 95)
	})
	return p95
}

// compareSharing runs the other tenants alone, and then beside the heavy one under each policy.
// Under the one named target, their p95 may rise by at most half.
func compareSharing(t *testing.T, trace []traced, policies map[string]policy, target string) {
	others := slices.DeleteFunc(slices.Clone(trace), func(req traced) bool { return req.tenant == heavy })
	alone := lightP95(t, "alone", others, policy{})
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		if p95 := lightP95(t, name, trace, policies[name]); name == target && alone > 0 && p95 > alone*3/2 {
			t.Errorf("the heavy tenant raises the others' p95 from %v to %v", alone, p95)
		}
	}
}

// The heavy tenant's cold prompts are more than the prefill nodes can compute.
func TestSimulatedHeavyTenantOnMadeUpAgents(t *testing.T) {
	trace := dealToTenants(madeUpAgents(65, 3, 100*time.Second))
	compareSharing(t, trace, map[string]policy{"shared": {}, "one-queue": {unshared: true}}, "shared")
}

func TestSimulatedHeavyTenantOnATrace(t *testing.T) {
	whole := dealToTenants(readTrace(t))
	policies := map[string]policy{"shared": {}, "by-age": {byAge: true}, "quota": {quota: 0.5}, "one-queue": {unshared: true}}
	t.Run("2x", func(t *testing.T) { compareSharing(t, crowd(whole, 2, 45*time.Minute), policies, "shared") })
	// Here the heavy tenant overflows the stores.
	t.Run("4x", func(t *testing.T) { compareSharing(t, crowd(whole, 4, 30*time.Minute), policies, "shared") })
}
