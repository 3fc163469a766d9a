package inspect

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore/miss"
)

// This file answers questions about a period's requests.

const maxPoints = 1000

// Selection says which requests of a period to take, and how to divide them.
type Selection struct {
	report.Filter
	// By is a list of tenant, model and conversation, or empty for no groups.
	By string `json:"by,omitempty"`
	// Limit is the most groups, or without By the most requests.
	Limit int `json:"limit,omitempty"`
}

func (s Selection) parse() (by report.By, limit int, err error) {
	if s.Limit < 0 || s.Limit > maxLimit {
		return by, 0, invalid("the limit must be from 1 to %d, not %d", maxLimit, s.Limit)
	}
	if s.Status != 0 && (s.Status < http.StatusContinue || s.Status > 599) {
		return by, 0, invalid("the status must be from 100 to 599, not %d", s.Status)
	}
	by, err = report.ParseBy(s.By)
	if err != nil {
		return by, 0, invalid("by %v", err)
	}
	return by, cmp.Or(s.Limit, defaultLimit), nil
}

// isRequest reports whether an entry is of one request.
func isRequest(e reqlog.Entry) bool { return e.Route != "" && e.Count == 0 }

// ReportRequest asks for a traffic report, with so many Points in its series.
type ReportRequest struct {
	Period
	Selection
	Points int `json:"points,omitempty"`
}

// Report is a traffic report. Its groups are those with the most requests.
type Report struct {
	report.Report
	report.Grouping
	// LogStart is set if entries of the period have been dropped: those before it.
	LogStart *time.Time `json:"log_start"`
	Partial
}

// Report reads the stores' logs. For groups it reads them twice, so that it need not hold every group.
func (pool Pool) Report(ctx context.Context, q ReportRequest) (Report, error) {
	from, to, err := q.Period.parse()
	if err != nil {
		return Report{}, err
	}
	by, limit, err := q.Selection.parse()
	if err != nil {
		return Report{}, err
	}
	if q.Points < 0 || q.Points > maxPoints {
		return Report{}, invalid("points must be from 0 to %d, not %d", maxPoints, q.Points)
	}
	picks := q.Matcher(q.Tenant)
	grouped := func(e reqlog.Entry) bool {
		return by != report.By{} && isRequest(e) && e.ID.Time().UnixMilli() >= from.UnixMilli() && picks(e)
	}
	b := report.NewBuilder(from, to, picks, q.Points)
	ranking := report.NewRanking(by)
	since, err := pool.read(ctx, reqlog.Query{From: from.Add(-report.SampleLife), To: to}, func(e reqlog.Entry) bool {
		b.Add(e)
		if grouped(e) {
			ranking.Add(e)
		}
		return true
	})
	out := Report{Report: b.Report()}
	if since.After(from) {
		out.LogStart = &since
	}
	if err == nil && by != (report.By{}) {
		grouper := ranking.Grouper(limit)
		_, err = pool.read(ctx, reqlog.Query{From: from, To: to}, func(e reqlog.Entry) bool {
			if grouped(e) {
				grouper.Add(e)
			}
			return true
		})
		out.Grouping = grouper.Largest()
	}
	out.Partial = pool.stores().Partial()
	return out, err
}

// RequestsRequest asks for the last requests of a period that asked for a generation. A filter on
// failures or on an id takes those of every route. With an id, the period is by default the whole log.
type RequestsRequest struct {
	Period
	Selection
	// Misses leaves out those that hit all that they could have.
	Misses bool `json:"misses,omitempty"`
}

// Requests has the newest first. If groups were asked for, it has those with the newest requests instead.
type Requests struct {
	Requests []report.Request `json:"requests"`
	report.Grouping
	Partial
}

// Requests reads the stores' logs.
func (pool Pool) Requests(ctx context.Context, q RequestsRequest) (Requests, error) {
	query, err := q.query()
	if err != nil {
		return Requests{}, err
	}
	by, limit, err := q.Selection.parse()
	if err != nil {
		return Requests{}, err
	}
	picks := q.Matcher(q.Tenant)
	anyRoute := q.Failed || q.Status != 0 || q.ID != ""
	out := Requests{Requests: []report.Request{}}
	grouper := report.NewGrouper(by, limit)
	_, err = pool.read(ctx, query, func(e reqlog.Entry) bool {
		missed := e.MissReason != 0 && e.MissReason != miss.None && e.MissReason != miss.NewSuffix
		switch {
		case !isRequest(e), !anyRoute && !report.Generates(e.Route), q.Misses && !missed, !picks(e):
		case by == report.By{}:
			out.Requests = append(out.Requests, report.NewRequest(e))
		default:
			grouper.Add(e)
		}
		return len(out.Requests) < limit
	})
	out.Grouping = grouper.Newest()
	out.Partial = pool.stores().Partial()
	return out, err
}

// query returns the part of the log that can have the answer.
func (q RequestsRequest) query() (reqlog.Query, error) {
	from, to, err := q.Period.parse()
	if q.ID != "" && q.Since == "" {
		from = time.Time{}
	}
	return reqlog.Query{From: from, To: to, NewestFirst: true}, err
}

// FindRequest returns the log's id of a request, given that id, its response's, its client's or its
// trace's. Of several that fit, it takes the newest. The tenant may be nil.
func (pool Pool) FindRequest(ctx context.Context, name string, tenant *string) (reqlog.ID, error) {
	name = strings.TrimSpace(name)
	id, isOwn := reqlog.ParseID(name)
	if isOwn {
		if _, err := pool.entry(ctx, id); !errors.Is(err, ErrNotFound) {
			return id, err
		}
	}
	// A client's id may look like one of the log's own.
	found, err := pool.Requests(ctx, RequestsRequest{Period: Period{Tenant: tenant}, Selection: Selection{Filter: report.Filter{ID: name}, Limit: 1}})
	switch {
	case err != nil:
		return id, err
	case len(found.Requests) > 0:
		id, _ = reqlog.ParseID(found.Requests[0].ID)
	case !isOwn:
		return id, pool.withMissing(notFound("the log has no request to which a client or a trace gave the id %.80q", name))
	}
	return id, nil
}
