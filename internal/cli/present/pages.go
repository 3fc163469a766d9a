package present

import (
	"fmt"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
)

// Listing prints a long list as its parts arrive, as tables or as one JSON object.
type Listing[T any] struct {
	*Printer
	AsJSON bool
	Count  int

	field  string
	header []string
	rows   func(T) [][]string
}

// Add prints a part.
func (l *Listing[T]) Add(items []T) {
	var rows [][]string
	for i, item := range items {
		if !l.AsJSON {
			rows = append(rows, l.rows(item)...)
			continue
		}
		if l.Count+i == 0 {
			l.write(fmt.Sprintf("{\n  %q: [\n    ", l.field))
		} else {
			l.write(",\n    ")
		}
		l.encode(item, "    ")
	}
	l.Count += len(items)
	if len(rows) > 0 {
		l.Table(l.header, rows)
		l.header = nil
	}
}

// End follows the last part.
func (l *Listing[T]) End(more inspect.More) {
	if !l.AsJSON {
		return
	}
	if l.Count == 0 {
		l.write(fmt.Sprintf("{\n  %q: [", l.field))
	}
	l.write(fmt.Sprintf("\n  ],\n  \"next\": %q,\n  \"unreachable\": ", more.Next))
	l.encode(append([]inspect.Unreachable{}, more.Unreachable...), "  ")
	l.write("\n}\n")
}

// Pages starts a list of pages.
func (p *Printer) Pages(asJSON bool) *Listing[inspect.Page] {
	return &Listing[inspect.Page]{
		Printer: p, AsJSON: asJSON, field: "pages",
		header: []string{"KEY", "PROCESS", "TIERS", "GROUP", "TOKENS", "SIZE", "TENANT", "MODEL", "USED", "PINNED UNTIL"},
		rows: func(g inspect.Page) [][]string {
			tokens := span(g.Depth, 1, g.PageTokens)
			if g.TailTokens > 0 {
				tokens = span(g.Depth*g.PageTokens, g.TailTokens, 1)
			}
			return [][]string{{
				short(g.Key), g.Process, strings.Join(g.Tiers, "+"), group(g.Kind), tokens, size(g.Bytes),
				orNone(g.Tenant), orNone(g.Model), ago(g.LastUsed), until(g.PinnedUntil),
			}}
		},
	}
}

// Pins starts a list of pins, each given by its last page.
func (p *Printer) Pins(asJSON bool) *Listing[inspect.Page] {
	return &Listing[inspect.Page]{
		Printer: p, AsJSON: asJSON, field: "pins",
		header: []string{"PREFIX", "PROCESS", "TOKENS", "TENANT", "MODEL", "PINNED UNTIL"},
		rows: func(last inspect.Page) [][]string {
			tokens := span(0, last.Depth+1, last.PageTokens)
			return [][]string{{short(last.Key), last.Process, tokens, orNone(last.Tenant), orNone(last.Model), until(last.PinnedUntil)}}
		},
	}
}

// maxIndent keeps a line short, where a conversation has forked at hundreds of turns.
const maxIndent = 16

// Tree starts a list of branches.
func (p *Printer) Tree(asJSON bool) *Listing[inspect.Branch] {
	return &Listing[inspect.Branch]{
		Printer: p, AsJSON: asJSON, field: "branches", rows: branchRows,
		header: []string{"PREFIX", "TOKENS", "SIZE", "TOTAL", "CHAINS", "PAGES", "WINDOWS AT", "USED", "NOTES"},
	}
}

func branchRows(b inspect.Branch) [][]string {
	indent := ""
	if b.Level > maxIndent {
		indent = fmt.Sprintf("%*d└ ", 2*(maxIndent-1), b.Level)
	} else if b.Level > 0 {
		indent = strings.Repeat("  ", b.Level-1) + "└ "
	}
	if b.Omitted > 0 {
		var note string
		if b.TotalPinnedPages > 0 {
			note = count(b.TotalPinnedPages, "pinned page") + ", see terrace cache pins"
		}
		return [][]string{{indent + comma(b.Omitted) + " more", "", "", size(b.TotalBytes), comma(b.Leaves), "", "", "", note}}
	}
	var notes []string
	if b.Level == 0 {
		notes = append(notes, b.Process)
		if b.Tenant != "" {
			notes = append(notes, "tenant "+b.Tenant)
		}
		if b.Model != "" {
			notes = append(notes, strings.TrimSpace(b.Model+" "+b.Pool))
		}
	}
	if b.After != "" {
		notes = append(notes, "after "+short(b.After))
	}
	if b.PinnedPages == b.Pages {
		notes = append(notes, comma(b.PinnedPages)+" pinned")
	} else if b.PinnedPages > 0 {
		notes = append(notes, fmt.Sprintf("%s of %s pinned, up to %s", comma(b.PinnedPages), count(b.Pages, "page"), short(b.PinnedKey)))
	}
	return [][]string{{
		indent + short(b.Key), span(b.Depth, b.Pages, b.PageTokens), size(b.Bytes), size(b.TotalBytes), comma(b.Leaves), tiers(b.Tiers),
		lengths(b.WindowEnds, b.Windows, 3, b.PageTokens), ago(b.LastUsed), strings.Join(notes, ", "),
	}}
}

