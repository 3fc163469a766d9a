package batch

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/kvstore"
)

const endless = 1 << 20

// sharedNode drives a scheduler as tenants' requests do, with nothing in the store.
type sharedNode struct {
	scheduler
	t       testing.TB
	weights map[string]float64
	// tokens counts what steps have computed for each tenant.
	tokens map[string]int
	themes int32
}

func newSharedNode(t testing.TB, running, queued, blocks int) *sharedNode {
	limits := Limits{Chunk: 32, SharedChunk: 32, Running: running, Queued: queued}
	return &sharedNode{scheduler: newScheduler(new(shape(0)), limits, blocks), t: t, weights: map[string]float64{}, tokens: map[string]int{}}
}

// job has a prompt that shares nothing with earlier ones.
func (n *sharedNode) job(tenant string, prompt, reply int) Job {
	n.themes++
	return Job{Tenant: tenant, Weight: n.weights[tenant], Prompt: text(prompt, n.themes), Sampling: &sample.Params{}, MaxTokens: reply}
}

func (n *sharedNode) try(job Job) (*seq, error) {
	s := newSeq(n.layout, kvstore.Namespace{}, job)
	err := n.submit(s)
	if err == nil {
		n.found(s, n.onDevice(s)*pageSize)
		n.admitWaiting()
	}
	return s, err
}

func (n *sharedNode) send(job Job) *seq {
	n.t.Helper()
	s, err := n.try(job)
	if err != nil {
		n.t.Fatal(err)
	}
	return s
}

func (n *sharedNode) flood(tenant string, count, prompt, reply int) (all []*seq) {
	n.t.Helper()
	for range count {
		all = append(all, n.send(n.job(tenant, prompt, reply)))
	}
	return all
}

func (n *sharedNode) run(steps int) {
	n.t.Helper()
	for range steps {
		for _, s := range n.active {
			if s.state == loading {
				s.kv.computed = s.kv.held * pageSize
				n.start(s)
			}
		}
		parts := n.plan()
		n.commit(parts, make([]sample.Token, len(parts)), nil, false)
		for _, p := range parts {
			n.tokens[p.seq.tenant] += p.computed
			if p.seq.state == ended {
				n.leave(p.seq)
			}
		}
		n.admitWaiting()
		for _, w := range n.takeWrites(1 << 30) {
			n.written(w, true)
		}
		n.admitWaiting()
		n.woken = nil
		if err := n.checkInvariants(); err != nil {
			n.t.Fatal(err)
		}
	}
}

// stepsUntilDone fails if the sequence needs more than so many.
func (n *sharedNode) stepsUntilDone(s *seq, most int) {
	n.t.Helper()
	for steps := 0; s.state != left; steps++ {
		if steps == most {
			n.t.Fatalf("after %d steps, a request of tenant %s is %v with %d tokens computed", most, s.tenant, s.state, s.kv.computed)
		}
		n.run(1)
	}
}

// expectRatio runs so many steps, in which a must get so many times b's tokens.
func (n *sharedNode) expectRatio(steps int, a, b string, want float64) {
	n.t.Helper()
	clear(n.tokens)
	n.run(steps)
	if got := float64(n.tokens[a]) / float64(n.tokens[b]); !(math.Abs(got/want-1) < 0.15) {
		n.t.Errorf("the tenants got %v, and want a ratio of %g", n.tokens, want)
	}
}

func TestAShortRequestIsAdmittedNextWhileAnotherTenantKeepsTheQueueFull(t *testing.T) {
	for _, running := range []int{1, 4} {
		n := newSharedNode(t, running, 8, 1000)
		n.flood("heavy", running+8, 40, 20)
		for range 5 {
			n.run(7)
			for n.queued < 8 {
				n.flood("heavy", 1, 40, 20)
			}
			if _, err := n.try(n.job("heavy", 1, 1)); !errors.Is(err, share.ErrMostWaiting) {
				t.Fatalf("the heavy tenant got %v", err)
			}
			queued := slices.Clone(n.findQueue("heavy").waiting)
			short := n.send(n.job("light", 10, 2))
			if last := queued[len(queued)-1]; last.state != refused || !errors.Is(last.err, share.ErrGaveWay) {
				t.Fatalf("the heavy tenant's last request is %v: %v", last.state, last.err)
			}
			for short.state == waiting {
				if slices.ContainsFunc(queued, func(s *seq) bool { return s.state != waiting && s.state != refused }) {
					t.Fatalf("with %d running, one of the heavy tenant's went first", running)
				}
				n.run(1)
			}
			n.stepsUntilDone(short, 3)
		}
	}
}

