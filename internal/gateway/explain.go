package gateway

import (
	"context"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/admin/explain"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/api/openai"
	"github.com/terrace-kv/terrace/internal/gateway/api/responses"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file gives the cache commands a body's prompt, as the model that the body names would have it.

// explainParsers has each API's parser under its name.
func explainParsers(memory *responses.Memory) map[string]explain.Parser {
	return map[string]explain.Parser{
		"chat":        explainParser(openai.ParseChat),
		"completions": explainParser(openai.ParseCompletion),
		"messages":    explainParser(anthropic.Parse),
		"responses":   explainParser(memory.Parse),
	}
}

// explainParser adapts an API's parser for explain, which needs no encoder.
func explainParser[E any](parse func([]byte, infer.Caller) (*infer.Request, E, error)) explain.Parser {
	return func(body []byte, caller infer.Caller) (*infer.Request, error) {
		req, _, err := parse(body, caller)
		return req, err
	}
}

// explainerFor returns the explainer of a body's model, and the processes that can have its pages.
func (s *server) explainerFor(body, tenant string, pool inspect.Pool) (explain.Explainer, inspect.Pool) {
	m := s.modelFor([]byte(body), tenant)
	foreign := func(p *inspect.Process) bool {
		answered := p.Node.GetRole() != "" // which a store never is
		return answered && !m.pool.Fits(p.Node)
	}
	explainer := explain.Explainer{
		InspectorsGenerate: s.keys.current().inspectorsGenerate,
		Model:              m.model,
		Service:            m.service,
		RemotePrefillMin:   m.pool.RemotePrefillMin(),
		Parsers:            s.parsers,
	}
	return explainer, slices.DeleteFunc(slices.Clone(pool), foreign)
}

func (s *server) explain(pool inspect.Pool, ctx context.Context, q explain.Request) (explain.Response, error) {
	if len(q.Bodies) == 0 {
		return explain.Past(ctx, pool, q)
	}
	explainer, own := s.explainerFor(q.Bodies[0], q.Tenant, pool)
	if len(q.Bodies) == 2 {
		if other := s.modelFor([]byte(q.Bodies[1]), q.Tenant).model; other != explainer.Model {
			return explain.Response{}, infer.Invalid("bodies", "cannot be compared, since the first goes to the model %s and the second to %s", explainer.Model.Name, other.Name)
		}
	}
	return explainer.Explain(ctx, own, q)
}
