package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// near requires two hit rates to be within a point.
func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	t.Logf("%s: %.4f, for a real %.4f", what, got, want)
	if math.Abs(got-want) > 0.01 {
		t.Errorf("%s is off", what)
	}
}

// exportTrace returns the path of the server's trace.
func (p *process) exportTrace(flags ...string) string {
	out, code := run(p.t, append([]string{"trace", "--addr", p.url}, flags...)...)
	if code != 0 {
		p.t.Fatal(out)
	}
	path := filepath.Join(p.t.TempDir(), "trace.jsonl")
	write(p.t, path, out)
	return path
}

type prediction struct {
	Requests      int
	Ceiling       float64
	HitRate       float64 `json:"hit_rate"`
	ActualHitRate float64 `json:"actual_hit_rate"`
}

func replayed(t *testing.T, trace string, flags ...string) (p prediction) {
	t.Helper()
	out, code := run(t, append([]string{"replay", trace, "--json"}, flags...)...)
	if code != 0 || json.Unmarshal([]byte(out), &p) != nil {
		t.Fatal(out)
	}
	return p
}

// exchange is a prompt, and the length of its reply.
type exchange struct {
	prompt []int
	reply  int
}

// replyToken is the only one that a reply may have, so that the next turn can repeat it.
const replyToken = 7

// exchanges returns conversations that mostly go on from their replies, and otherwise drop them.
func exchanges(n, pageSize int) (all []exchange) {
	random := rand.New(rand.NewPCG(2, 2))
	open := make([]exchange, 8)
	for range n {
		last := &open[random.IntN(1+random.IntN(len(open)))]
		prompt := slices.Clone(last.prompt)
		if len(prompt) == 0 || len(prompt) > 30*pageSize {
			prompt = tokens(5*pageSize+3, 1)
		} else if random.IntN(4) > 0 {
			prompt = append(prompt, slices.Repeat([]int{replyToken}, last.reply)...)
		}
		for range pageSize + random.IntN(2*pageSize) {
			prompt = append(prompt, 10+random.IntN(300))
		}
		*last = exchange{prompt, 1 + random.IntN(3*pageSize/2)}
		all = append(all, *last)
	}
	return all
}

// sizedStack is a server whose RAM is too small for its traffic.
type sizedStack struct {
	model            string
	pageSize, ramKiB int
	flags            []string
}

// hits counts a run's tokens.
type hits struct{ cached, all int }

func (h hits) rate() float64 { return float64(h.cached) / float64(h.all) }

// send returns the whole pages that the server hit.
func (s sizedStack) send(p *process, traffic []exchange) (h hits) {
	for _, e := range traffic {
		got := p.complete(e.prompt, fmt.Sprintf(`"max_tokens": %d, "logprobs": 1, "allowed_token_ids": [%d]`, e.reply, replyToken)).Terrace
		p.awaitWritten("decode-0")
		h.cached += (len(e.prompt) - got.Computed) / s.pageSize * s.pageSize
		h.all += len(e.prompt)
	}
	return h
}

func (s sizedStack) serve(t *testing.T, dir string, ramKiB int) *process {
	flags := []string{fmt.Sprint("--page-size=", s.pageSize), fmt.Sprint("--chunked-prefill-size=", s.pageSize), fmt.Sprintf("--ram-cache=%dKiB", ramKiB), "--disk-cache=0"}
	return serve(t, testmodel.Dir(s.model), dir, append(flags, s.flags...)...)
}

// check holds a server's trace and its report to what it hit, and to what a server with twice the RAM hits.
func (s sizedStack) check(t *testing.T, traffic []exchange) {
	dir := t.TempDir()
	p := s.serve(t, dir, s.ramKiB)
	half := len(traffic) / 2
	early := s.send(p, traffic[:half])
	time.Sleep(2 * time.Millisecond) // the log's times are in milliseconds
	middle := "--since=" + time.Now().Format(time.RFC3339Nano)
	late := s.send(p, traffic[half:])
	actual := hits{early.cached + late.cached, early.all + late.all}.rate()

	larger := s.serve(t, t.TempDir(), 2*s.ramKiB)
	early = s.send(larger, traffic[:half])
	lateWithTwice := s.send(larger, traffic[half:])
	withTwice := hits{early.cached + lateWithTwice.cached, early.all + lateWithTwice.all}.rate()
	if withTwice < actual+0.05 {
		t.Fatalf("twice the RAM hits %.4f, which is little more than %.4f", withTwice, actual)
	}

	trace := p.exportTrace()
	same, twice := fmt.Sprintf("--ram-cache=%dKiB", s.ramKiB), fmt.Sprintf("--ram-cache=%dKiB", 2*s.ramKiB)
	got := replayed(t, trace, same)
	if got.Requests != len(traffic) || got.ActualHitRate != actual || bytes.Contains(must(os.ReadFile(trace)), []byte("earlier_pages")) {
		t.Errorf("got %+v, of %d requests that hit %v", got, len(traffic), actual)
	}
	near(t, "the replay", got.HitRate, actual)
	near(t, "the replay with twice the RAM", replayed(t, trace, twice).HitRate, withTwice)
	near(t, "the same after a warm-up", replayed(t, p.exportTrace(middle, "--warm-up=1h"), twice).HitRate, lateWithTwice.rate())

	live := reported(t, "--addr", p.url, middle)[0]
	table, _ := run(t, "report", "--addr", p.url)
	if first, last, _ := strings.Cut(table, "\n\n"); !strings.Contains(first, "Token hit rate") || !strings.Contains(last, "Twice the RAM") {
		t.Errorf("the sizing is not a second table:\n%s", table)
	}
	p.Stop()
	stopped := reported(t, "--data-dir", dir, middle)[0]
	for name, want := range map[string]float64{
		"whole_page_hit_rate_actual": late.rate(), "whole_page_hit_rate_modelled": late.rate(), "ram_twice_hit_rate": lateWithTwice.rate(),
	} {
		near(t, name, must(strconv.ParseFloat(live[name], 64)), want)
		if stopped[name] != live[name] {
			t.Errorf("%s is %s for the stopped store", name, stopped[name])
		}
	}
	if saved := must(strconv.ParseFloat(live["ram_twice_prefill_saved"], 64)); saved <= 0 {
		t.Errorf("twice the RAM saves %v s", saved)
	}
}

func TestAServersOwnTraceAndReportPredictTwiceTheRAM(t *testing.T) {
	t.Parallel()
	stack := sizedStack{model: "llama", pageSize: 16, ramKiB: 448, flags: []string{"--prefill=0", "--context-length=640", "--device-cache=360KiB"}}
	stack.check(t, exchanges(70, stack.pageSize))
}

func TestSizingARealStackOnATrace(t *testing.T) {
	stack := sizedStack{model: "qwen35", pageSize: 64, ramKiB: 7 << 10, flags: []string{"--prefill=0", "--device-cache=2560KiB"}}
	var traffic []exchange
	for _, traced := range scaledDown(t, stack.pageSize) {
		traffic = append(traffic, exchange{traced.spell(stack.pageSize), 1})
	}
	stack.check(t, traffic)
}