func TestAFullQueuePushesOutByWeightAndPriorityButNeverAReply(t *testing.T) {
	n := newSharedNode(t, 1, 6, 1000)
	n.weights["big"] = 4
	n.flood("first", 1, 10, endless)
	n.flood("big", 4, 10, 5)
	small := n.flood("small", 2, 10, 5)
	n.flood("big", 1, 10, 5)
	if small[0].state != waiting || small[1].state != refused {
		t.Errorf("the lighter tenant's requests are %v and %v", small[0].state, small[1].state)
	}
	urgent := n.job("small", 10, 5)
	urgent.Priority = -1
	if n.send(urgent); !errors.Is(small[0].err, share.ErrOutranked) {
		t.Errorf("a less urgent request has %v", small[0].err)
	}

	n = newSharedNode(t, 1, 3, 1000)
	for range 4 {
		resumed := n.job("heavy", 10, 50)
		resumed.Emitted = []int32{1}
		n.send(resumed)
	}
	if _, err := n.try(n.job("light", 10, 5)); !errors.Is(err, ErrBusy) || n.queued != 3 {
		t.Errorf("beside resumed replies, a request got %v", err)
	}
}

func TestTenantsShareTokensByWeight(t *testing.T) {
	for name, c := range map[string]struct{ running, promptA, promptB, reply int }{
		"prompts":               {8, 64, 400, 1},
		"replies":               {8, 2, 2, 30},
		"endless replies":       {8, 2, 2, endless},
		"one request at a time": {1, 20, 100, 2},
	} {
		for _, weight := range []float64{1, 3} {
			t.Run(fmt.Sprint(name, " at ", weight), func(t *testing.T) {
				n := newSharedNode(t, c.running, 1000, 1000)
				n.weights["a"] = weight
				n.flood("b", 50, c.promptB, c.reply)
				n.run(10)
				n.flood("a", 150, c.promptA, c.reply)
				n.run(10)
				n.expectRatio(200, "a", "b", weight)
				if n.preemptions > c.running {
					t.Errorf("there were %d preemptions", n.preemptions)
				}
			})
		}
	}
}

func TestATenantBanksNothingAndIsNotChargedForHits(t *testing.T) {
	n := newSharedNode(t, 8, 1000, 2000)
	n.flood("quiet", 1, 2, endless)
	n.flood("busy", 30, 400, 1)
	n.run(150)
	n.flood("quiet", 10, 400, 1)
	n.expectRatio(60, "quiet", "busy", 1)

	// Each of its prompts now has 400 tokens that are cached.
	n = newSharedNode(t, 8, 1000, 2000)
	n.flood("cold", 40, 64, 1)
	for theme := range int32(40) {
		job := n.job("warm", 0, 1)
		job.Prompt = text(464, theme, 400)
		n.send(job)
	}
	n.run(30)
	n.expectRatio(60, "warm", "cold", 1)
}

func TestALightTenantGoesFirstOnlyOnLoan(t *testing.T) {
	n := newSharedNode(t, 8, 1000, 2000)
	n.flood("heavy", 60, 400, 1)
	n.run(5)
	n.stepsUntilDone(n.send(n.job("light", 640, 1)), 640/32+1)
	// It sends one request after another, with nothing on the node in between.
	for n.tokens["heavy"] < 3*n.ledger.Loan {
		n.stepsUntilDone(n.send(n.job("light", 128, 1)), 20)
	}
	if lead := n.tokens["light"] - n.tokens["heavy"]; lead < n.ledger.Loan/2 || lead > n.ledger.Loan+128 {
		t.Errorf("the tenants got %v, with a loan of %d", n.tokens, n.ledger.Loan)
	}
}

func TestPriorityOrdersOnlyATenantsOwnRequests(t *testing.T) {
	for _, running := range []int{1, 8} {
		n := newSharedNode(t, running, 1000, 1000)
		var sent []*seq
		for i, priority := range []int64{math.MaxInt64, 5, 0, -1, math.MinInt64} {
			job := n.job("a", 64+32*i, 1)
			job.Priority = priority
			sent = append(sent, n.send(job))
		}
		for i, s := range slices.Backward(sent) {
			n.stepsUntilDone(s, 10)
			if slices.ContainsFunc(sent[:i], func(other *seq) bool { return other.state == left }) {
				t.Errorf("with %d running, priority %d was passed", running, s.priority)
			}
		}

		for range 40 {
			job := n.job("a", 64, 1)
			job.Priority = math.MinInt64
			n.send(job)
		}
		n.flood("b", 40, 64, 1)
		n.expectRatio(80, "a", "b", 1)
	}
}

