package route

import (
	"slices"
	"strconv"
	"testing"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// prompt has runs of blocks, each given as a token and a count.
func prompt(runs ...int) Prompt {
	var ids []int32
	for run := range slices.Chunk(runs, 2) {
		ids = append(ids, slices.Repeat([]int32{int32(run[0])}, run[1]*blockTokens)...)
	}
	return NewPrompt("", "", ids)
}

// idle is a report with room for anything.
func idle() *pb.Load { return &pb.Load{RoomTokens: 1 << 30, TokensAhead: make([]uint64, 25)} }

// busy has one prompt queued, which those shorter than passedBy go before.
func busy(tokens uint64, passedBy int) *pb.Load {
	load := idle()
	for k := range load.TokensAhead {
		if 1<<k >= passedBy {
			load.TokensAhead[k] = tokens
		}
	}
	return load
}

func nodes(r *Router, stores ...string) (all []*Node) {
	for _, store := range stores {
		all = append(all, &Node{Store: store})
		r.Report(all[len(all)-1], idle())
	}
	return all
}

func expect(t *testing.T, r *Router, p Prompt, all []*Node, want int, why string) {
	t.Helper()
	ticket := r.Decode(p, all, nil, 0)
	ticket.Done()
	if ticket.Node != all[want] {
		t.Errorf("%s: went to node %d, want %d", why, slices.Index(all, ticket.Node), want)
	}
}

func TestConversationsSpreadAndThenStick(t *testing.T) {
	r := New()
	all := nodes(r, "a", "b", "c")
	for i := range all {
		expect(t, r, prompt(i, 50), all, i, "a new conversation")
	}
	for _, i := range []int{1, 1, 0, 2} {
		expect(t, r, prompt(i, 55), all, i, "its next turn")
		expect(t, r, prompt(i, 40, 9, 3), all, i, "a fork")
	}
	if a, b := NewPrompt("a", "", make([]int32, 256)), NewPrompt("", "a", make([]int32, 256)); a.hashes[0] == b.hashes[0] {
		t.Error("a tenant shares a prefix with a salt")
	}
}

func TestARepeatAndANextTurnGoWhereTheirTailIs(t *testing.T) {
	for _, shared := range []int{0, 8 * blockTokens} {
		r := New()
		all := nodes(r, "a", "a", "a")
		ask := func(question int32, more int) Prompt {
			return NewPrompt("", "", slices.Concat(make([]int32, shared+100), []int32{question}, make([]int32, more)))
		}
		// Every device has the whole pages.
		for i, n := range all {
			load := idle()
			load.Served = []*pb.Served{{Marks: ask(int32(1+i), 0).Marks()}}
			r.Report(n, load)
		}
		for _, i := range []int{1, 1, 0, 2} {
			expect(t, r, ask(int32(1+i), 0), all, i, "a repeat")
			expect(t, r, ask(int32(1+i), 300), all, i, "a next turn")
		}
	}
}

func TestNearerPagesWin(t *testing.T) {
	r, p := New(), prompt(1, 400)
	all := nodes(r, "a", "b", "b")
	// Another gateway chose the last node.
	served := idle()
	served.Served = []*pb.Served{{Marks: p.Marks(), Clock: 5}}
	r.Report(all[2], served)
	expect(t, r, p, all, 2, "the device has it")

	full := idle()
	full.Blocked, full.Clock = 3, 5
	r.Report(all[2], full)
	expect(t, r, p, all, 1, "its node is full, and another shares the store")

	evicted := idle()
	evicted.EvictedBefore = 6
	r.Report(all[1], evicted)
	r.Report(all[2], idle())
	expect(t, r, p, all, 2, "the newer copy was evicted")

	all[0].Fingerprint = "other"
	r.Report(all[1], busy(20_000, 0))
	r.Report(all[2], busy(30_000, 0))
	expect(t, r, p, all, 1, "an idle node of another revision would compute it all")
	all[0].Fingerprint = ""
	r.Report(all[1], busy(20_000, 0))
	expect(t, r, p, all, 0, "an idle node would fetch it from another host")
}

func TestMeasuredRatesCount(t *testing.T) {
	r := New()
	all := nodes(r, "a", "b")
	for i, compute := range []float32{1e-3, 1e-4} {
		load := busy(uint64(i)*50_000, 0)
		load.Costs = &pb.Costs{Compute: compute}
		r.Report(all[i], load)
	}
	expect(t, r, prompt(1, 100), all, 1, "a long prompt")
	expect(t, r, prompt(2, 4), all, 0, "a short one")
}

func TestANodeWithoutMeasurementsGetsItsTurn(t *testing.T) {
	r := New()
	all := nodes(r, "a", "b", "c")
	for i, compute := range []float32{1e-5, 0, 1e-3} {
		load := idle()
		load.Costs = &pb.Costs{Compute: compute}
		r.Report(all[i], load)
	}
	for i := range 4 {
		expect(t, r, prompt(i, 100), all, i%2, "a cold prompt")
	}
}

func TestABurstSpreadsBeforeAnyReport(t *testing.T) {
	r := New()
	all, counts := nodes(r, "a", "b", "c", "d"), map[*Node]int{}
	for i := range 40 {
		counts[r.Decode(prompt(1, 8, 2+i, 2), all, nil, 0).Node]++
	}
	for _, n := range all {
		if counts[n] < 8 {
			t.Errorf("a node got %d of 40", counts[n])
		}
	}
}

func TestLocalOrRemotePrefill(t *testing.T) {
	for _, c := range []struct {
		why             string
		prefill         *pb.Load
		streams, blocks int
		remote          bool
	}{
		{"both are idle", idle(), 0, 4, true},
		{"a short prompt passes a long one", busy(400_000, 100_000), 0, 4, true},
		{"the long one is overdue", busy(400_000, 0), 0, 4, false},
		{"a long prompt, and no stream to slow", busy(400_000, 0), 0, 200, false},
		{"a long prompt would slow many streams", busy(400_000, 0), 20, 200, true},
	} {
		r := New()
		all, streams := nodes(r, "a", "a"), idle()
		streams.Running = uint32(c.streams)
		r.Report(all[0], streams)
		r.Report(all[1], c.prefill)
		if _, remote := r.Prefill(prompt(1, c.blocks), 0, all[0], all[1:]); remote != c.remote {
			t.Errorf("%s: remote is %v", c.why, remote)
		}
	}
}

func TestEqualPromptsMeetOnOnePrefillNode(t *testing.T) {
	r := New()
	all := nodes(r, "a", "a", "b")
	first, _ := r.Prefill(prompt(1, 200), 0, all[0], all[1:])
	r.Report(first.Node, busy(200*blockTokens, 200*blockTokens))
	if second, _ := r.Prefill(prompt(1, 200), 0, all[0], all[1:]); second.Node != first.Node {
		t.Error("the prompt would be computed twice")
	}
}

// Each request is hashed, and given a decode and a prefill node out of 256, with the index full.
func BenchmarkRoute(b *testing.B) {
	for _, tokens := range []int{110_000, 250_000, 1_000_000} {
		b.Run(strconv.Itoa(tokens), func(b *testing.B) {
			r, ids := New(), make([]int32, tokens)
			var stores []string
			for i := range 128 {
				stores = append(stores, "10.0.0."+strconv.Itoa(i/4)+":7000")
			}
			decode, prefill := nodes(r, stores...), nodes(r, stores...)
			for i := range uint64(indexMarks) {
				r.index.add(decode[i%128], []uint64{i}, 0)
			}
			for i := 0; b.Loop(); i++ {
				ids[20_000], ids[tokens-2000] = int32(i%1000), int32(i)
				p := NewPrompt("", "", ids)
				d := r.Decode(p, decode, prefill, 512)
				if t, ok := r.Prefill(p, tokens-2000, d.Node, prefill); ok {
					t.Done()
				}
				d.Done()
			}
		})
	}
}

// floodedBy has only one tenant's work: a long queue, behind running requests.
func floodedBy(tenant string, tokens uint64, blocked uint32) *pb.Load {
	load := busy(tokens, 0)
	load.Running = 8
	load.Queued = blocked
	load.Blocked = blocked
	load.Tenants = []*pb.TenantLoad{{Tenant: tenant, Running: 8, Queued: blocked, Blocked: blocked, TokensAhead: load.TokensAhead}}
	return load
}

func TestATenantWaitsForItsOwnQueueAndItsShareOfOthers(t *testing.T) {
	r := New()
	all := nodes(r, "a", "b")
	report := func(loads ...*pb.Load) {
		for i, load := range loads {
			r.Report(all[i], load)
		}
	}
	of := func(tenant string) Prompt { return NewPrompt(tenant, "", make([]int32, 200)) }
	report(floodedBy("heavy", 5_000_000, 500), floodedBy("light", 20_000, 2))
	expect(t, r, of("light"), all, 0, "it passes another tenant's flood, but not its own queue")
	expect(t, r, of("heavy"), all, 1, "the flood is its own")
	report(floodedBy("heavy", 5_000_000, 500), idle())
	expect(t, r, of("new"), all, 1, "an idle node is better still")

	report(floodedBy("heavy", 5_000_000, 500))
	if _, remote := r.Prefill(of("light"), 0, all[1], all[:1]); !remote {
		t.Error("a light tenant does without the prefill node")
	}
	if _, remote := r.Prefill(of("heavy"), 0, all[1], all[:1]); remote {
		t.Error("the heavy tenant waits for the prefill node")
	}

	// Beside as many tokens of another tenant's, a prompt takes up to twice as long, and less with more weight.
	report(floodedBy("heavy", 1500, 0))
	delays := func(weight float64) float64 { return all[0].computeTokens(of("light").WithWeight(weight), 1000) - 1000 }
	if delays(1) != 1500 || delays(4) != 1250 {
		t.Errorf("it counts %g and %g more tokens", delays(1), delays(4))
	}
}
