// Package explain says how much of a prompt the cache has, and why not more.
package explain

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admin/cause"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// Request has the id of a past request, or one or two bodies as text.
type Request struct {
	ID     string   `json:"id,omitempty"`
	Bodies []string `json:"bodies,omitempty"`
	// API is chat, completions, messages or responses, or empty to tell from the body.
	API    string `json:"api,omitempty"`
	Tenant string `json:"tenant,omitempty"`
}

// Response has an explanation for the id, or for each body.
type Response struct {
	Prompts []Explanation `json:"prompts"`
	// Parting is set for two bodies.
	Parting *Parting `json:"parting"`
	inspect.Partial
}

// Explanation says what a body would find now, or what a past request found.
type Explanation struct {
	API        string `json:"api"`
	Tenant     string `json:"tenant"`
	DecodeNode string `json:"decode_node"`
	// PrefillNode is the one that a past request used, or one whose device has more of a body's pages than the rest.
	PrefillNode  string        `json:"prefill_node"`
	PromptTokens int64         `json:"prompt_tokens"`
	PageTokens   int           `json:"page_tokens"`
	Cached       report.Cached `json:"cached"`
	Computed     int64         `json:"computed"`
	// MatchedTokens are cached in the full group. All are cached tokens unless a window is missing.
	MatchedTokens int64         `json:"matched_tokens"`
	MissReason    string        `json:"miss_reason"`
	Cause         *report.Cause `json:"cause"`
	// Why has MissReason and Cause in words.
	Why string `json:"why"`
	// Key is the id of the last full page that matches. End is the text there, for a body.
	Key string `json:"key"`
	End *Place `json:"end"`
	// Request is the past request. For a body, Last explains the last one with that very prompt.
	Request *report.Request `json:"request"`
	Last    *Explanation    `json:"last"`
	// Now has a past request's pages as they are now. It is nil if they are gone.
	Now *inspect.Prefix `json:"now"`
}

// Parser reads a body of one API.
type Parser func(body []byte, caller infer.Caller) (*infer.Request, error)

// Explainer has what it takes to turn a body into a prompt.
type Explainer struct {
	Model            *infer.Model
	Service          *infer.Service
	RemotePrefillMin int
	// InspectorsGenerate says that whoever may inspect may also generate, as the tenant without a name.
	InspectorsGenerate bool
	// Parsers is by the API's name.
	Parsers map[string]Parser
}

// reading is a body as one API reads it, and what its prompt would find.
type reading struct {
	api    string
	req    *infer.Request
	tokens []int32
	hit    inspect.Hit
}

// apisFor reserves the memory to parse a body, and returns the APIs to try. api may be empty.
func (e Explainer) apisFor(ctx context.Context, body []byte, api string) ([]string, error) {
	if err := jsonin.Reserve(ctx, body, 0); err != nil {
		return nil, err
	}
	if api == "" {
		return detectAPIs(body)
	}
	name := strings.ToLower(api)
	if e.Parsers[name] == nil {
		return nil, infer.Invalid("api", "must be chat, completions, messages or responses, not %.40q", api)
	}
	return []string{name}, nil
}

// parse reads a body as one API does.
func (e Explainer) parse(ctx context.Context, body []byte, api, tenant string) (*infer.Request, error) {
	req, err := e.Parsers[api](body, infer.Caller{Model: e.Model, Engine: e.Service.Engine, Tenant: tenant, Count: e.Service.Counter(ctx, tenant)})
	if err != nil {
		return nil, err
	}
	req.Tenant = tenant
	return req, nil
}

// read parses a body and probes the cache for it. If the body fits several APIs, it takes
// the one whose prompt matches the most tokens.
func (e Explainer) read(ctx context.Context, pool inspect.Pool, body, api, tenant string) (best reading, err error) {
	data := []byte(body)
	apis, err := e.apisFor(ctx, data, api)
	if err != nil {
		return best, err
	}
	var failure error
	for _, api := range apis {
		r := reading{api: api}
		r.req, err = e.parse(ctx, data, api, tenant)
		if err == nil {
			r.tokens, err = e.Service.Tokens(ctx, r.req)
		}
		failure = cmp.Or(failure, err)
		if err != nil || slices.Equal(r.tokens, best.tokens) {
			continue
		}
		r.hit, err = pool.Probe(ctx, inspect.Prompt{
			Tokens:    r.tokens,
			Tenant:    tenant,
			Salt:      r.req.CacheSalt,
			RemoteMin: e.RemotePrefillMin,
			// Such a caller would learn as much from sending the request.
			Exact: e.InspectorsGenerate && tenant == "",
		})
		if err != nil {
			return best, err
		}
		if best.req == nil || r.hit.MatchedTokens() > best.hit.MatchedTokens() {
			best = r
		}
	}
	if best.req == nil {
		return best, failure
	}
	return best, nil
}

// Resolve returns what a target that is a body stands for: the keys of its full pages, or the request that last
// sent it. With SGLang there is a target for each rank and pool that has a chain of its own, and the main one is first.
func (e Explainer) Resolve(ctx context.Context, pool inspect.Pool, t inspect.Target, tenant string) ([]inspect.Target, error) {
	if sglangPageTokens(pool) > 0 {
		return e.resolveStored(ctx, pool, t, tenant)
	}
	if e.Model.External {
		id, err := e.recall(ctx, pool, t.Body, t.API, tenant)
		return []inspect.Target{{Prefix: id.String()}}, err
	}
	r, err := e.read(ctx, pool, t.Body, t.API, tenant)
	if err == nil && len(r.hit.Keys) == 0 {
		err = infer.Invalid("body", "has a prompt of %d tokens, and this command takes only whole pages of %d", len(r.tokens), r.hit.PageTokens)
	}
	return []inspect.Target{{Keys: r.hit.Keys}}, err
}

