package main

import (
	"context"
	"errors"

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
	Period       periodFlags     `embed:""`
	Model        manage.Selector `env:"-" placeholder:"NAME" help:"Only the requests of the model with this served name or alias."`
	Conversation manage.Selector `env:"-" placeholder:"ID" help:"Only one conversation's, by its hash or by the id that its client gave it."`
	Failed       bool            `env:"-" help:"Only those that failed, or that their client left."`
	Status       int             `env:"-" placeholder:"N" help:"Only those with this HTTP status."`
	By           []string        `env:"-" placeholder:"NAME" help:"Add requests up by any of tenant, model and conversation."`
	Limit        int             `env:"-" default:"20" help:"The most requests or groups to list, up to 10000."`
	Format       present.Format  `default:"table" placeholder:"NAME" predictor:"format" help:"table, markdown, csv or json."`
	Source       sourceFlags     `embed:""`
}

func (f logFlags) Validate() error {
	if f.Status == 0 {
		return setting.Within("limit", f.Limit, 1, 10_000)
	}
	return errors.Join(setting.Within("limit", f.Limit, 1, 10_000), setting.Within("status", f.Status, 100, 599))
}

func (f logFlags) query() manage.LogQuery {
	q := f.Period.query()
	q.Model = f.Model
	q.Conversation = f.Conversation
	q.Failed = f.Failed
	q.Status = f.Status
	q.By = f.By
	q.Limit = f.Limit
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
	Misses bool            `env:"-" help:"Leave out those whose miss reason is none or new_suffix."`
	ID     manage.Selector `name:"id" env:"-" placeholder:"ID" help:"Only the requests with this id: Terrace's, a response's, the client's or a trace's. It searches the whole log."`
	Log    logFlags        `embed:""`
}

func (c *requestsCmd) Run(ctx context.Context) error {
	q := c.Log.query()
	q.ID = c.ID
	return manage.Requests(ctx, c.Log.Source.config(), q, c.Misses)
}