func TestAnUrgentFollowerHurriesItsLeader(t *testing.T) {
	n := newSharedNode(t, 8, 1000, 1000)
	leader := n.job("a", 320, 1)
	leader.Priority = 9
	n.send(leader)
	n.flood("a", 5, 200, 1)
	leader.Priority = -9
	n.stepsUntilDone(n.send(leader), 320/32+2)
}

func TestLongRepliesShutNoTenantOut(t *testing.T) {
	for name, c := range map[string]struct{ running, blocks, streams, prompt, reply, most int }{
		"every slot":           {4, 1000, 4, 10, endless, 4},
		"every page":           {100, 60, 8, 150, 100, 4},
		"the only slot":        {1, 1000, 1, 10, endless, turnSteps + 4},
		"one reply, all pages": {100, 60, 1, 860, 100, 4},
	} {
		t.Run(name, func(t *testing.T) {
			n := newSharedNode(t, c.running, 100, c.blocks)
			n.flood("heavy", c.streams+2, c.prompt, c.reply)
			n.run(c.prompt/32 + 75)
			n.stepsUntilDone(n.send(n.job("light", 60, 2)), c.most)
			if n.sharePreemptions != 1 {
				t.Errorf("%d requests were preempted for it", n.sharePreemptions)
			}
		})
	}
}

func TestPreemptionTakesTheLeastUrgentOfTheHighestTenant(t *testing.T) {
	n := newSharedNode(t, 6, 100, 1000)
	n.flood("modest", 2, 10, endless)
	lazy := n.job("heavy", 10, endless)
	lazy.Priority = 1
	victim := n.send(lazy)
	n.flood("heavy", 3, 10, endless)
	n.run(5)
	if n.flood("light", 1, 10, 1); victim.state != waiting || n.preemptions != 1 {
		t.Errorf("it is %v after %d preemptions", victim.state, n.preemptions)
	}

	// When replies outgrow the device, the newest request is safe if its tenant holds little.
	n = newSharedNode(t, 6, 100, 20)
	n.flood("heavy", 3, 60, 100)
	light := n.send(n.job("light", 10, 60))
	if n.stepsUntilDone(light, 62); n.preemptions == 0 || light.preemptions > 0 {
		t.Errorf("it had %d of %d preemptions", light.preemptions, n.preemptions)
	}
}

// Each request needs most of the device, so its pages are lost whenever another runs.
func TestRequestsThatDoNotFitTogetherTakeTurnsAndFinish(t *testing.T) {
	const reply = 4 * turnSteps
	n := newSharedNode(t, 8, 100, 40)
	a, b := n.send(n.job("a", 350, reply)), n.send(n.job("b", 350, reply))
	n.run(reply)
	if !a.replying() || !b.replying() {
		t.Error("one waited for the other's whole reply")
	}
	n.stepsUntilDone(a, 2*reply)
	n.stepsUntilDone(b, 2*reply)
	if n.preemptions > 2*reply/turnSteps {
		t.Errorf("there were %d preemptions", n.preemptions)
	}

	// Another tenant's short requests always hold a few pages.
	n = newSharedNode(t, 8, 100, 40)
	n.flood("short", 1, 30, 4)
	long := n.send(n.job("long", 630, 2))
	for steps := 0; long.state != left; steps++ {
		if steps > 200 {
			t.Fatalf("the long prompt is %v after %d preemptions", long.state, long.preemptions)
		}
		_, _ = n.try(n.job("short", 30, 4)) // the queue may be full
		n.run(1)
	}
}

func TestSeededTenantsAllFinishWithoutThrashing(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 22))
		n := newSharedNode(t, 1+random.IntN(6), 4+random.IntN(20), 24+random.IntN(60))
		tenants := 2 + random.IntN(6)
		for i := range tenants {
			n.weights[strconv.Itoa(i)] = []float64{0, 0.1, 1, 5}[random.IntN(4)]
		}
		var sent []*seq
		work := 0
		for range 60 {
			job := n.job(strconv.Itoa(min(random.IntN(tenants), random.IntN(tenants))), 0, 1+random.IntN(10)*random.IntN(12))
			job.Prompt = text(1+random.IntN(250), random.Int32N(9), 16*random.IntN(5))
			job.Priority = int64(random.IntN(3))
			if s, err := n.try(job); err == nil {
				sent = append(sent, s)
				work += len(job.Prompt) + job.MaxTokens
			}
			if s := sent[random.IntN(len(sent))]; s.state != left && random.IntN(8) == 0 {
				n.leave(s)
				n.admitWaiting()
			}
			n.run(random.IntN(12))
		}
		for _, s := range sent {
			if s.state == refused {
				n.leave(s)
			}
			n.stepsUntilDone(s, work)
		}
		computed := 0
		for _, tokens := range n.tokens {
			computed += tokens
		}
		if n.sharePreemptions > len(sent) || computed > 2*work || len(n.tenants) > 0 {
			t.Errorf("seed %d: %d requests of %d tokens took %d preemptions and %d tokens", seed, len(sent), work, n.sharePreemptions, computed)
		}
	}
}

