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
	Format       present.Format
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
	// Sizing is nil if it was not wanted, or if the gateway is of an earlier release.
	Sizing *inspect.Sizing `json:"sizing"`
}

func (r sizedReport) Missing() error {
	if r.Sizing == nil {
		return r.Report.Missing()
	}
	return cmp.Or(r.Report.Missing(), r.Sizing.Missing())
}

func printReports(p *present.Printer, format present.Format, all ...sizedReport) {
	reports := make([]report.Report, len(all))
	sizings := make([]*sizing.Sizing, len(all))
	for i, r := range all {
		reports[i] = r.Report.Report
		if r.Sizing != nil {
			sizings[i] = &r.Sizing.Sizing
		}
	}
	p.Reports(format, reports, sizings)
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
	closeAll, err := s.open(ctx, logOnly)
	if err != nil {
		return err
	}
	defer closeAll()
	r, err := fetchReport(ctx, &s, q, sized)
	if err != nil {
		return err
	}
	if compare == "" {
		return s.printPartial(r, func(p *present.Printer) { printReports(p, q.Format, r) })
	}
	if !isRange {
		since = r.From.Add(-r.To.Sub(r.From)).Format(time.RFC3339Nano)
		until = r.From.Add(-time.Millisecond).Format(time.RFC3339Nano)
	}
	other, err := fetchReport(ctx, &s, LogQuery{Since: since, Until: until, Tenant: q.Tenant}, sized)
	if err != nil {
		return fmt.Errorf("--compare: %w", err)
	}
	return s.printPartial(comparison{r, other}, func(p *present.Printer) { printReports(p, q.Format, r, other) })
}

func fetchReport(ctx context.Context, s *Source, q LogQuery, sized bool) (r sizedReport, err error) {
	period, err := q.period()
	if err != nil {
		return r, err
	}
	r.Report, err = ask(ctx, s, get("/v1/report"), inspect.Pool.Report, inspect.ReportRequest{Period: period})
	warnOfDropped(r.LogStart)
	if err != nil || !sized {
		return r, err
	}
	route := endpoint{method: http.MethodGet, path: "/v1/sizing", slow: true}
	answer, err := ask(ctx, s, route, inspect.Pool.Sizing, exactly(r.From, r.To, period.Tenant))
	if err != nil && ctx.Err() == nil { // the rest of the report stands without it
		slog.Warn("leaving out what other cache sizes would have hit", "cause", err)
		return r, nil
	}
	r.Sizing = &answer
	return r, err
}

func warnOfDropped(logStart *time.Time) {
	if logStart != nil {
		slog.Warn("the log has dropped the period's oldest requests; a larger --request-log keeps more", "before", logStart.Local().Format(time.DateTime))
	}
}

// Requests lists the last requests of a period, at most limit of them.
func Requests(ctx context.Context, s Source, q LogQuery, limit int, onlyMisses bool) error {
	s.JSON = s.JSON || q.Format == "json"
	period, err := q.period()
	if err != nil {
		return err
	}
	closeAll, err := s.open(ctx, logOnly)
	if err != nil {
		return err
	}
	defer closeAll()
	r, err := ask(ctx, &s, get("/v1/requests"), inspect.Pool.Requests, inspect.RequestsRequest{Period: period, Limit: limit, Misses: onlyMisses})
	if err != nil {
		return err
	}
	return s.printPartial(r, func(p *present.Printer) { p.Requests(q.Format, r.Requests) })
}
