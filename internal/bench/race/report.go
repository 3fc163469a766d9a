package main

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"github.com/terrace-kv/terrace/internal/cli/text"
)

const missing = "–"

func (u unit) format(v float64) string {
	switch {
	case u == share:
		return fmt.Sprintf("%.1f%%", 100*v)
	case u == seconds:
		return fmt.Sprintf("%.2f s", v)
	case u == nats:
		return fmt.Sprintf("%.4f nats", v)
	case v < 100:
		return fmt.Sprintf("%.1f tok/s", v)
	}
	return humanize.Comma(int64(math.Round(v))) + " tok/s"
}

func (u unit) lowerIsBetter() bool { return u == seconds || u == nats }

func (u unit) best(values []float64) float64 {
	if u.lowerIsBetter() {
		return slices.Min(values)
	}
	return slices.Max(values)
}

// ratio is how many times better Terrace is than the best peer. It is rounded down, so that a miss never reads as its target.
func (r *race) ratio(f figure) (ratio float64, ok bool) {
	var peers []float64
	for _, c := range r.contestants {
		if c.name != terraceName {
			peers = append(peers, r.samples[cell{c.name, f.title}]...)
		}
	}
	ours := r.samples[cell{terraceName, f.title}]
	if len(ours) == 0 || len(peers) == 0 || f.unit == share {
		return 0, false
	}
	ratio = f.unit.best(ours) / f.unit.best(peers)
	if f.unit.lowerIsBetter() {
		ratio = 1 / ratio
	}
	return math.Floor(100*ratio+1e-9) / 100, true
}

// row has a cell for each contestant, made from its samples.
func (r *race) row(f figure, show func([]float64) string) []string {
	row := []string{f.title}
	for _, c := range r.contestants {
		if values := r.samples[cell{c.name, f.title}]; len(values) > 0 {
			row = append(row, show(values))
		} else {
			row = append(row, missing)
		}
	}
	return row
}

func (r *race) result(f figure) []string {
	row := r.row(f, func(values []float64) string { return f.unit.format(f.unit.best(values)) })
	ratio, ok := r.ratio(f)
	shown, target := fmt.Sprintf("%.2f", ratio), ""
	if !ok {
		shown = missing
	} else if ratio < f.target {
		shown = "**" + shown + "**"
	}
	if f.target > 0 {
		target = fmt.Sprint(f.target)
	}
	return append(row, shown, target)
}

func (r *race) rounds(f figure) []string {
	return r.row(f, func(values []float64) string {
		var all []string
		for _, v := range values {
			all = append(all, f.unit.format(v))
		}
		return strings.Join(all, "; ")
	})
}

// markdown is the report. Paths shortens the folders in commands.
func (r *race) markdown(paths *strings.Replacer) string {
	var out strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&out, format, args...) }
	put("# Terrace and its peers\n\n%s with %s weights and 16-bit KV, on %d CPUs of %s. Measured on %s, in %s.\n",
		r.Model, r.Precision, runtime.NumCPU(), processor(), r.started.Format(time.DateOnly), time.Since(r.started).Round(time.Second))
	put("Each figure is its best round. A ratio is how many times better Terrace is than the best peer, in bold if under its target.\n")
	if len(r.failures) > 0 {
		put("\nThis run is incomplete, and its ratios cover only the peers that have a figure:\n\n")
	}
	for _, failure := range r.failures {
		put("- %s\n", text.Markdown(text.Plain(failure)))
	}
	header := []string{"Measure"}
	for _, c := range r.contestants {
		header = append(header, c.title)
	}
	var speeds, agents, accuracy, rounds [][]string
	for _, m := range r.measures {
		for _, f := range m.figures {
			switch m.load {
			case conversing:
				agents = append(agents, r.result(f))
			case noServer:
				accuracy = append(accuracy, r.result(f))
			default:
				speeds = append(speeds, r.result(f))
			}
			if f.target > 0 {
				rounds = append(rounds, r.rounds(f))
			}
		}
	}
	results := append(slices.Clone(header), "Ratio", "Target")
	put("%s", section("Speed", "", results, speeds))
	put("%s", section("Agent conversations", describeAgents(), results, agents))
	put("%s", section("Accuracy", "", results, accuracy))
	put("%s", section("Every round", "", header, rounds))
	put("%s", section("Settings", "", []string{"Server", "Measures", "Command"}, r.settings(paths)))
	return out.String()
}

func describeAgents() string {
	return fmt.Sprintf("%d conversations open cold with %d to %d tokens, and then take %d turns in all that each add %d to %d, one request at a time. "+
		"Each server has KV memory for %d tokens, and a RAM cache of %d MiB, which for vLLM is more KV memory. It restarts halfway, so %d of the turns resume after that.\n\n",
		conversations, leastOpening, mostOpening, conversations*laps*burst, leastSuffix, mostSuffix, agentKVTokens, ramMiB, conversations)
}

// settings has a row for each command of each contestant.
func (r *race) settings(paths *strings.Replacer) (rows [][]string) {
	for _, c := range r.contestants {
		for i, m := range r.measures {
			if m.load == noServer {
				continue
			}
			command := c.command(m.load)
			line := "`" + paths.Replace(strings.Join(slices.Concat(command.env, []string{c.programName()}, command.args), " ")) + "`"
			if i > 0 && rows[len(rows)-1][2] == line {
				rows[len(rows)-1][1] += ", " + m.name
			} else {
				rows = append(rows, []string{strings.TrimSpace(c.title + " " + c.version), m.name, line})
			}
		}
	}
	return rows
}

// section lines up its table, so that it reads well in a terminal too. Without rows it is empty.
func section(title, intro string, header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 1, ' ', 0)
	for _, row := range slices.Concat([][]string{header, slices.Repeat([]string{"---"}, len(header))}, rows) {
		_, _ = fmt.Fprintf(w, "| %s |\n", strings.Join(row, "\t| "))
	}
	_ = w.Flush() // a Builder never fails
	return "\n## " + title + "\n\n" + intro + table.String()
}

func processor() string {
	name := ""
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := fs.CPUInfo(); len(cpus) > 0 {
			name = fmt.Sprintf("%s (family %s, model %s)", cpus[0].ModelName, cpus[0].CPUFamily, cpus[0].Model)
		}
	}
	return cmp.Or(name, "an unknown processor")
}
