package matrix

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
)

func TestTheServersTextStaysText(t *testing.T) {
	text, _ := json.Marshal("<script>\x1b[2J\u009b\u202e\n# a|b\t![x](y) _z_\"")
	s := (&mock{
		pages: map[string]string{"/v1/models": `{"data": [{"id": ` + string(text) + `}]}`},
		intercept: func(w http.ResponseWriter, _ *http.Request, _, tokens int) bool {
			if tokens > 1 {
				http.Error(w, `{"error": {"message": `+string(text)+`}}`, http.StatusBadRequest)
			}
			return tokens > 1
		},
	}).start(t)
	var progress, html, encoded strings.Builder
	s.Progress, _ = ShowProgress(&progress)
	r, err := Run(t.Context(), s, small)
	check(t, err)
	check(t, r.WriteHTML(&html))
	check(t, r.WriteJSON(&encoded))
	for out, want := range map[string]string{
		progress.String(): `<script>\x1b[2J\u009b\u202e\n# a|b\t![x](y) _z_"`,
		html.String():     `&lt;script&gt;\x1b[2J\u009b\u202e\n# a|b\t![x](y) _z_&#34;`,
		markdown(t, r):    `&lt;script>\\x1b\[2J\\u009b\\u202e\\n# a\|b\\t!\[x\](y) \_z\_"`,
		encoded.String():  `\\x1b[2J\\u009b`,
	} {
		if strings.Count(out, want) < 2 || strings.ContainsAny(out, "\x1b\u009b\u202e\t") || out != progress.String() && strings.Contains(out, "<script") {
			t.Errorf("want %s twice in\n%s", want, out)
		}
	}
}

func TestTheTableShowsHeatAndShortCells(t *testing.T) {
	r := Report{Matrix: &Matrix{Seconds: 30, Rows: []Row{{
		Context: 8192, Prefill: &Prefill{PromptTokens: 8190, TokensPerSecond: 26600.2, WarmSeconds: 0.048},
		Cells: []Cell{{1, &Decode{31.14, 934, 30}, ""}, {2, &Decode{3196, 38352, 12}, ""}, {4, nil, "full"}},
	}}}}
	var html strings.Builder
	check(t, r.WriteHTML(&html))
	both := strings.Join(strings.Fields(markdown(t, &r)+html.String()), " ")
	for _, want := range []string{
		"| Decode tok/s at 1 | 2 | 4 |", "| 8K | 8,190 | 26,600 | 48 ms | 31.1 | 3,196 in 12.00 s | – (1) | Skipped: 1. full",
		`class="h1" title="31.1 tok/s`, `class="h8" title="1,598 tok/s`, `class="skipped" title="full"`,
	} {
		if !strings.Contains(both, want) {
			t.Errorf("no %s in %s", want, both)
		}
	}
}

func TestCountersAreComparedAsEachServerKeepsThem(t *testing.T) {
	type counters = map[string]float64
	sent := Totals{PromptTokens: 100, CachedTokens: 37, CompletionTokens: 10}
	llama := func(prompt, completion float64) counters {
		return counters{"llamacpp:prompt_tokens_total": prompt, "llamacpp:tokens_predicted_total": completion}
	}
	for _, c := range []struct {
		before, after counters
		want          string
	}{
		{counters{}, counters{"sglang:prompt_tokens_total": 100, "sglang:generation_tokens_total": 10}, "counters agree."},
		{llama(5, 5), llama(68, 15), "counters agree."},
		{llama(5, 5), llama(68, 16), "other clients"},
		{llama(1.23456e6, 5), llama(1.23462e6, 15), "to the digits that it prints"},
		{llama(1.23456e6, 5), llama(1.23465e6, 15), "other clients"},
		{llama(500, 5), llama(63, 10), "were reset"},
		{counters{}, counters{}, "No known counters"},
	} {
		r := Report{Sent: sent, Metrics: growth(c.before, c.after, sent)}
		if got := r.counts().Text; !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
