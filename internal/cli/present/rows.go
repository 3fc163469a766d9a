package present

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
)

// row is a line of the traffic report: some figures, or else words.
type row struct {
	label string
	// name is its name in a CSV file, where each of parts has a line of its own.
	name    string
	parts   []string
	figures []*float64
	formats []func(float64) string // one for each figure; the last also serves those after it
	words   string
	// sentences says that words are several, each of which gets a line in a table.
	sentences bool
}

func whole(v float64) string   { return comma(int64(math.Round(v))) }
func percent(v float64) string { return fmt.Sprintf("%.2f%%", 100*v) }

func decimal(v float64) string {
	if v < 1 {
		return fmt.Sprintf("%.3f", v)
	}
	return humanize.FormatFloat("#,###.##", v)
}

func rate(v float64) string { return humanize.FormatFloat("#,###.#", v) }

func duration(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	if d.Abs() < time.Minute {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func figures(label, name, parts string, format func(float64) string, values ...*float64) row {
	r := row{label: label, name: name, figures: values, formats: []func(float64) string{format}}
	if parts != "" {
		r.label, r.parts = label+": "+parts, strings.Split(parts, " / ")
	}
	return r
}

func counts(values ...int64) (all []*float64) {
	for _, v := range values {
		all = append(all, new(float64(v)))
	}
	return all
}

func percentiles(label, name string, format func(float64) string, s *report.Spread) row {
	if s == nil {
		return figures(label, name, "p50 / p95 / p99", format, nil, nil, nil)
	}
	return figures(label, name, "p50 / p95 / p99", format, &s.P50, &s.P95, &s.P99)
}

var reasons = []string{"none", "new_suffix", "cold", "diverged", "evicted", "window_evicted", "store_unavailable", "prompt_logprobs"}

// reportRows returns r's rows. Every report in beside gets the same labels, so that they line up.
func reportRows(r report.Report, beside []report.Report) []row {
	prompts := figures("Prompt tokens", "prompt_tokens", "mean / p95 / largest", whole, nil, nil, nil)
	if s := r.PromptTokens; s != nil {
		prompts.figures = []*float64{&s.Mean, &s.P95, &s.Max}
	}
	drafts := figures("Draft acceptance", "draft_acceptance", "length / rate", decimal, r.DraftAcceptLength, r.DraftAcceptRate)
	drafts.formats = append(drafts.formats, percent)
	requests := r.Requests
	cached := r.Cached
	tokens := r.Tokens
	rows := []row{
		{label: "Set-up", name: "setup", words: r.Setup},
		figures("Time", "seconds", "observed / active", duration, &r.SpanSeconds, &r.ActiveSeconds),
		figures("Requests", "requests", "Messages / Chat / Responses / count_tokens", whole, counts(requests["messages"], requests["chat"], requests["responses"], requests["count_tokens"])...),
		figures("Requests", "requests", "Completions / other", whole, counts(requests["completions"], requests["other"])...),
		figures("Generations", "generations", "", whole, counts(r.Generations)...),
		figures("Health checks", "health_checks", "", whole, counts(r.HealthChecks)...),
	}
	statuses := map[string]bool{}
	causes := map[string]bool{}
	for _, other := range beside {
		for status := range other.Statuses {
			statuses[status] = true
		}
		for cause := range other.Causes {
			causes[cause] = true
		}
	}
	statuses["200"] = true
	for _, status := range slices.Sorted(maps.Keys(statuses)) {
		rows = append(rows, figures("HTTP status "+status, "status_"+status, "", whole, counts(r.Statuses[status])...))
	}
	rows = append(rows, prompts,
		figures("Mean prompt tokens", "mean_prompt_tokens", "cached / uncached", whole, report.Ratio(tokens.Cached, r.Generations), report.Ratio(tokens.Uncached, r.Generations)),
		figures("Tokens", "tokens", "input / output / reasoning", whole, counts(tokens.Input, tokens.Output, tokens.Reasoning)...),
		figures("Token hit rate", "token_hit_rate", "", percent, r.HitRate),
		figures("Zero-hit generations", "zero_hit_generations", "", percent, r.ZeroHitRate),
		figures("Tokens hit", "tokens_hit", "device / ram / disk / peer", whole, counts(cached.Device, cached.RAM, cached.Disk, cached.Peer)...),
	)
	missed := func(label, name string, m *report.Misses) {
		if m == nil {
			m = new(report.Misses)
		}
		rows = append(rows, figures(label, name, "requests / tokens computed", whole, counts(m.Requests, m.Tokens)...))
	}
	for _, reason := range reasons {
		missed("Miss reason "+reason, "miss_"+reason, r.Misses[reason])
	}
	for _, cause := range slices.Sorted(maps.Keys(causes)) {
		missed("Misses with another "+strings.ReplaceAll(cause, "_", " "), "cause_"+cause, r.Causes[cause])
	}
	seconds := r.Seconds
	speed := r.TokensPerSecond
	return append(rows,
		percentiles("Queue, s", "queue_seconds", decimal, seconds.Queue),
		percentiles("First token, s", "first_token_seconds", decimal, seconds.FirstToken),
		percentiles("Prefill, s", "prefill_seconds", decimal, seconds.Prefill),
		percentiles("Decode, s", "decode_seconds", decimal, seconds.Decode),
		percentiles("End to end, s", "end_to_end_seconds", decimal, seconds.EndToEnd),
		percentiles("Prefill throughput, tok/s", "prefill_tokens_per_second", rate, speed.Prefill),
		percentiles("Per-request decode, tok/s", "decode_tokens_per_second", rate, speed.Decode),
		percentiles("Batch throughput, tok/s", "batch_tokens_per_second", rate, speed.Batch),
		drafts,
		figures("Launches of nodes", "launches", "", whole, counts(r.Launches)...),
		figures("Out-of-memory events (requests parked)", "out_of_memory", "", whole, counts(r.OutOfMemory)...),
	)
}

func (r row) String() string {
	if r.figures == nil {
		return orNone(r.words)
	}
	parts := make([]string, len(r.figures))
	for i, v := range r.figures {
		parts[i] = none
		if v != nil {
			parts[i] = r.formats[min(i, len(r.formats)-1)](*v)
		}
	}
	return strings.Join(parts, " / ")
}

// clauses splits the row's value into the lines of a table's cell.
func (r row) clauses() []string {
	if r.sentences {
		return strings.SplitAfter(r.String(), ". ")
	}
	return strings.Split(r.String(), "; ")
}
