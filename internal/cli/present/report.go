package present

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cli/text"
	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
)

// Format is table, markdown, csv or json. For json, callers use Printer.JSON.
type Format string

// UnmarshalText reads a format's name in any letter case.
func (f *Format) UnmarshalText(name []byte) error {
	*f = Format(strings.ToLower(strings.TrimSpace(string(name))))
	if *f == "md" {
		*f = "markdown"
	}
	if !slices.Contains([]Format{"table", "markdown", "csv", "json"}, *f) {
		return fmt.Errorf("must be table, markdown, csv or json, not %q", name)
	}
	return nil
}

// Reports prints traffic reports side by side. Each has a sizing, which may be nil.
func (p *Printer) Reports(format Format, reports []report.Report, sizings []*sizing.Sizing) {
	columns := make([][]row, len(reports))
	for i, r := range reports {
		columns[i] = append(reportRows(r, reports), sizingRows(sizings[i], sizings)...)
	}
	if format == "csv" {
		p.reportsAsCSV(reports, columns)
		return
	}
	p.sideBySide(format, reports, columns)
}

// Sizings prints the reports' sizings as a table of their own, after an empty line. It prints nothing if all are nil.
func (p *Printer) Sizings(reports []report.Report, sizings []*sizing.Sizing) {
	columns := make([][]row, len(reports))
	for i := range reports {
		columns[i] = sizingRows(sizings[i], sizings)
	}
	if len(columns[0]) > 0 {
		p.Line("")
		p.sideBySide("table", reports, columns)
	}
}

// sideBySide prints a column of rows for each report.
func (p *Printer) sideBySide(format Format, reports []report.Report, columns [][]row) {
	header := []string{""}
	for _, r := range reports {
		header = append(header, clock(r.From)+" to "+clock(r.To))
	}
	var rows [][]string
	for n, first := range columns[0] {
		// A terminal cannot fold a cell, so each clause of a long one gets a line.
		lines := [][]string{append([]string{first.label}, make([]string, len(columns))...)}
		for i, column := range columns {
			clauses := []string{column[n].String()}
			if format == "table" {
				clauses = column[n].clauses()
			}
			for j, clause := range clauses {
				if j == len(lines) {
					lines = append(lines, make([]string, 1+len(columns)))
				}
				lines[j][1+i] = clause
			}
		}
		rows = append(rows, lines...)
	}
	p.rows(format, header, rows)
	p.failures(format, reports)
}

func (p *Printer) reportsAsCSV(reports []report.Report, columns [][]row) {
	header := []string{"metric", "value", "compared"}[:1+len(reports)]
	from := []string{"from"}
	to := []string{"to"}
	for _, r := range reports {
		from = append(from, r.From.Format(time.RFC3339))
		to = append(to, r.To.Format(time.RFC3339))
	}
	rows := [][]string{from, to}
	for n, first := range columns[0] {
		for part := range max(len(first.figures), 1) {
			line := []string{first.name}
			if first.parts != nil {
				line[0] += "_" + strings.ToLower(strings.ReplaceAll(first.parts[part], " ", "_"))
			}
			for _, column := range columns {
				line = append(line, column[n].words)
				if column[n].figures != nil && column[n].figures[part] != nil {
					line[len(line)-1] = strconv.FormatFloat(*column[n].figures[part], 'f', -1, 64)
				}
			}
			rows = append(rows, line)
		}
	}
	p.rows("csv", header, append(rows, failureLines(reports)...))
}

func (p *Printer) rows(format Format, header []string, rows [][]string) {
	escaped := func(row []string, escape func(string) string) []string {
		row = slices.Clone(row)
		for i := range row {
			row[i] = escape(row[i])
		}
		return row
	}
	all := append([][]string{header}, rows...)
	switch format {
	case "csv":
		for i := range all {
			all[i] = escaped(all[i], text.Cell)
		}
		p.Err = cmp.Or(p.Err, csv.NewWriter(p.w).WriteAll(all))
	case "markdown":
		for i, row := range all {
			p.write("| " + strings.Join(escaped(row, text.Markdown), " | ") + " |\n")
			if i == 0 {
				p.write(strings.Repeat("|---", len(row)) + "|\n")
			}
		}
	default:
		p.Table(header, rows)
	}
}
