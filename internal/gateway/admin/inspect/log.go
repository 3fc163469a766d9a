package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
)

// read visits the entries of every store's log. It returns the time before which some
// store has dropped entries, if any has.
func (pool Pool) read(ctx context.Context, q reqlog.Query, visit func(reqlog.Entry) bool) (since time.Time, err error) {
	stores := pool.stores().only(func(p *Process) bool { return p.Err == nil })
	conns := make([]grpc.ClientConnInterface, len(stores))
	for i, p := range stores {
		conns[i] = p.Conn
	}
	keeping := len(pool.stores())
	for i, c := range reqlog.Read(ctx, conns, q, visit) {
		if status.Code(c.Err) == codes.FailedPrecondition {
			keeping--
			continue
		}
		stores[i].Err = statusMessage(c.Err)
		if c.Since.After(since) {
			since = c.Since
		}
	}
	if keeping == 0 {
		return since, kindError{ErrRefused, "there is no request log; it needs a store with --request-log above 0 among the gateway's --store"}
	}
	if missing := pool.stores().Partial(); len(missing.Unreachable) == keeping { // an empty answer would look like no traffic
		return since, fmt.Errorf("the request log is out of reach: %w", missing.Missing())
	}
	return since, ctx.Err()
}

func (pool Pool) entry(ctx context.Context, id reqlog.ID) (found reqlog.Entry, err error) {
	since, err := pool.read(ctx, reqlog.Query{ID: id}, func(e reqlog.Entry) bool {
		found = e
		return false
	})
	switch {
	case err != nil || found.GetRoute() != "":
		return found, err
	case id.Time().Before(since):
		return found, notFound("request %s is older than the log, which starts at %s", id, since.Format(time.RFC3339))
	}
	return found, notFound("the log has no request %s; one is added when it ends, if it was for a generation and had a valid key", id)
}

// Past is a request of the log, and its prompt's pages as they are now.
type Past struct {
	report.Request
	PageTokens int
	// Now is nil if none is found. Only a few are known by their ids, so more may be cached.
	Now *Prefix
}

// Past finds a request by its id.
func (pool Pool) Past(ctx context.Context, id reqlog.ID, withPages bool) (Past, error) {
	e, err := pool.entry(ctx, id)
	if err != nil {
		if errors.Is(err, ErrNotFound) {
			err = pool.withMissing(err)
		}
		return Past{}, err
	}
	past := Past{Request: report.NewRequest(e), PageTokens: int(e.Landmarks.GetPageTokens())}
	c := pool.newChain()
	if !withPages {
		return past, nil
	}
	err = c.followRequest(ctx, e)
	if err == nil {
		past.Now = new(c.describe())
	} else if errors.Is(err, ErrNotFound) {
		err = nil
	}
	return past, err
}

// Period is a time ago or a date at each end. It is the last 24 hours unless told.
type Period struct {
	Since  string  `json:"since,omitempty"`
	Until  string  `json:"until,omitempty"`
	Tenant *string `json:"tenant,omitempty"`
}

func (p Period) parse() (from, to time.Time, err error) {
	now := time.Now().Truncate(time.Millisecond)
	to, err = report.ParseMoment(cmp.Or(p.Until, "now"), now)
	if err != nil {
		return from, to, invalid("until: %v", err)
	}
	from = to.Add(-24 * time.Hour)
	if p.Since != "" {
		from, err = report.ParseMoment(p.Since, now)
		if err != nil {
			return from, to, invalid("since: %v", err)
		}
	}
	if !from.Before(to) {
		return from, to, invalid("the period starts at %s, which is not before its end at %s", from.Format(time.RFC3339), to.Format(time.RFC3339))
	}
	return from, to, nil
}
