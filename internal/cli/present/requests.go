package present

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
)

// column is one of a list's. An empty cell is shown as a dash, except in CSV.
type column[T any] struct {
	// title heads it in a table, and name in CSV. One without a title is only in CSV.
	title, name string
	cell        func(T) string
}

func list[T any](p *Printer, format Format, columns []column[T], items []T) {
	var header []string
	rows := make([][]string, len(items))
	for _, c := range columns {
		head, empty := c.title, none
		if format == "csv" {
			head, empty = c.name, ""
		}
		if head == "" {
			continue
		}
		header = append(header, head)
		for i, item := range items {
			rows[i] = append(rows[i], cmp.Or(c.cell(item), empty))
		}
	}
	p.rows(format, header, rows)
}

func (f Format) time(t time.Time) string {
	if f == "csv" {
		return t.Format(time.RFC3339Nano)
	}
	return clock(t)
}

func (f Format) integer(n int64) string {
	if f == "csv" {
		return strconv.FormatInt(n, 10)
	}
	return comma(n)
}

func millis(seconds float64) string { return fmt.Sprintf("%.3f", seconds) }

// Requests prints requests of the log. A table has the last columns only where they tell something.
func (p *Printer) Requests(format Format, requests []report.Request) {
	type request = report.Request
	optional := func(title, name string, cell func(request) string, usual string) column[request] {
		if !slices.ContainsFunc(requests, func(r request) bool { return cell(r) != usual }) {
			title = ""
		}
		return column[request]{title, name, cell}
	}
	firstModel := ""
	if len(requests) > 0 {
		firstModel = requests[0].Model
	}
	list(p, format, []column[request]{
		{"ID", "id", func(r request) string { return r.ID }},
		{"TIME", "time", func(r request) string { return format.time(r.Time) }},
		{"API", "api", func(r request) string { return r.API }},
		{"STATUS", "status", func(r request) string { return strconv.Itoa(r.Status) }},
		{"TENANT", "tenant", func(r request) string { return r.Tenant }},
		{"PROMPT", "prompt_tokens", func(r request) string { return format.integer(r.PromptTokens) }},
		{"CACHED", "cached_tokens", func(r request) string { return format.integer(r.Cached.Total()) }},
		{"OUTPUT", "output_tokens", func(r request) string { return format.integer(r.OutputTokens) }},
		{"FIRST TOKEN, S", "first_token_seconds", firstToken},
		{"TOTAL, S", "total_seconds", func(r request) string { return millis(r.TotalSeconds) }},
		{"MISS REASON", "miss_reason", func(r request) string { return r.MissReason }},
		{"DIFFERENCE", "difference", difference},
		optional("MODEL", "model", func(r request) string { return r.Model }, firstModel),
		optional("CONVERSATION", "conversation", func(r request) string { return r.Conversation }, ""),
		optional("CLIENT ID", "client_request_id", func(r request) string { return r.ClientRequestID }, ""),
		{"", "trace_id", func(r request) string { return r.TraceID }},
		optional("FAILURE", "failure", func(r request) string { return r.Failure }, ""),
	}, requests)
}

func firstToken(r report.Request) string {
	if r.OutputTokens == 0 {
		return ""
	}
	return millis(r.FirstTokenSeconds)
}

func difference(r report.Request) string {
	if r.Cause == nil {
		return ""
	}
	return r.Cause.Difference
}

// PeriodGroups are the groups of one period. Its ends are needed only beside another's.
type PeriodGroups struct {
	From, To time.Time
	report.Grouping
}

// groupRow is a group, or the rest of its period's.
type groupRow struct {
	report.Group
	period *PeriodGroups
}

// restName stands for the groups past the limit.
const restName = "(the rest)"

// Groups prints a row for each group of each period.
func (p *Printer) Groups(format Format, by report.By, periods ...PeriodGroups) {
	var rows []groupRow
	for _, period := range periods {
		for _, group := range period.Groups {
			rows = append(rows, groupRow{group, &period})
		}
		if period.Rest != nil {
			rows = append(rows, groupRow{*period.Rest, &period})
		}
	}
	var columns []column[groupRow]
	add := func(title, name string, cell func(groupRow) string) {
		columns = append(columns, column[groupRow]{title, name, cell})
	}
	if len(periods) > 1 {
		add("FROM", "from", func(g groupRow) string { return format.time(g.period.From) })
		add("TO", "to", func(g groupRow) string { return format.time(g.period.To) })
	}
	orRest := func(name *string) string { return *cmp.Or(name, new(restName)) }
	if by.Tenant {
		add("TENANT", "tenant", func(g groupRow) string { return orRest(g.Tenant) })
	}
	if by.Model {
		add("MODEL", "model", func(g groupRow) string { return orRest(g.Model) })
	}
	if by.Conversation {
		add("CONVERSATION", "conversation", func(g groupRow) string { return orRest(g.Conversation) })
	}
	add("REQUESTS", "requests", func(g groupRow) string { return format.integer(g.Requests) })
	add("FAILED", "failed", func(g groupRow) string { return format.integer(g.Failed) })
	add("PROMPT", "prompt_tokens", func(g groupRow) string { return format.integer(g.Tokens.Input) })
	add("CACHED", "cached_tokens", func(g groupRow) string { return format.integer(g.Tokens.Cached) })
	add("OUTPUT", "output_tokens", func(g groupRow) string { return format.integer(g.Tokens.Output) })
	add("HIT RATE", "hit_rate", func(g groupRow) string { return format.share(g.HitRate) })
	add("QUEUE P95, S", "queue_seconds_p95", func(g groupRow) string { return p95(g.Queue) })
	add("FIRST TOKEN P95, S", "first_token_seconds_p95", func(g groupRow) string { return p95(g.FirstToken) })
	add("", "first", func(g groupRow) string { return format.time(g.First) })
	add("LAST", "last", func(g groupRow) string { return format.time(g.Last) })
	add("LATEST ID", "latest", func(g groupRow) string { return g.Latest })
	list(p, format, columns, rows)
}

func (f Format) share(v *float64) string {
	switch {
	case v == nil:
		return ""
	case f == "csv":
		return strconv.FormatFloat(*v, 'f', -1, 64)
	}
	return percent(*v)
}

func p95(s *report.Spread) string {
	if s == nil {
		return ""
	}
	return millis(s.P95)
}
