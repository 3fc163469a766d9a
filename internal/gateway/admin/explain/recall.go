package explain

import (
	"cmp"
	"context"
	"fmt"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
)

// vLLM's connector names its pages, so the gateway cannot derive their keys
// from a body. There a body stands for the last request that had its prompt.

var errNotRecalled = fmt.Errorf("%w: with --engine vllm, a body stands for the last request with its prompt, "+
	"and this gateway remembers none for that tenant; send the request first", inspect.ErrNotFound)

// recall returns the id of the last request that this gateway served with a body's prompt.
func (e Explainer) recall(ctx context.Context, pool inspect.Pool, body, api, tenant string) (reqlog.ID, error) {
	data := []byte(body)
	apis, err := e.apisFor(ctx, data, api)
	if err != nil {
		return reqlog.ID{}, err
	}
	var failure error
	understood := false
	for _, api := range apis {
		req, err := e.parse(ctx, data, api, tenant)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		sketch, err := e.Service.Sketch(ctx, req)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		understood = true
		for _, process := range pool {
			if id, sent := e.Service.Causes.Sent(sketch.On(process.Node.GetFingerprint())); sent {
				return id, nil
			}
		}
	}
	if understood {
		return reqlog.ID{}, errNotRecalled
	}
	return reqlog.ID{}, failure
}

func (e Explainer) explainRecalled(ctx context.Context, pool inspect.Pool, q Request) (Response, error) {
	id, err := e.recall(ctx, pool, q.Bodies[0], q.API, q.Tenant)
	if err != nil {
		return Response{}, err
	}
	return Past(ctx, pool, Request{ID: id.String()})
}
