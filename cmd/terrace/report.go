package main

import (
	"context"

	"github.com/terrace-kv/terrace/internal/cli/manage"
	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
)

type periodFlags struct {
	Since  string          `env:"-" placeholder:"TIME" help:"The period's start: a time ago, such as 90m or 7d, or a date, such as 2026-03-14T09:30 (default: 24h before its end)."`
	Until  string          `env:"-" placeholder:"TIME" help:"Its end (default: now)."`
	Tenant manage.Selector `env:"-" placeholder:"NAME" help:"Only this tenant's requests. A - is the one without a name."`
}

func (f periodFlags) query() manage.LogQuery {
	return manage.LogQuery{Since: f.Since, Until: f.Until, Tenant: f.Tenant}
}

type logFlags struct {
	Period periodFlags    `embed:""`
	Format present.Format `default:"table" placeholder:"NAME" predictor:"format" help:"table, markdown, csv or json."`
	Source sourceFlags    `embed:""`
}

func (f logFlags) query() manage.LogQuery {
	q := f.Period.query()
	q.Format = f.Format
	return q
}

type reportCmd struct {
	Compare  string   `env:"-" placeholder:"PERIOD" help:"Show another period beside it: previous, for as long a one just before, or FROM..TO."`
	NoSizing bool     `env:"-" help:"Leave out what other cache sizes would have hit, which can take seconds."`
	Log      logFlags `embed:""`
}

func (c *reportCmd) Run(ctx context.Context) error {
	return manage.Report(ctx, c.Log.Source.config(), c.Log.query(), c.Compare, !c.NoSizing)
}

type traceCmd struct {
	Period periodFlags `embed:""`
	WarmUp string      `env:"-" placeholder:"TIME" help:"Also write the requests of so long before the period, such as 24h. They fill a replay's cache, and count in no rate."`
	Source sourceFlags `embed:""`
}

func (c *traceCmd) Run(ctx context.Context) error {
	return manage.Trace(ctx, c.Source.config(), c.Period.query(), c.WarmUp)
}

type requestsCmd struct {
	Misses bool     `env:"-" help:"Leave out those whose miss reason is none or new_suffix."`
	Limit  int      `env:"-" default:"20" help:"The most requests, up to 10000."`
	Log    logFlags `embed:""`
}

func (c *requestsCmd) Validate() error { return setting.Within("limit", c.Limit, 1, 10_000) }

func (c *requestsCmd) Run(ctx context.Context) error {
	return manage.Requests(ctx, c.Log.Source.config(), c.Log.query(), c.Limit, c.Misses)
}
