package gateway

import (
	"context"
	"net/http"
	"net/url"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/api/responses"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// responsesAPI serves the routes of OpenAI's Responses API.
type responsesAPI struct {
	*server
	memory *responses.Memory
}

func (a responsesAPI) routes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/responses", post: a.create},
		{method: http.MethodPost, path: "/v1/responses/compact", post: a.compact},
		{method: http.MethodPost, path: "/v1/responses/input_tokens", post: a.inputTokens},
		{method: http.MethodGet, path: "/v1/responses/{id}", serve: a.byID(a.memory.Retrieve), remove: a.byID(a.memory.Delete)},
		{method: http.MethodGet, path: "/v1/responses/{id}/input_items", serve: a.byID(a.memory.InputItems)},
	}
}

func (a responsesAPI) create(x *exchange, body []byte) error {
	// Without this, Codex adds its own estimate of earlier reasoning to input_tokens, and compacts too soon.
	x.w.Header().Set("X-Reasoning-Included", "true")
	var enc *responses.Encoder
	err := generate(a.server, func(body []byte, caller infer.Caller) (req *infer.Request, _ *responses.Encoder, err error) {
		req, enc, err = a.memory.Parse(body, caller)
		if err != nil {
			return nil, nil, err
		}
		enc.OpenResponses = x.req.Header.Get("OpenResponses-Version") != ""
		if compactor := enc.TakeCompactor(); compactor != nil {
			req, err = a.compactIfLong(x, req, compactor)
		}
		return req, enc, err
	})(x, body)
	if enc != nil {
		enc.Close()
	}
	return err
}

// compactIfLong returns the request, or if its prompt has reached the threshold, one that goes on from a summary.
func (a responsesAPI) compactIfLong(x *exchange, req *infer.Request, compactor *responses.Compactor) (*infer.Request, error) {
	tokens, err := a.promptLength(x, req)
	if err != nil || tokens < compactor.Threshold {
		return req, err
	}
	summary, err := compactor.SummaryRequest()
	if err != nil {
		return nil, err
	}
	events, err := a.summarize(x, summary, reqlog.NewID())
	if err != nil {
		return nil, err
	}
	return compactor.Compacted(events)
}

func (a responsesAPI) compact(x *exchange, body []byte) error {
	req, compaction, err := a.memory.ParseCompact(body, a.caller(x))
	if err != nil {
		return err
	}
	events, err := a.summarize(x, req, x.id)
	if err != nil {
		return err
	}
	x.lastEvent = events[len(events)-1]
	answer, err := compaction.Whole(events)
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, answer)
}

// summarize runs a generation to its end, and sends the client nothing.
func (a responsesAPI) summarize(x *exchange, req *infer.Request, id reqlog.ID) ([]infer.Event, error) {
	req.ID = id
	req.Received = x.received
	req.Tenant = x.tenant
	ctx, cancel := context.WithCancel(x.req.Context())
	defer cancel()
	events, err := a.service.Start(ctx, req)
	if err != nil {
		return nil, err
	}
	x.claim.MarkLongLived()
	var all []infer.Event
	for event := range events {
		if event.Err != nil {
			return nil, event.Err
		}
		x.claim.Add(event.Bytes())
		all = append(all, event)
		if event.Last {
			return all, nil
		}
	}
	return nil, context.Canceled // only the context ends a reply without a last event
}

func (a responsesAPI) inputTokens(x *exchange, body []byte) error {
	req, _, err := a.memory.Parse(body, a.caller(x))
	if err != nil {
		return err
	}
	tokens, err := a.promptLength(x, req)
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, map[string]any{"object": "response.input_tokens", "input_tokens": tokens})
}

func (a responsesAPI) promptLength(x *exchange, req *infer.Request) (int, error) {
	req.Tenant = x.tenant
	ids, err := a.service.Tokens(x.req.Context(), req)
	return len(ids), err
}

// byID serves a route about one stored response.
func (a responsesAPI) byID(answer func(infer.Caller, string, url.Values) (any, error)) func(*exchange) error {
	return func(x *exchange) error {
		defer a.openClaim(x)()
		body, err := answer(a.caller(x), x.req.PathValue("id"), x.req.URL.Query())
		if err != nil {
			return err
		}
		x.w.Header().Set("Cache-Control", "no-store")
		return x.respond(http.StatusOK, body)
	}
}
