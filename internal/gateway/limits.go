package gateway

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/ratelimit"
)

// This file applies tenants' rate limits to the routes that generate, and tells clients where they stand.

// rateLimitCode tells a tenant's own limit from a pool that is overloaded.
const rateLimitCode = "rate_limit_exceeded"

type passKey struct{}

// limit counts a request against its tenant's limits, until leave is called. It needs no body.
func (s *server) limit(x *exchange) (leave func(), err error) {
	pass, err := s.keys.limiter.Enter(x.req.Context(), x.tenant)
	if err != nil {
		return nil, s.refuse(x, err)
	}
	setStanding(x.w.Header(), pass.Standing)
	x.req = x.req.WithContext(context.WithValue(x.req.Context(), passKey{}, pass))
	return pass.Close, nil
}

// meter has a job's tokens charged to its tenant, if that has a limit on them.
func (s *server) meter(ctx context.Context, x *exchange, job *infer.Job) error {
	pass, _ := ctx.Value(passKey{}).(*ratelimit.Pass)
	if pass == nil || pass.Tokens.Limit == 0 {
		return nil
	}
	return s.refuse(x, job.Meter(ctx, pass))
}

// refuse turns a limiter's refusal into a 429 with its headers. It returns any other error as it is.
func (s *server) refuse(x *exchange, err error) error {
	refusal, ok := errors.AsType[*ratelimit.LimitError](err)
	if !ok {
		return err
	}
	header := x.w.Header()
	setStanding(header, refusal.Standing)
	header.Set("Retry-After", strconv.FormatInt(refusal.Seconds(), 10))
	// OpenAI's and Anthropic's SDKs prefer this one.
	header.Set("Retry-After-Ms", strconv.FormatInt(roundUp(refusal.Wait, time.Millisecond).Milliseconds(), 10))
	s.metrics.countRefusal(x.tenant, refusal.Name)
	return infer.Errorf(http.StatusTooManyRequests, rateLimitCode, "%v", refusal)
}

// setStanding writes OpenAI's headers and Anthropic's, for each limit that the tenant has.
func setStanding(header http.Header, standing ratelimit.Standing) {
	set := func(unit string, a ratelimit.Allowance) {
		if a.Limit == 0 {
			return
		}
		limit, remaining := strconv.FormatInt(a.Limit, 10), strconv.FormatInt(a.Remaining, 10)
		header.Set("X-Ratelimit-Limit-"+unit, limit)
		header.Set("X-Ratelimit-Remaining-"+unit, remaining)
		header.Set("X-Ratelimit-Reset-"+unit, roundUp(a.Reset, time.Millisecond).String())
		header.Set("Anthropic-Ratelimit-"+unit+"-Limit", limit)
		header.Set("Anthropic-Ratelimit-"+unit+"-Remaining", remaining)
		// The format drops the part of a second, so one is added to be late and not early.
		header.Set("Anthropic-Ratelimit-"+unit+"-Reset", time.Now().Add(a.Reset+time.Second).UTC().Format(time.RFC3339))
	}
	set("Requests", standing.Requests)
	set("Tokens", standing.Tokens)
}

func roundUp(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }

// markLongLived keeps the request's memory until its reply ends, unless its model leaves too little for the others.
func (s *server) markLongLived(x *exchange) error {
	if s.models.several() {
		return x.claim.MarkLongLivedFor(x.served.model.Name)
	}
	x.claim.MarkLongLived()
	return nil
}
