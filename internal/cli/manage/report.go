package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/exit"
	"github.com/terrace-kv/terrace/internal/cli/present"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
)

// LogQuery picks requests from the log, and says how to print them.
type LogQuery struct {
	// Since and Until are each a time ago, a date, or empty for the default.
	Since, Until string
	Tenant       Selector
	// These five are those of report.Filter.
	Model, Conversation, ID Selector
	Failed                  bool
	Status                  int
	// By names what to group by. Limit is the most groups, or without By the most requests.
	By     []string
	Limit  int
	Format present.Format
}

func (q LogQuery) selection() (inspect.Selection, report.By, error) {
	s := inspect.Selection{
		Filter: report.Filter{Model: string(q.Model), Conversation: string(q.Conversation), ID: string(q.ID), Failed: q.Failed, Status: q.Status},
		By:     strings.Join(q.By, ","),
		Limit:  q.Limit,
	}
	by, err := report.ParseBy(s.By)
	if err != nil {
		return s, by, exit.With(exit.Usage, fmt.Errorf("--by %w", err))
	}
	return s, by, nil
}

func (q LogQuery) period() (inspect.Period, error) {
	since, errSince := withZone(q.Since)
	until, errUntil := withZone(q.Until)
	return inspect.Period{Since: since, Until: until, Tenant: q.Tenant.tenant()}, exit.With(exit.Usage, cmp.Or(errSince, errUntil))
}

// withZone gives a date this machine's zone. A time ago stays as it is, to go by the gateway's clock.
func withZone(moment string) (string, error) {
	if _, err := report.ParseDuration(moment); err == nil || moment == "" || strings.EqualFold(moment, "now") {
		return moment, nil
	}
	t, err := report.ParseMoment(moment, time.Now())
	return t.Format(time.RFC3339Nano), err
}

// exactly returns a period that does not move with the clock.
func exactly(from, to time.Time, tenant *string) inspect.Period {
	return inspect.Period{Since: from.Format(time.RFC3339Nano), Until: to.Format(time.RFC3339Nano), Tenant: tenant}
}

// sizedReport is what report prints as JSON.
type sizedReport struct {
	inspect.Report
	// Sizing is nil if it was not wanted, or could not be had.
	Sizing *inspect.Sizing `json:"sizing"`
}

func (r sizedReport) Missing() error {
	if r.Sizing == nil {
		return r.Report.Missing()
	}
	return cmp.Or(r.Report.Missing(), r.Sizing.Missing())
}

// sizedReports is a period's report, and then any that it is compared with.
type sizedReports []sizedReport

// answer returns what is printed as JSON.
func (all sizedReports) answer() partial {
	if len(all) == 1 {
		return all[0]
	}
	return comparison{all[0], all[1]}
}

func (all sizedReports) split() (reports []report.Report, sizings []*sizing.Sizing) {
	sizings = make([]*sizing.Sizing, len(all))
	for i, r := range all {
		reports = append(reports, r.Report.Report)
		if r.Sizing != nil {
			sizings[i] = &r.Sizing.Sizing
		}
	}
	return reports, sizings
}

func (all sizedReports) print(p *present.Printer, format present.Format, by report.By) {
	groups := make([]present.PeriodGroups, len(all))
	for i, r := range all {
		groups[i] = present.PeriodGroups{From: r.From, To: r.To, Grouping: r.Grouping}
	}
	reports, sizings := all.split()
	switch {
	case by == report.By{}:
		p.Reports(format, reports, sizings)
	case format == "csv": // which holds one table
		p.Groups(format, by, groups...)
	default:
		p.Reports(format, reports, sizings)
		p.Line("")
		p.Groups(format, by, groups...)
	}
}

// addSizings fails only if ctx ends, since the rest of a report stands without its sizing.
func (all sizedReports) addSizings(ctx context.Context, s *Source, tenant *string) error {
	route := endpoint{method: http.MethodGet, path: "/v1/sizing", slow: true}
	for i, r := range all {
		answer, err := ask(ctx, s, route, inspect.Pool.Sizing, exactly(r.From, r.To, tenant))
		switch {
		case err == nil:
			all[i].Sizing = &answer
		case ctx.Err() != nil:
			return err
		default:
			slog.Warn("leaving out what other cache sizes would have hit", "cause", err)
		}
	}
	return nil
}

