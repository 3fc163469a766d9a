package infer

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/cluster"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// eventBuffer lets a node run ahead of a reader that pauses.
const eventBuffer = 256

// Service runs requests for one model on one pool.
type Service struct {
	model   *Model
	pool    *cluster.Pool
	metrics *metrics
}

// NewService returns a Service whose metrics are registered on reg.
func NewService(model *Model, pool *cluster.Pool, reg prometheus.Registerer) *Service {
	return &Service{model: model, pool: pool, metrics: newMetrics(reg)}
}

// Start checks a request and begins its reply. The caller reads until the
// channel closes, or ends ctx, which stops the work on every node.
func (s *Service) Start(ctx context.Context, req *Request) (<-chan Event, error) {
	work, err := s.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	events := make(chan Event, eventBuffer)
	go func() {
		defer close(events)
		s.run(ctx, req, work, func(event Event) bool {
			select {
			case events <- event:
				return true
			case <-ctx.Done():
				return false
			}
		})
	}()
	return events, nil
}

func (s *Service) prepare(ctx context.Context, req *Request) (cluster.Request, error) {
	params, model := req.Params, s.model
	if err := params.Validate(model.Vocab); err != nil {
		return cluster.Request{}, err
	}
	if len(req.CacheSalt) > maxSaltBytes {
		return cluster.Request{}, Invalid("cache_salt", "is %d bytes long, and the limit is %d", len(req.CacheSalt), maxSaltBytes)
	}
	contextLength, err := s.pool.AwaitContextLength(ctx)
	if err != nil {
		return cluster.Request{}, err
	}
	ids, err := model.encode(req.Prompt, contextLength)
	if err != nil {
		return cluster.Request{}, err
	}
	room := contextLength - len(ids)
	work := cluster.Request{
		Prompt:     &pb.Prompt{Input: &pb.Prompt_Tokens{Tokens: &pb.TokenIds{Ids: ids}}, CacheSalt: req.CacheSalt},
		Sampling:   params.sampling(model.Defaults),
		MaxTokens:  min(cmp.Or(params.MaxTokens, model.Defaults.MaxTokens, params.FallbackMaxTokens, room), room),
		StopTokens: params.StopTokenIDs,
	}
	if !params.IgnoreEOS {
		work.StopTokens = slices.Concat(model.EOS, params.StopTokenIDs)
	}
	if chat := req.Prompt.Chat; chat != nil && len(chat.Tools) > 0 {
		work.ToolCallTokens = model.toolCallTokens()
	}
	return work, nil
}

func (s *Service) run(ctx context.Context, req *Request, work cluster.Request, send func(Event) bool) {
	s.metrics.inFlight.Inc()
	defer s.metrics.inFlight.Dec()

	prompt := work.Prompt.GetTokens().GetIds()
	r := &reply{
		tokenizer:  s.model.Tokenizer,
		decoder:    s.model.Tokenizer.NewDecoder(prompt),
		stops:      newStopFilter(req.Params.Stop),
		stopTokens: work.StopTokens,
		logprobs:   req.Params.TopLogprobs != nil,
		usage:      Usage{Prompt: len(prompt)},
	}
	last := req.Received
	err := s.pool.Generate(ctx, work, func(origin *cluster.Origin, token *pb.Token) bool {
		now, waited := time.Now(), s.metrics.interToken
		if r.report == nil {
			r.begin(origin)
			s.metrics.countPrompt(r.report)
			waited = s.metrics.firstToken
		}
		waited.Observe(now.Sub(last).Seconds())
		last = now
		s.metrics.completionTokens.Inc()
		event := r.next(token)
		return send(event) && event.Finish == NotFinished
	})
	if err != nil && ctx.Err() == nil {
		failure := AsError(err)
		if failure.Status >= http.StatusInternalServerError {
			slog.Error("request failed", "cause", err)
		}
		send(Event{Err: failure})
	}
}
