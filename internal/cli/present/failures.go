package present

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
)

// mostCauses is how many of each report's causes of failure are shown. JSON has all.
const mostCauses = 10

// commonFailures returns the commonest causes of any of the reports.
func commonFailures(reports []report.Report) (causes []report.Failure) {
	for i, r := range reports {
		for _, f := range r.Failures[:min(len(r.Failures), mostCauses)] {
			if i == 0 || !slices.ContainsFunc(causes, f.SameCause) {
				causes = append(causes, f)
			}
		}
	}
	return causes
}

// failedOf counts a report's requests that failed for a cause.
func failedOf(r report.Report, cause report.Failure) int64 {
	if at := slices.IndexFunc(r.Failures, cause.SameCause); at >= 0 {
		return r.Failures[at].Requests
	}
	return 0
}

// failureLines returns the lines of a report's CSV that count its failures.
func failureLines(reports []report.Report) (lines [][]string) {
	for _, cause := range commonFailures(reports) {
		line := []string{fmt.Sprintf("failed_%d: %s", cause.Status, cause.Cause)}
		for _, r := range reports {
			line = append(line, strconv.FormatInt(failedOf(r, cause), 10))
		}
		lines = append(lines, line)
	}
	return lines
}

// failures prints a table of the causes of failure under the reports, if any request failed.
func (p *Printer) failures(format Format, reports []report.Report) {
	causes := commonFailures(reports)
	if len(causes) == 0 {
		return
	}
	var columns []column[report.Failure]
	add := func(title string, cell func(report.Failure) string) {
		columns = append(columns, column[report.Failure]{title: title, cell: cell})
	}
	for i, r := range reports {
		add([]string{"FAILED", "COMPARED"}[min(i, 1)], func(f report.Failure) string { return comma(failedOf(r, f)) })
	}
	add("STATUS", func(f report.Failure) string { return strconv.Itoa(f.Status) })
	add("LATEST ID", func(f report.Failure) string { return f.Latest })
	add("CAUSE", func(f report.Failure) string { return f.Cause })
	p.Line("")
	list(p, format, columns, causes)
}
