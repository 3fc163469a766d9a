package batch

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/kvstore"
)

func TestAStreamThatIsPreemptedForAnotherTenantKeepsItsAnswer(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		l := newLoop(t, newStore(t), window, 4, Limits{Chunk: 40, SharedChunk: 8, Running: 2, Queued: 8})
		l.engine.gate = make(chan struct{})
		var clients sync.WaitGroup
		ask := func(tenant string, theme int32, n int) {
			clients.Go(func() {
				prompt := text(10, theme)
				if out, err := l.run(t.Context(), Job{Tenant: tenant, Prompt: prompt, MaxTokens: n}); err != nil || !slices.Equal(out.reply, wantReply(prompt, n)) {
					t.Errorf("a reply to tenant %s went wrong: %v", tenant, err)
				}
			})
		}
		ask("heavy", 1, 150)
		ask("heavy", 2, 150)
		l.awaitStarted(t, 2)
		for range 4 {
			l.engine.gate <- struct{}{}
		}
		ask("light", 3, 5)
		testproc.Eventually(t, "the request arrives", func() bool { return l.Stats().Queued > 0 })
		close(l.engine.gate)
		clients.Wait()
		if got := l.Stats().PreemptedForShare; got != 1 {
			t.Errorf("%d streams were preempted for it", got)
		}
		var charged dto.Metric
		if err := l.metrics.tenants.Computed("light").Write(&charged); err != nil || charged.GetCounter().GetValue() != 10+4 {
			t.Errorf("the light tenant was charged %v: %v", charged.GetCounter(), err)
		}
	})
}

func TestSeededTenantsOnAFlakyStore(t *testing.T) {
	eachShape(t, func(t *testing.T, window int) {
		l := newLoop(t, &flaky{Store: newStore(t)}, window, 1, Limits{Chunk: 16, SharedChunk: 8, Running: 3, Queued: 4})
		var clients sync.WaitGroup
		for client := range 8 {
			random := rand.New(rand.NewPCG(uint64(client), 2))
			clients.Go(func() {
				for range 5 {
					job := Job{
						Tenant:    strconv.Itoa(min(client, 2)),
						Weight:    float64(min(client, 2)),
						Priority:  random.Int64N(3),
						Prompt:    text(1+random.IntN(100), random.Int32N(4), 20*random.IntN(4)),
						MaxTokens: 1 + random.IntN(90),
					}
					out, err := l.run(t.Context(), job)
					refused := errors.Is(err, ErrBusy) && len(out.reply) == 0
					if !refused && (err != nil || !slices.Equal(out.reply, wantReply(job.Prompt, job.MaxTokens))) {
						t.Errorf("reply to %d tokens is wrong: %v", len(job.Prompt), err)
					}
				}
			})
		}
		clients.Wait()
	})
}

func TestARequestIsPushedOutWhileItAwaitsAPrefill(t *testing.T) {
	l := newLoop(t, newStore(t), 0, 4, Limits{Chunk: 8, SharedChunk: 8, Running: 1, Queued: 1})
	first, err := l.submit(Job{Tenant: "heavy", Prompt: text(10, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer first.close()
	asked, ended := make(chan struct{}), make(chan error)
	caller := new(result).caller()
	caller.RemotePrefillMin = 1
	caller.Prefiller = &script{func() Progress {
		close(asked)
		<-t.Context().Done()
		return Progress{Done: true}
	}}
	go func() {
		ended <- l.Generate(t.Context(), Job{Tenant: "heavy", Prompt: text(100, 2), MaxTokens: 1}, caller)
	}()
	<-asked
	light, err := l.submit(Job{Tenant: "light", Prompt: text(10, 3)})
	if err != nil {
		t.Fatal(err)
	}
	defer light.close()
	if err := <-ended; !errors.Is(err, share.ErrGaveWay) {
		t.Errorf("got %v", err)
	}
}

func TestWhatIsKeptOfTenantsIsBounded(t *testing.T) {
	const tenants = 600
	registry := prometheus.NewRegistry()
	n := newSharedNode(t, 4, tenants, 1000)
	metrics := share.NewMetrics(registry, func() (loads []share.Load) {
		for _, q := range n.tenants {
			loads = append(loads, q.load())
		}
		return loads
	})
	for i := range tenants {
		job := n.job(strconv.Itoa(i), 2, 1)
		if err := n.submit(newSeq(n.layout, kvstore.Namespace{}, job)); err != nil {
			t.Fatal(err)
		}
		metrics.Computed(job.Tenant).Inc()
	}
	families, err := registry.Gather()
	if err != nil || len(families) != 3 {
		t.Fatalf("got %d metrics: %v", len(families), err)
	}
	for _, family := range families {
		if got := len(family.GetMetric()); got != 257 {
			t.Errorf("%s has %d series", family.GetName(), got)
		}
	}
	var l Loop
	l.mu.sched = n.scheduler
	if load := l.Load(0); load.Queued != tenants || len(load.Tenants) != 32 {
		t.Errorf("a report of %d requests names %d tenants", load.Queued, len(load.Tenants))
	}
}