// Each tenant replaces its requests as they end, so no backlog ever clears. Some need the whole device,
// and no store keeps the pages of those that are preempted.
func TestSeededEndlessLoadsStarveNoTenant(t *testing.T) {
	const steps, patience = 3000, 2000
	// These need a prompt's turns to grow, loading sequences not to count as kept, or a turn to outlast others' replies.
	for _, seed := range []uint64{8, 25, 31, 42, 133, 169, 213} {
		random := rand.New(rand.NewPCG(seed, 23))
		blocks := 20 + random.IntN(30)
		n := newSharedNode(t, 1+random.IntN(8), 100, blocks)
		type client struct {
			tenant        string
			prompt, reply int
			current       *seq
		}
		var clients []*client
		finishedAt := map[string]int{}
		for i := range 2 + random.IntN(3) {
			tenant := strconv.Itoa(i)
			n.weights[tenant] = float64(1 + random.IntN(2))
			finishedAt[tenant] = 0
			reply := 1 + random.IntN(2)*random.IntN(80)
			longest := []int{20, 100, blocks*pageSize - reply - 1}[random.IntN(3)]
			for range 1 + random.IntN(2)*random.IntN(6) {
				clients = append(clients, &client{tenant: tenant, prompt: longest - random.IntN(2)*random.IntN(longest), reply: reply})
			}
		}
		needed, worst := 0, 0
		for step := range steps {
			for _, c := range clients {
				if c.current != nil && c.current.state != left {
					continue
				}
				if c.current != nil {
					finishedAt[c.tenant] = step
				}
				job := n.job(c.tenant, c.prompt, c.reply)
				job.Priority = int64(random.IntN(2))
				c.current = n.send(job)
				needed += c.prompt + c.reply
			}
			n.run(1)
			for _, at := range finishedAt {
				worst = max(worst, step-at)
			}
		}
		computed := 0
		for _, tokens := range n.tokens {
			computed += tokens
		}
		if worst > patience || computed > needed*3/2 {
			t.Errorf("seed %d: a tenant finished nothing for %d steps, and %d tokens took %d: %v", seed, worst, needed, computed, n.tokens)
		}
	}
}

func TestNoTenantKeepsEveryFetcher(t *testing.T) {
	n := newSharedNode(t, 1, 100, 1000)
	n.flood("first", 1, 10, endless)
	want := func(all ...*seq) {
		for _, s := range all {
			s.place.wantsFetch = true
		}
		n.admitWaiting()
	}
	heavy := n.flood("heavy", 4, 10, 1)
	if want(heavy...); !slices.Equal(n.fetching, heavy[:2]) {
		t.Error("the next two in line do not fetch")
	}
	light := n.send(n.job("light", 10, 1))
	if want(light); !slices.Equal(n.fetching, []*seq{heavy[0], light}) {
		t.Error("the light tenant does not fetch")
	}
	n.leave(light)
	if want(); !slices.Equal(n.fetching, heavy[:2]) {
		t.Error("the fetcher was not given back")
	}
}

// Every change to a loop runs admitWaiting once. Here the node is full, and nobody can be admitted.
func BenchmarkAdmitWaiting(b *testing.B) {
	for _, c := range []struct{ queued, tenants int }{{1000, 1}, {10_000, 1}, {1000, 10}, {10_000, 10}, {1000, 1000}, {4000, 4000}} {
		b.Run(fmt.Sprintf("%d-requests-%d-tenants", c.queued, c.tenants), func(b *testing.B) {
			n := newSharedNode(b, 64, c.queued, 1000)
			for i := range c.queued {
				if err := n.submit(newSeq(n.layout, kvstore.Namespace{}, n.job(strconv.Itoa(i%c.tenants), 40, 10))); err != nil {
					b.Fatal(err)
				}
			}
			n.admitWaiting()
			for b.Loop() {
				n.admitWaiting()
			}
		})
	}
}
