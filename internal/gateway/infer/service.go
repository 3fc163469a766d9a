package infer

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/gateway/admin/cause"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// eventBuffer lets a node run ahead of a reader that pauses.
const eventBuffer = 256

// Service runs requests for one model on one pool.
type Service struct {
	// Engine is chosen once, from the model.
	Engine Engine
	// Causes remembers recent prompts, to explain why a new one missed the cache.
	Causes *cause.Memory

	model   *Model
	pool    *nodepool.Pool
	metrics *metrics
}

// NewService returns a Service whose metrics are registered on reg.
func NewService(model *Model, pool *nodepool.Pool, reg prometheus.Registerer) *Service {
	return &Service{
		Engine:  newEngine(model, pool),
		Causes:  cause.NewMemory(),
		model:   model,
		pool:    pool,
		metrics: newMetrics(reg),
	}
}

// Tokens returns the prompt that Start would send. It needs a node only with an external engine.
func (s *Service) Tokens(ctx context.Context, req *Request) ([]int32, error) {
	if err := req.Tools.validate(); err != nil {
		return nil, err
	}
	return s.Engine.tokens(ctx, req)
}

// Sketch checks a request as Start does, and returns the hashes by which Causes would remember it.
func (s *Service) Sketch(ctx context.Context, req *Request) (cause.Sketch, error) {
	g, err := s.prepare(ctx, req)
	if err != nil {
		return cause.Sketch{}, err
	}
	return g.newSketch(), nil
}

// Start checks a request and begins its reply. The caller reads until the
// channel closes, or ends ctx, which stops the work on every node.
func (s *Service) Start(ctx context.Context, req *Request) (<-chan Event, error) {
	set, err := s.preparePrompts(ctx, req)
	if err != nil {
		return nil, err
	}
	go s.run(ctx, set)
	return set.events, nil
}

func (s *Service) run(ctx context.Context, set *promptSet) {
	defer close(set.events)
	s.metrics.inFlight.Inc()
	defer s.metrics.inFlight.Dec()

	err := set.run(ctx)
	if err == nil || ctx.Err() != nil {
		return
	}
	failure := AsError(err)
	if failure.Status >= http.StatusInternalServerError {
		slog.Error("request failed", "cause", err)
	}
	set.send(ctx, Event{Err: failure})
}

func (s *Service) prepare(ctx context.Context, req *Request) (*generation, error) {
	if err := cmp.Or(req.Params.Validate(s.model.Vocab), req.Tools.validate()); err != nil {
		return nil, err
	}
	if len(req.CacheSalt) > maxSaltBytes {
		return nil, Invalid("cache_salt", "is %d bytes long, and the limit is %d", len(req.CacheSalt), maxSaltBytes)
	}
	if req.strictFormat() != nil { // a stop string could only cut the JSON short
		req.Params.Stop = nil
	}
	contextLength, err := s.pool.AwaitContextLength(ctx)
	if err != nil {
		return nil, err
	}
	g := &generation{Service: s, req: req}
	g.runner, err = s.Engine.prepare(ctx, g, contextLength)
	return g, err
}
