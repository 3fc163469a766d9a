//go:build browser

package uitest_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/go-rod/rod/lib/input"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// ask decodes the answer to a GET or, with a body, a POST.
func ask(t *testing.T, url, key string, body, answer any) *http.Response {
	t.Helper()
	method := http.MethodGet
	encoded := []byte(nil)
	if body != nil {
		method = http.MethodPost
		encoded, _ = json.Marshal(body)
	}
	req, _ := http.NewRequest(method, url, bytes.NewReader(encoded))
	req.Header.Set("X-Api-Key", key)
	r, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Body.Close() }()
	if err := json.NewDecoder(r.Body).Decode(answer); err != nil {
		t.Fatal(err)
	}
	return r
}

// reply is what a client was told of its request.
type reply struct {
	id    string
	Usage struct {
		Prompt int64 `json:"prompt_tokens"`
		Output int64 `json:"completion_tokens"`
	}
	Terrace struct {
		Computed   int64
		MissReason string `json:"miss_reason"`
	}
}

// send completes a prompt that has a page of 16 tokens for each letter, and one token more.
func send(t *testing.T, s *teststack.Stack, key, pages string) (r reply) {
	t.Helper()
	var prompt string
	for _, letter := range pages {
		prompt += strings.Repeat(string(letter), 16)
	}
	response := ask(t, s.URL+"/v1/completions", key, map[string]any{"prompt": prompt + "?"}, &r)
	r.id = response.Header.Get("X-Request-Id")
	if response.StatusCode != http.StatusOK {
		t.Fatal(response.Status)
	}
	return r
}

// awaitPages waits until the store has so many pages, and returns its figures.
func awaitPages(t *testing.T, s *teststack.Stack, key string, pages uint64) (store inspect.TierStats) {
	t.Helper()
	testproc.Eventually(t, "the store has every page", func() bool {
		var stats inspect.Stats
		ask(t, s.URL+"/v1/cache/stats", key, nil, &stats)
		store = stats.Tiers[slices.IndexFunc(stats.Tiers, func(t inspect.TierStats) bool { return t.Tier == "ram" })]
		return store.Pages >= pages
	})
	return store
}

// awaitLogged waits until the log has so many requests, since one is added after its reply.
func awaitLogged(t *testing.T, s *teststack.Stack, key string, requests int) {
	t.Helper()
	testproc.Eventually(t, "the log has every request", func() bool {
		var logged inspect.Requests
		ask(t, s.URL+"/v1/requests", key, nil, &logged)
		return len(logged.Requests) >= requests
	})
}

func TestAnEmptyPoolSaysWhatWillAppear(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	p := open(t, s.URL)
	p.shows("#health", "✓ Serving")
	p.shows("#figures", "Hit rate –", "Requests served 0", "Failed or shed 0")
	p.shows(".chart", "No requests in this period")
	p.shows("#tiers", "RAM 0 B of 256 MiB · 0%")
	p.shows("#misses", "No prompts")
	p.shows("#nodes", "prefill-0 prefill · org/tiny · CPU ✓ ready", "decode-0", "store-0")
	p.matches("#nodes tr", `prefill-0 .* min 0 0 0\n`)
	p.shows("#tree", "No whole page is stored yet")
	p.shows("#pins", "Nothing is pinned")
	p.shows("#sizing", "Nothing to size")
	p.shows("#requests", "No requests")
	if text := p.text("body"); strings.Contains(text, "NaN") || strings.Contains(text, "undefined") || p.count(".notice p") > 0 {
		t.Error(text)
	}
	p.picture("empty")

	for scheme, dark := range map[string]bool{"light": false, "dark": true} {
		p.scheme(scheme)
		green := func(property string) int {
			return p.MustEval(`name => +getComputedStyle(document.querySelector("#tiers"))[name].match(/\d+/g)[1]`, property).Int()
		}
		if paper, ink := green("backgroundColor"), green("color"); (paper < ink) != dark || max(paper-ink, ink-paper) < 180 {
			t.Errorf("the %s scheme has text of brightness %d on %d", scheme, ink, paper)
		}
	}

	send(t, s, "", "ab")
	p.shows("#requests", "completions 33 0% ▲ cold")
}