// comparison is what --compare prints as JSON.
type comparison struct {
	Period   sizedReport `json:"period"`
	Compared sizedReport `json:"compared"`
}

func (c comparison) Missing() error { return cmp.Or(c.Period.Missing(), c.Compared.Missing()) }

// Report shows a period's traffic. Compare is empty, or names a period to show beside it:
// "previous", or FROM..TO. With sized, it also says what other caches would have hit.
func Report(ctx context.Context, s Source, q LogQuery, compare string, sized bool) error {
	s.JSON = s.JSON || q.Format == "json"
	since, until, isRange := strings.Cut(compare, "..")
	if compare != "" && !isRange && !strings.EqualFold(compare, "previous") {
		return exit.With(exit.Usage, errors.New("--compare takes previous, or a period such as 48h..24h or 2026-03-01..2026-03-08"))
	}
	selection, by, err := q.selection()
	if err != nil {
		return err
	}
	closeAll, err := s.open(ctx, logOnly)
	if err != nil {
		return err
	}
	defer closeAll()
	r, err := fetchReport(ctx, &s, q)
	if err != nil {
		return err
	}
	all := sizedReports{r}
	if compare != "" {
		if !isRange {
			since = r.From.Add(-r.To.Sub(r.From)).Format(time.RFC3339Nano)
			until = r.From.Add(-time.Millisecond).Format(time.RFC3339Nano)
		}
		q.Since, q.Until = since, until
		other, err := fetchReport(ctx, &s, q)
		if err != nil {
			return fmt.Errorf("--compare: %w", err)
		}
		all = append(all, other)
	}

	show := func(p *present.Printer) { all.print(p, q.Format, by) }
	onlyGroups := !s.JSON && q.Format == "csv" && by != report.By{}
	// A sizing is of the pool's traffic or a tenant's, so it would not go with the other figures of a narrower report.
	if !sized || onlyGroups || selection.Filter != (report.Filter{}) {
		return s.printPartial(all.answer(), show)
	}
	if !s.JSON && q.Format == "table" { // a sizing can take seconds, so its reader gets the rest first
		if err := s.print(all.answer(), show); err != nil {
			return err
		}
		show = func(p *present.Printer) { p.Sizings(all.split()) }
	}
	if err := all.addSizings(ctx, &s, q.Tenant.tenant()); err != nil {
		return err
	}
	return s.printPartial(all.answer(), show)
}

func fetchReport(ctx context.Context, s *Source, q LogQuery) (r sizedReport, err error) {
	period, err := q.period()
	if err != nil {
		return r, err
	}
	selection, _, err := q.selection()
	if err != nil {
		return r, err
	}
	r.Report, err = ask(ctx, s, get("/v1/report"), inspect.Pool.Report, inspect.ReportRequest{Period: period, Selection: selection})
	warnOfDropped(r.LogStart)
	return r, err
}

func warnOfDropped(logStart *time.Time) {
	if logStart != nil {
		slog.Warn("the log has dropped the period's oldest requests; a larger --request-log keeps more", "before", logStart.Local().Format(time.DateTime))
	}
}

// Requests lists the last requests of a period, or their groups.
func Requests(ctx context.Context, s Source, q LogQuery, onlyMisses bool) error {
	s.JSON = s.JSON || q.Format == "json"
	period, err := q.period()
	if err != nil {
		return err
	}
	selection, by, err := q.selection()
	if err != nil {
		return err
	}
	closeAll, err := s.open(ctx, logOnly)
	if err != nil {
		return err
	}
	defer closeAll()
	r, err := ask(ctx, &s, get("/v1/requests"), inspect.Pool.Requests, inspect.RequestsRequest{Period: period, Selection: selection, Misses: onlyMisses})
	if err != nil {
		return err
	}
	return s.printPartial(r, func(p *present.Printer) {
		if by == (report.By{}) {
			p.Requests(q.Format, r.Requests)
		} else {
			p.Groups(q.Format, by, present.PeriodGroups{Grouping: r.Grouping})
		}
	})
}
