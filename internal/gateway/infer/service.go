package infer

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/cluster/tracing"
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

// Tokens returns the prompt that Prepare would make. It needs a node only with an external engine.
func (s *Service) Tokens(ctx context.Context, req *Request) ([]int32, error) {
	if err := req.Tools.validate(); err != nil {
		return nil, err
	}
	return s.Engine.tokens(ctx, req)
}

// Sketch checks a request as Prepare does, and returns the hashes by which Causes would remember it.
func (s *Service) Sketch(ctx context.Context, req *Request) (cause.Sketch, error) {
	g, err := s.prepare(ctx, req)
	if err != nil {
		return cause.Sketch{}, err
	}
	return g.newSketch(), nil
}

// Job is a request that has passed its checks, and that no node has yet.
type Job struct {
	service *Service
	set     *promptSet
	// bills has one for each prompt, if the job is metered.
	bills []*bill
}

// Prepare checks a request and makes its prompts.
func (s *Service) Prepare(ctx context.Context, req *Request) (*Job, error) {
	preparing, span := tracing.Start(ctx, "prepare")
	set, err := s.preparePrompts(preparing, req)
	span.End()
	if err != nil {
		return nil, err
	}
	return &Job{service: s, set: set}, nil
}

// Start begins the reply. The caller reads until the channel closes,
// or ends ctx, which stops the work on every node.
func (j *Job) Start(ctx context.Context) <-chan Event {
	go j.run(ctx)
	return j.set.events
}

func (j *Job) run(ctx context.Context) {
	set, inFlight := j.set, j.service.metrics.inFlight
	defer close(set.events)
	inFlight.Inc()
	defer inFlight.Dec()

	err := set.run(ctx)
	for _, b := range j.bills {
		b.close(ctx.Err() != nil)
	}
	if err == nil || ctx.Err() != nil {
		return
	}
	failure := AsError(err)
	if failure.Status >= http.StatusInternalServerError {
		slog.Error("request failed", "id", set.generations[0].req.ID.String(), "cause", failure.Redacted())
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