// lengths shows at most the last few of pages, and how many of the total are left out.
func lengths[N number](pages []N, total, most, pageTokens int) string {
	var parts []string
	pages = pages[max(len(pages)-most, 0):]
	if total > len(pages) {
		parts = append(parts, fmt.Sprintf("(%s more)", comma(total-len(pages))))
	}
	for _, n := range pages {
		parts = append(parts, length(n, pageTokens))
	}
	return orNone(strings.Join(parts, " "))
}

// Prefix prints where a prefix's pages are.
func (p *Printer) Prefix(x inspect.Prefix) {
	facts := [][]string{
		{"Key", x.Key}, {"Tenant", orNone(x.Tenant)}, {"Model", orNone(model(x.Kind))},
		{"Tokens", fmt.Sprintf("%s, of which a request could use %s", length(x.Pages, x.PageTokens), length(x.Usable, x.PageTokens))},
		{"Size", size(x.Bytes)}, {"Used", ago(x.LastUsed)}, {"Forks at", lengths(x.Forks, len(x.Forks), 12, x.PageTokens)},
	}
	if x.Windows != nil {
		facts = append(facts, []string{"Windows at", lengths(x.Windows, len(x.Windows), 12, x.PageTokens)})
	}
	p.Table(nil, facts)
	p.Line("")
	var rows [][]string
	for _, run := range x.Runs {
		places := strings.Join(run.Places, ", ")
		if places == "" {
			places = "not cached"
		}
		rows = append(rows, []string{span(run.Depth, run.Pages, x.PageTokens), comma(run.Pages), places, until(run.PinnedUntil)})
	}
	p.Table([]string{"TOKENS", "PAGES", "WHERE", "PINNED UNTIL"}, rows)
}

// Pinned prints what a pin keeps.
func (p *Printer) Pinned(x inspect.Pinned) {
	what := count(x.Pages, "page")
	if x.Snapshot {
		what += " and a state snapshot"
	} else if x.WindowPages > 0 {
		what += " and " + count(x.WindowPages, "window page")
	}
	p.Line("Pinned %s (%s) of prefix %s until %s.", what, size(x.Bytes), short(x.Key), clock(x.Until))
	if x.Unstored > 0 {
		p.Line("No store has its other %s.", count(x.Unstored, "page"))
	}
}

// Removed prints what was evicted or unpinned. The verb is evict or unpin.
func (p *Printer) Removed(x inspect.Removed, verb, pastTense string) {
	var rows [][]string
	var total inspect.Removal
	for _, r := range x.Processes {
		rows = append(rows, []string{r.Process, comma(r.Pages), size(r.Bytes), comma(r.Pinned), comma(r.InUse)})
		total.Pages += r.Pages
		total.Bytes += r.Bytes
		total.Pinned += r.Pinned
		total.InUse += r.InUse
	}
	header := []string{"PROCESS", "PAGES", "SIZE", "LEFT PINNED", "LEFT IN USE"}
	if total.Pinned+total.InUse == 0 {
		header = header[:3]
	}
	for i := range rows {
		rows[i] = rows[i][:len(header)]
	}
	if len(rows) > 0 {
		p.Table(header, rows)
	}
	did := pastTense
	if x.DryRun {
		did = "Would " + verb
	}
	p.Line("%s %s (%s).", did, count(total.Pages, "page"), size(total.Bytes))
	switch {
	case len(rows) == 0 && verb == "unpin":
		p.Line("No pin of its own fits; terrace cache pins lists what is pinned.")
	case x.Shared > 0:
		p.Line("Tokens %s stay, since others share them.", span(0, x.Shared, x.PageTokens))
	case len(rows) == 0:
		p.Line("No page fits; terrace cache stats lists the tenants and models.")
	}
	if total.Pinned > 0 {
		p.Line("Pinned pages stay until terrace cache unpin.")
	}
}

// Verified prints the result of a whole check.
func (p *Printer) Verified(x inspect.Verified) {
	p.Pages(false).Add(x.Damaged)
	p.Line("Checked %s copies of pages (%s): %s damaged.", comma(x.Checked), size(x.Bytes), comma(len(x.Damaged)))
	if x.Skipped > 0 {
		p.Line("Skipped %s that are being written, or have no checksum yet.", comma(x.Skipped))
	}
}
