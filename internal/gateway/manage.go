package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/gorilla/schema"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// flushTime is how long a question about the log waits for this gateway's own last records to get there.
const flushTime = 2 * time.Second

func (s *server) managementRoutes() []route {
	return []route{
		get(s, "/v1/cache/stats", inspect.Pool.Stats),
		get(s, "/v1/cache/pages", inspect.Pool.List),
		get(s, "/v1/cache/pins", inspect.Pool.Pins),
		get(s, "/v1/cache/tree", afterFlush(s, inspect.Pool.Tree)),
		get(s, "/v1/report", afterFlush(s, inspect.Pool.Report)),
		get(s, "/v1/requests", afterFlush(s, inspect.Pool.Requests)),
		get(s, "/v1/sizing", afterFlush(s, inspect.NewSizer().Sizing)),
		get(s, "/v1/footprints", afterFlush(s, inspect.Pool.Footprints)),
		post(s, "/v1/cache/explain", admins, afterFlush(s, s.explain)),
		post(s, "/v1/cache/show", admins, withTarget(s, inspect.Pool.Show, showTarget)),
		post(s, "/v1/cache/pin", operators, withTarget(s, inspect.Pool.Pin, pinTarget)),
		post(s, "/v1/cache/unpin", operators, withTarget(s, inspect.Pool.Unpin, removeTarget)),
		post(s, "/v1/cache/evict", operators, withTarget(s, inspect.Pool.Evict, removeTarget)),
		post(s, "/v1/cache/verify", operators, inspect.Pool.Verify),
		{method: http.MethodGet, path: "/v1/nodes", serve: s.nodes, access: admins},
		{method: http.MethodPost, path: "/v1/nodes/drain", post: s.drain, access: operators},
	}
}

func showTarget(q *inspect.ShowRequest) (*inspect.Target, string) { return &q.Target, q.Tenant }

func pinTarget(q *inspect.PinRequest) (*inspect.Target, string) { return &q.Target, q.Tenant }

func removeTarget(q *inspect.RemoveRequest) (*inspect.Target, string) {
	return &q.Target, *cmp.Or(q.Tenant, new(""))
}

// operation is a method of inspect.Pool, or like one.
type operation[Q, R any] func(inspect.Pool, context.Context, Q) (R, error)

// afterFlush sends this gateway's queued log entries to a store before it runs op.
func afterFlush[Q, R any](s *server, op operation[Q, R]) operation[Q, R] {
	return func(pool inspect.Pool, ctx context.Context, q Q) (R, error) {
		if s.Log != nil {
			ctx, cancel := context.WithTimeout(ctx, flushTime)
			_ = s.Log.Flush(ctx) // the answer names a store that is at fault
			cancel()
		}
		return op(pool, ctx, q)
	}
}

// withTarget lets op's target be the body of a generation request, which it resolves first.
// If the body has several chains of pages, op runs on each, and the answer is the main chain's.
func withTarget[Q, R any](s *server, op operation[Q, R], target func(*Q) (_ *inspect.Target, tenant string)) operation[Q, R] {
	return afterFlush(s, func(pool inspect.Pool, ctx context.Context, q Q) (none R, err error) {
		t, tenant := target(&q)
		if t.Body != "" && t.Prefix != "" {
			return none, infer.Invalid("body", "cannot be given with a prefix")
		}
		if t.Body == "" {
			return op(pool, ctx, q)
		}
		explainer, own := s.explainerFor(t.Body, tenant, pool)
		targets, err := explainer.Resolve(ctx, own, *t, tenant)
		if err != nil {
			return none, err
		}
		results := make([]R, len(targets))
		for i := range targets {
			*t = targets[i]
			results[i], err = op(pool, ctx, q)
			if err != nil {
				return none, err
			}
		}
		return results[0], nil
	})
}

func get[Q, R any](s *server, path string, op operation[Q, R]) route {
	query := schema.NewDecoder()
	query.SetAliasTag("json")
	query.ZeroEmpty(true)
	return route{method: http.MethodGet, path: path, access: admins, serve: func(x *exchange) error {
		var q Q
		if err := query.Decode(&q, x.req.URL.Query()); err != nil {
			return infer.Invalid("query", "is wrong: %.200s", err)
		}
		return answer(s, x, op, q)
	}}
}

func post[Q, R any](s *server, path string, needs access, op operation[Q, R]) route {
	return route{method: http.MethodPost, path: path, access: needs, post: func(x *exchange, body []byte) error {
		var q Q
		if err := jsonin.Decode(body, &q); err != nil {
			return err
		}
		// A misspelt dry_run must not evict.
		strict := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
		strict.DisallowUnknownFields()
		if err := strict.Decode(new(Q)); err != nil {
			return infer.Invalid("body", "is wrong: %.200s", err)
		}
		return answer(s, x, op, q)
	}}
}

// modelFilter is a question that may be about one model.
type modelFilter interface{ ModelName() *string }

// answer runs op on the pool's current members, and sends its result or maps its error to a status.
func answer[Q, R any](s *server, x *exchange, op operation[Q, R], q Q) error {
	var pool inspect.Pool
	for _, m := range s.Pool.Statuses() {
		p := &inspect.Process{Name: m.Name, Conn: m.Conn(), Store: m.Store}
		if m.Role != nodepool.Store {
			p.Node = cmp.Or(m.About(), new(pb.DescribeResponse))
		}
		if m.State == nodepool.Down {
			p.Err = errors.New(m.Reason)
		}
		pool = append(pool, p)
	}
	if filter, ok := any(&q).(modelFilter); ok {
		name := filter.ModelName()
		*name = s.models.servedName(*name)
	}
	response, err := op(pool, x.req.Context(), q)
	_, known := errors.AsType[*infer.Error](err)
	status := http.StatusBadGateway
	switch {
	case err == nil:
		x.w.Header().Set("Cache-Control", "no-store")
		return x.respond(http.StatusOK, response)
	case known, errors.Is(err, admission.ErrBusy), errors.Is(err, admission.ErrTooLarge):
		return err
	case errors.Is(err, inspect.ErrInvalid):
		status = http.StatusBadRequest
	case errors.Is(err, inspect.ErrNotFound):
		return &infer.Error{Status: http.StatusNotFound, Code: "not_found", Message: err.Error()}
	case errors.Is(err, inspect.ErrRefused):
		status = http.StatusConflict
	}
	return &infer.Error{Status: status, Message: err.Error()}
}