func TestABusyPoolShowsWhatWasSent(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	var sent []reply
	var prompt, computed, output int64
	reasons := map[string]int{}
	for _, pages := range []string{"abc", "abcde", "abcde", "abxy", strings.Repeat("z", 70)} {
		r := send(t, s, "", pages)
		sent = append(sent, r)
		awaitPages(t, s, "", 3) // or the store could not tell that a later prompt diverges
		prompt = prompt + r.Usage.Prompt
		computed = computed + r.Terrace.Computed
		output = output + r.Usage.Output
		reasons[r.Terrace.MissReason]++
	}
	ask(t, s.URL+"/v1/completions", "", map[string]any{"prompt": true}, new(any))
	store := awaitPages(t, s, "", 77)

	p := open(t, s.URL)
	hitRate := fmt.Sprintf("%.1f%%", 100*float64(prompt-computed)/float64(prompt))
	p.shows("#figures", "Hit rate "+hitRate, "Requests served 5", fmt.Sprintf("Output tokens %d ", output), "Failed or shed 0 and 1 bad request",
		fmt.Sprintf("Prompt tokens %s %s computed", humanize.Comma(prompt), humanize.Comma(computed)))
	for reason, n := range reasons {
		p.shows("#misses tbody tr", fmt.Sprintf("%s %d ", reason, n))
	}
	p.shows("#tiers .tier:nth-child(2)", "of 256 MiB", fmt.Sprintf("%d pages", store.Pages))
	p.shows("#tree tbody", "0–1,120 RAM 1 ", "0–32 RAM 2 ", "32–80 RAM 1 ", "32–64 RAM 1 ")
	p.shows("#requests tbody tr:first-child", "status 400")
	for i, r := range sent {
		share := 100 * float64(r.Usage.Prompt-r.Terrace.Computed) / float64(r.Usage.Prompt)
		p.shows(fmt.Sprintf("#requests tbody tr:nth-last-child(%d)", i+1), fmt.Sprintf("%s %.0f%% ", humanize.Comma(r.Usage.Prompt), share), r.Terrace.MissReason)
	}
	p.picture("busy")

	// At 7d, all of it is in the last step. The keyboard picks that period, and reads the step.
	p.press("#period :checked", input.ArrowRight, input.ArrowRight)
	p.until("the week is drawn", func() bool { return p.called("/v1/report?since=7d") > 0 && p.count(".stale") == 0 })
	p.press(".plot", input.End)
	p.shows(".tip", "5 requests", "Hit rate "+hitRate)
	p.point(".plot")
	p.shows(".tip", "0 requests", "Hit rate –")
	p.shows(".plot text", "0%", "100%", " ms")

	var explained struct{ Prompts []struct{ Why string } }
	ask(t, s.URL+"/v1/cache/explain", "", map[string]string{"id": sent[3].id}, &explained)
	p.click("#requests tbody tr:nth-child(3) td:nth-child(5)")
	p.shows("#explain", sent[3].id, "diverged", explained.Prompts[0].Why, "65 in")
	p.picture("explain")
	p.Keyboard.MustType(input.Escape)
	p.has(fmt.Sprintf(`[data-key=%q]:focus`, sent[3].id), 1)

	p.click("#only-misses")
	p.has("#requests tbody tr", reasons["cold"]+reasons["diverged"])
	p.fitsPhone()
	p.picture("phone")
}

func TestTheTreeIsDescended(t *testing.T) {
	t.Parallel()
	s := teststack.Start(t, teststack.Options{})
	// It has more levels and more roots than are shown at once.
	for _, pages := range []string{"abcde", "abcdx", "abcx", "abx", "ax", "m", "n", "o", "p", "q"} {
		send(t, s, "", pages)
	}
	awaitPages(t, s, "", 14)
	p := open(t, s.URL)
	p.has("main .card .body:empty", 0)
	p.shows("#tree tbody", "0–16 RAM 5 ", "16–32 RAM 4 ", "32–48 RAM 3 ", "2 more")
	if strings.Contains(p.text("#tree"), "48–64") {
		t.Error("the fourth level is shown at once")
	}
	p.click("#tree tbody tr:nth-child(3) button")
	p.shows("#tree tbody", "48–64 RAM 2 ", "64–80 RAM 1 ")
	p.click("#trail button")
	p.shows("#tree tbody", "2 more")
	p.press("#tree tbody tr:last-child button", input.Enter)
	p.has("#tree tbody tr", 6)
	p.has("#trail :focus", 1)
}
