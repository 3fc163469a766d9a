package batch

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ulikunitz/xz"
)

// traced is a line of a trace in Mooncake's format, with its conversation and stop reason.
type traced struct {
	At      int     `json:"timestamp"`
	Input   int     `json:"input_length"`
	Output  int     `json:"output_length"`
	Blocks  []int32 `json:"hash_ids"`
	Session int
	Stop    string

	tenant string
}

type outcome struct {
	hitRate, peerShare float64
	p50, p95, p99      time.Duration
	// byTenant has what became of each tenant's requests.
	byTenant map[string][]served
}

// simulate plays copies of a trace that share nothing. Their conversations start at
// random within a part of the trace's span, and keep their own pauses.
func simulate(t *testing.T, trace []traced, nodes, copies, part int, how policy) (o outcome) {
	type arrival struct {
		at, copy int
		traced
	}
	var arrivals []arrival
	random, last := rand.New(rand.NewPCG(1, 2)), 1
	starts := map[int]int{}
	for _, req := range trace {
		if _, ok := starts[req.Session]; !ok {
			starts[req.Session], last = req.At, max(last, req.At)
		}
	}
	for c := range copies {
		shifts := map[int]int{}
		for _, req := range trace {
			if _, ok := shifts[req.Session]; !ok && part > 1 {
				shifts[req.Session] = random.IntN(last/part) - req.At
			}
			arrivals = append(arrivals, arrival{req.At + shifts[req.Session], c, req})
		}
	}
	slices.SortStableFunc(arrivals, func(a, b arrival) int { return a.at - b.at })

	synctest.Test(t, func(t *testing.T) {
		p, begun := newSimPool(t, nodes, how), time.Now()
		results := make([]served, len(arrivals))
		var requests sync.WaitGroup
		for i, a := range arrivals {
			time.Sleep(time.Until(begun.Add(time.Duration(a.at) * time.Millisecond)))
			gateway := random.IntN(len(p.gateways))
			requests.Go(func() { results[i] = p.serve(gateway, strconv.Itoa(a.copy), a.traced) })
		}
		requests.Wait()
		// Whatever an engine computed, other than replies, was a miss.
		var prompts, computed, peers float64
		byTenant := map[string][]served{}
		for i, a := range arrivals {
			prompts, computed, peers = prompts+float64(max(a.Input/scale, 1)), computed+1, peers+float64(results[i].fromPeers)
			byTenant[a.tenant] = append(byTenant[a.tenant], results[i])
		}
		for _, n := range p.nodes {
			computed += float64(n.engine.tokens.Load() - n.engine.sampled.Load())
		}
		at := func(percent int) time.Duration { return firstToken(results, percent) }
		o = outcome{1 - computed/prompts, peers / prompts, at(50), at(95), at(99), byTenant}
	})
	return o
}

// firstToken returns a percentile of the time to the first token. It sorts the results.
func firstToken(results []served, percent int) time.Duration {
	slices.SortFunc(results, func(a, b served) int { return cmp.Compare(a.first, b.first) })
	return results[len(results)*percent/100].first
}

// comparePolicies tries round-robin with first come, first served, and with apart also each alone.
func comparePolicies(t *testing.T, trace []traced, nodes, copies, part int, apart bool) {
	run := func(name string, how policy) (o outcome) {
		t.Run(name, func(t *testing.T) {
			o = simulate(t, trace, nodes, copies, part, how)
			t.Logf("%d requests: %.2f%% hit, %.0f%% from other hosts; first token p50 %.2f s, p95 %.2f s, p99 %.2f s",
				copies*len(trace), 100*o.hitRate, 100*o.peerShare, o.p50.Seconds(), o.p95.Seconds(), o.p99.Seconds())
		})
		return o
	}
	ours, pooled := run("terrace", policy{}), run("one-store", policy{oneStore: true})
	if apart {
		run("first-come", policy{firstCome: true})
		run("round-robin", policy{roundRobin: true})
	}
	plain := run("both", policy{roundRobin: true, firstCome: true})
	if ours.p50 > 0 && ours.hitRate < pooled.hitRate-0.01 {
		t.Errorf("the hit rate is %.4f, and that of one store %.4f", ours.hitRate, pooled.hitRate)
	}
	if plain.p50 > 0 && ours.p95 >= plain.p95 {
		t.Errorf("p95 is %v, and %v with round-robin and first come, first served", ours.p95, plain.p95)
	}
}

// madeUpAgents returns conversations that start within a span, each with a cold prompt and then short turns.
func madeUpAgents(sessions, turns int, span time.Duration) (trace []traced) {
	random, next := rand.New(rand.NewPCG(3, 4)), int32(0)
	for session := range sessions {
		req := traced{At: random.IntN(int(span.Milliseconds())), Output: 100, Session: session}
		for grow := 20 + random.IntN(300); len(trace) < turns*(session+1); grow = 2 + random.IntN(12) {
			for range grow {
				req.Blocks, next = append(req.Blocks, next), next+1
			}
			req.Input = 256*len(req.Blocks) - 100
			trace, req.At = append(trace, req), req.At+10_000+random.IntN(20_000)
		}
	}
	slices.SortFunc(trace, func(a, b traced) int { return cmp.Compare(a.At, b.At) })
	return trace
}

// Time is virtual, so these compare policies and not machines.
func TestSimulatedPoolOnMadeUpAgents(t *testing.T) {
	comparePolicies(t, madeUpAgents(24, 16, 200*time.Second), 4, 1, 1, false)
}

func readTrace(t *testing.T) []traced {
	path := os.Getenv("TERRACE_TEST_TRACE")
	if path == "" {
		t.Skip("needs TERRACE_TEST_TRACE, a trace of 256-token blocks in an .xz file")
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	text, err := xz.NewReader(bufio.NewReader(file))
	var trace []traced
	for lines := json.NewDecoder(text); err == nil && lines.More(); {
		trace = append(trace, traced{})
		err = lines.Decode(&trace[len(trace)-1])
	}
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestSimulatedPoolsOnATrace(t *testing.T) {
	trace := readTrace(t)
	// Conversations begin at the same rate for each node.
	for _, c := range []struct{ nodes, copies, part int }{{4, 1, 1}, {32, 2, 4}, {256, 4, 16}} {
		t.Run(fmt.Sprint(c.nodes, "-nodes"), func(t *testing.T) { comparePolicies(t, trace, c.nodes, c.copies, c.part, true) })
	}
}
