package present

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
)

// Dimensions are what usage can be split by, beside the tier.
var Dimensions = map[string]func(inspect.Usage) string{
	"group":   func(u inspect.Usage) string { return group(u.Kind) },
	"host":    func(u inspect.Usage) string { return u.Host },
	"process": func(u inspect.Usage) string { return u.Process },
	"tenant":  func(u inspect.Usage) string { return u.Tenant },
	"model":   func(u inspect.Usage) string { return model(u.Kind) },
}

func group(k inspect.Kind) string { return strings.TrimSuffix(k.Group+":"+k.Pool, ":") }

func model(k inspect.Kind) string {
	if k.Fingerprint == "" {
		return k.Model
	}
	return strings.TrimSpace(k.Model + " (" + k.Fingerprint + ")")
}

// Stats prints each process's tiers, and then the usage by group, host, tenant and model.
func (p *Printer) Stats(stats inspect.Stats) {
	var rows [][]string
	for _, t := range stats.Tiers {
		rows = append(rows, []string{
			t.Process, t.Tier, size(t.CapacityBytes), size(t.CachedBytes), size(t.PinnedBytes), size(t.InUseBytes - t.PinnedBytes), size(t.FreeBytes),
			comma(t.Pages), comma(t.Hits), comma(t.Evictions),
		})
	}
	// What JSON calls hits includes the reads of hand-offs, which are a hit for no request.
	p.Table([]string{"PROCESS", "TIER", "CAPACITY", "CACHED", "PINNED", "IN USE", "FREE", "PAGES", "READS", "EVICTIONS"}, rows)
	for _, by := range []string{"group", "host", "tenant", "model"} {
		if len(stats.Usage) > 0 {
			p.Line("")
			p.Usage(stats, by)
		}
	}
}

// Usage prints one table, with a row for each tier and each mix of some Dimensions.
func (p *Printer) Usage(stats inspect.Stats, by ...string) {
	type sum struct {
		names []string
		inspect.Usage
	}
	sums := map[string]*sum{}
	for _, u := range stats.Usage {
		var names []string
		for _, dimension := range by {
			names = append(names, orNone(Dimensions[dimension](u)))
		}
		key := fmt.Sprintf("%q %s", names, u.Tier)
		if sums[key] == nil {
			sums[key] = &sum{names, inspect.Usage{Tier: u.Tier}}
		}
		s := sums[key]
		s.Pages += u.Pages
		s.Bytes += u.Bytes
		s.HintedBytes += u.HintedBytes
		s.Hits += u.Hits
		s.Evictions += u.Evictions
		s.WindowlessPages += u.WindowlessPages
		s.WindowlessBytes += u.WindowlessBytes
	}
	order := []string{"device", "ram", "disk"}
	sorted := slices.SortedFunc(maps.Values(sums), func(a, b *sum) int {
		return cmp.Or(slices.Compare(a.names, b.names), slices.Index(order, a.Tier)-slices.Index(order, b.Tier))
	})
	header := append(strings.Fields(strings.ToUpper(strings.Join(by, " "))), "TIER", "BYTES", "PAGES", "READS", "EVICTIONS", "NO WINDOW")
	hinted := slices.ContainsFunc(stats.Usage, func(u inspect.Usage) bool { return u.HintedBytes > 0 })
	if hinted {
		header = append(header, "HINTED")
	}
	var rows [][]string
	for _, s := range sorted {
		windowless := "0"
		if s.WindowlessPages > 0 {
			windowless = comma(s.WindowlessPages) + " (" + size(s.WindowlessBytes) + ")"
		}
		cells := append(s.names, s.Tier, size(s.Bytes), comma(s.Pages), comma(s.Hits), comma(s.Evictions), windowless)
		if hinted {
			cells = append(cells, size(s.HintedBytes))
		}
		rows = append(rows, cells)
	}
	p.Table(header, rows)
}
