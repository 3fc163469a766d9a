package gateway

import (
	"net/http"
	"net/url"

	"github.com/terrace-kv/terrace/internal/gateway/admission"
	"github.com/terrace-kv/terrace/internal/gateway/api/responses"
	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// responsesAPI serves the routes of OpenAI's Responses API.
type responsesAPI struct {
	*server
	memory *responses.Memory
}

func (a responsesAPI) routes() []route {
	return []route{
		{method: http.MethodPost, path: "/v1/responses", post: a.create, limited: true},
		{method: http.MethodPost, path: "/v1/responses/compact", post: a.compact, limited: true},
		{method: http.MethodPost, path: "/v1/responses/input_tokens", post: a.inputTokens},
		{method: http.MethodGet, path: "/v1/responses/{id}", serve: a.byID(a.memory.Retrieve), remove: a.byID(a.memory.Delete)},
		{method: http.MethodGet, path: "/v1/responses/{id}/input_items", serve: a.byID(a.memory.InputItems)},
	}
}

func (a responsesAPI) create(x *exchange, body []byte) error {
	// Without this, Codex adds its own estimate of earlier reasoning to input_tokens, and compacts too soon.
	x.w.Header().Set("X-Reasoning-Included", "true")
	req, enc, err := a.memory.Parse(body, a.caller(x))
	if err != nil {
		return err
	}
	defer enc.Close()
	enc.OpenResponses = x.req.Header.Get("OpenResponses-Version") != ""
	claiming := logprobsClaimer{enc, x.claim}
	compactor := enc.TakeCompactor()
	due, err := a.isDue(x, req, compactor)
	if err != nil {
		return err
	}
	if !due {
		return a.reply(x, body, req, claiming)
	}
	summary, err := compactor.SummaryRequest()
	if err != nil {
		return err
	}
	return a.summarizeThenReply(x, body, summary, claiming, compactor.Resume)
}

// logprobsClaimer claims the memory of a stream's logprobs, which stay until its last event repeats them all.
type logprobsClaimer struct {
	encoder
	claim *admission.Claim
}

func (c logprobsClaimer) Stream(event infer.Event) []sse.Event {
	if len(event.Logprobs) > 0 {
		c.claim.Add(event.Bytes())
	}
	return c.encoder.Stream(event)
}

// isDue reports whether a request's prompt has reached the threshold of its compactor, which may be nil.
func (a responsesAPI) isDue(x *exchange, req *infer.Request, compactor *responses.Compactor) (bool, error) {
	if compactor == nil {
		return false, nil
	}
	contextLength, err := x.served.pool.AwaitContextLength(x.req.Context())
	if err != nil {
		return false, err
	}
	tokens, err := a.countingCaller(x).Count(req)
	return tokens >= compactor.Threshold(contextLength), err
}

func (a responsesAPI) compact(x *exchange, body []byte) error {
	req, compaction, err := a.memory.ParseCompact(body, a.caller(x))
	if err != nil {
		return err
	}
	finished, err := a.runUnseen(x, req, compaction.Take)
	if !finished {
		return err
	}
	answer, err := compaction.Answer()
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, answer)
}

func (a responsesAPI) inputTokens(x *exchange, body []byte) error {
	caller := a.countingCaller(x)
	req, _, err := a.memory.Parse(body, caller)
	if err != nil {
		return err
	}
	tokens, err := caller.Count(req)
	if err != nil {
		return err
	}
	return x.respond(http.StatusOK, map[string]any{"object": "response.input_tokens", "input_tokens": tokens})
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
