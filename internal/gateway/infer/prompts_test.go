package infer

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// smallPool stands for nodes that take so many requests at once, each for a second.
type smallPool struct {
	room            int32
	running, served atomic.Int32
	overfilled      atomic.Bool
}

func (p *smallPool) runChoice(context.Context, int, func()) error {
	if p.running.Add(1) > p.room {
		p.running.Add(-1)
		p.overfilled.Store(true)
		return nodepool.ErrOverloaded
	}
	time.Sleep(time.Second)
	p.running.Add(-1)
	p.served.Add(1)
	return nil
}

func TestManyPromptsDoNotOverloadTheNodesByThemselves(t *testing.T) {
	const prompts = 100
	service := &Service{metrics: newMetrics(prometheus.NewRegistry())}
	synctest.Test(t, func(t *testing.T) {
		for _, room := range []int32{maxRunningChoices, 3, 1, 0} {
			pool := &smallPool{room: room}
			set := &promptSet{choices: 1}
			for range prompts {
				set.generations = append(set.generations, &generation{Service: service, req: &Request{}, runner: pool, further: true})
			}
			err := set.run(t.Context())
			switch {
			case room == 0 && !errors.Is(err, nodepool.ErrOverloaded):
				t.Errorf("nodes that others fill gave %v", err)
			case room > 0 && (err != nil || pool.served.Load() != prompts):
				t.Errorf("nodes with room for %d served %d: %v", room, pool.served.Load(), err)
			case room == maxRunningChoices && pool.overfilled.Load():
				t.Error("too many prompts ran at once")
			}
		}
	})
}
