package explain

import (
	"context"
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
)

// datesTried is how many days back a prompt is tried, which covers a long weekend.
const datesTried = 4

// blameDate gives the date as the cause, if the prompt would match more as it was rendered on a
// recent day. That needs no memory of an earlier request, so it works on any gateway.
func (e Explainer) blameDate(ctx context.Context, pool inspect.Pool, r reading, x *Explanation) {
	if r.req.Prompt.Chat == nil || r.req.Prompt.Chat.PrintedDate == "" {
		return
	}
	for days := 1; days <= datesTried; days++ {
		conversation := *r.req.Prompt.Chat
		conversation.Date = time.Now().AddDate(0, 0, -days)
		req := *r.req
		req.Prompt.Chat = &conversation
		tokens, err := e.Service.Tokens(ctx, &req)
		if err != nil {
			return
		}
		then, err := pool.Probe(ctx, inspect.Prompt{Tokens: tokens, Tenant: req.Tenant, Salt: req.CacheSalt})
		if err == nil && then.MatchedTokens() > r.hit.MatchedTokens() {
			x.Cause = &report.Cause{Difference: "date", Time: conversation.Date}
			x.Why += fmt.Sprintf(" The chat template prints the date. With that of %s, %s tokens would match.",
				conversation.Date.Format(time.DateOnly), comma(then.MatchedTokens()))
			return
		}
	}
}