// Explain explains a past request, or one or two bodies. No page counts as used.
func (e Explainer) Explain(ctx context.Context, pool inspect.Pool, q Request) (Response, error) {
	if len(q.Bodies) == 0 {
		return Past(ctx, pool, q)
	}
	if q.ID != "" || len(q.Bodies) > 2 {
		return Response{}, infer.Invalid("bodies", "must be one or two, without an id; the log has no text to compare a body with")
	}
	switch {
	case e.Model.External && len(q.Bodies) > 1:
		return Response{}, infer.Invalid("bodies", "cannot be compared with --engine sglang or vllm, since only the engine renders them; give one")
	case sglangPageTokens(pool) > 0:
		return e.explainStored(ctx, pool, q)
	case e.Model.External:
		return e.explainRecalled(ctx, pool, q)
	}
	var out Response
	var readings []reading
	for i, body := range q.Bodies {
		r, err := e.read(ctx, pool, body, q.API, q.Tenant)
		if err != nil {
			failure := *infer.AsError(err)
			if len(q.Bodies) == 2 && failure.Status < 500 {
				failure.Message = []string{"the first body: ", "the second body: "}[i] + failure.Message
			}
			return out, &failure
		}
		readings = append(readings, r)
		out.Prompts = append(out.Prompts, e.explain(ctx, pool, r))
	}
	if len(readings) == 2 {
		out.Parting = findParting(e.rendered(readings[0]), e.rendered(readings[1]), readings[0].hit.PageTokens)
	}
	out.Partial = pool.Partial()
	return out, nil
}

func (e Explainer) explain(ctx context.Context, pool inspect.Pool, r reading) Explanation {
	hit, reason := r.hit, r.hit.Reason()
	x := Explanation{
		API:           r.api,
		Tenant:        r.req.Tenant,
		DecodeNode:    hit.Node,
		PrefillNode:   hit.Through,
		PromptTokens:  int64(len(r.tokens)),
		PageTokens:    hit.PageTokens,
		Cached:        hit.Cached,
		Computed:      int64(len(r.tokens)) - hit.Cached.Total(),
		MatchedTokens: int64(hit.MatchedTokens()),
		MissReason:    miss.Name(reason),
	}
	if hit.Matched > 0 {
		id := hit.Keys[hit.Matched-1].ID()
		x.Key = hex.EncodeToString(id[:])
	}
	if reason != miss.None && (hit.Pages > 0 || hit.Tail.Tokens > 0) {
		x.End = e.rendered(r).place(hit.MatchedTokens())
	}
	sketch := cause.NewSketch(r.req.Tenant, r.req.CacheSalt, r.req.Prompt.Chat, r.tokens).On(hit.Fingerprint)
	sketch = sketch.With(cause.Match{Matched: hit.MatchedTokens(), Tokens: len(r.tokens), PageTokens: hit.PageTokens})
	if miss.Parted(reason) && hit.Pages > 0 {
		x.Cause = report.NewCause(e.Service.Causes.Find(sketch))
	}
	x.Why = x.words()
	if x.Cause == nil && miss.Parted(reason) {
		e.blameDate(ctx, pool, r, &x)
	}
	if x.Cause == nil && reason == miss.Cold && r.req.CacheSalt != "" {
		plain, err := pool.Probe(ctx, inspect.Prompt{Tokens: r.tokens, Tenant: r.req.Tenant})
		if err == nil && plain.MatchedTokens() > 0 && plain.Reason() != miss.Cold {
			x.Why += " Without its cache_salt, " + comma(plain.MatchedTokens()) + " tokens would match."
		}
	}
	if id, sent := e.Service.Causes.Sent(sketch); sent {
		if last, err := past(ctx, pool, id, false); err == nil {
			x.Last = &last
		}
	}
	return x
}

// Past explains a past request. It needs no model, so it also serves a stopped store.
func Past(ctx context.Context, pool inspect.Pool, q Request) (Response, error) {
	if strings.TrimSpace(q.ID) == "" {
		return Response{}, infer.Invalid("id", "must be that of a request or its response, such as req_… or chatcmpl-…, or the client's own")
	}
	var tenant *string
	if q.Tenant != "" {
		tenant = &q.Tenant
	}
	id, err := pool.FindRequest(ctx, q.ID, tenant)
	if err != nil {
		return Response{}, err
	}
	x, err := past(ctx, pool, id, true)
	return Response{Prompts: []Explanation{x}, Partial: pool.Partial()}, err
}

func past(ctx context.Context, pool inspect.Pool, id reqlog.ID, withPages bool) (Explanation, error) {
	p, err := pool.Past(ctx, id, withPages)
	x := Explanation{
		API:           p.API,
		Tenant:        p.Tenant,
		DecodeNode:    p.DecodeNode,
		PrefillNode:   p.PrefillNode,
		PromptTokens:  p.PromptTokens,
		PageTokens:    p.PageTokens,
		Cached:        p.Cached,
		Computed:      p.PromptTokens - p.Cached.Total(),
		MatchedTokens: p.MatchedTokens,
		MissReason:    p.MissReason,
		Cause:         p.Cause,
		Request:       &p.Request,
		Now:           p.Now,
	}
	x.Why = x.words()
	if p.Now != nil {
		x.Key = p.Now.Key
	}
	return x, err
}
