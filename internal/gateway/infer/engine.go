package infer

import (
	"context"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// Engine is the part of the gateway that depends on which engine the nodes run.
//
// For the built-in engine (builtin.go), the gateway renders and tokenises the prompt, and
// parses the reply. An external engine (external.go) does all of that itself.
type Engine interface {
	// Tokenizer returns the model's tokenizer. If the gateway has none, the error
	// tells the client that param is not supported.
	Tokenizer(param string) (*tokenizer.Tokenizer, error)

	// tokens returns the tokens of a request's prompt.
	tokens(ctx context.Context, req *Request) ([]int32, error)
	// prepare makes the engine's own checks of g.req, and fills in g.work.
	prepare(ctx context.Context, g *generation, contextLength int) (choiceRunner, error)
	// reportIsFinal says whether the cache report can no longer change after this event.
	reportIsFinal(event Event) bool
}

// choiceRunner generates the choices of one request.
type choiceRunner interface {
	// runChoice sends the events of one choice, and calls onToken after each.
	runChoice(ctx context.Context, choice int, onToken func()) error
}

func newEngine(model *Model, pool *nodepool.Pool) Engine {
	if model.External {
		return externalEngine{model: model, pool: pool}
	}
	return builtinEngine{model: model, pool: pool}
}

// ContextLength returns the built-in engine's context length. It is zero while that is
// unknown, and with an external engine.
func (c Caller) ContextLength() int {
	if engine, ok := c.Engine.(builtinEngine); ok {
		return engine.pool.ContextLength()
	}
	return 0
}
