package batch

import (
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
		}
		p95 = firstToken(light, 95)
	})
	return p95
}

func withoutHeavy(trace []traced) []traced {
	return slices.DeleteFunc(slices.Clone(trace), func(req traced) bool { return req.tenant == heavy })
}

func TestSimulatedHeavyTenantOnATrace(t *testing.T) {
	whole := dealToTenants(readTrace(t))
	for _, times := range []int{2, 4, 8} {
		t.Run(strconv.Itoa(times)+"x", func(t *testing.T) {
			trace := crowd(whole, times, 30*time.Minute)
			lightP95(t, "alone", withoutHeavy(trace), policy{})
			lightP95(t, "shared", trace, policy{})
			lightP95(t, "quota", trace, policy{quota: 0.5})
			lightP95(t, "one-queue", trace, policy{unshared: true})
		})
	}
}
