package main

import (
	"context"
	"errors"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/bench/matrix"
)

func TestTheWorkloadOverflowsKVMemoryAndIsMostlyRepeats(t *testing.T) {
	halves := workload()
	requests := slices.Concat(halves[:]...)
	trace, err := trace(requests)
	if err != nil {
		t.Fatal(err)
	}
	seen, resumed := map[int32]bool{}, map[int]bool{}
	var repeated, total float64
	for i, turns := range trace.Conversations() {
		r := requests[i]
		if len(turns) != 1 || turns[0].Prompt != r.tokens || r.tokens+replyTokens > agentContext {
			t.Fatalf("request %d is %+v, and in the trace %+v", i, r, turns)
		}
		after := i >= len(halves[0])
		if r.resumes != (after && !resumed[r.conversation]) {
			t.Errorf("request %d is %+v", i, r)
		}
		resumed[r.conversation] = after
		for _, page := range turns[0].Pages {
			if !r.opens {
				total++
				if seen[page] {
					repeated++
				}
			}
			seen[page] = true
		}
	}
	const tokenBytes = 30 * 6 * 64 * 2 // the default model has 30 layers of 3 keys and 3 values, each 64 wide
	if tokens := len(seen) * block; tokens < agentKVTokens*3/2 || 2*tokens*tokenBytes > ramMiB<<20 {
		t.Errorf("the conversations have %d tokens", tokens)
	}
	if share := repeated / total; share < 0.95 || share > 0.975 {
		t.Errorf("%.3f of the turns' tokens are repeats", share)
	}
}

func TestOpeningsCountOnlyAmongAllRequests(t *testing.T) {
	halves := workload()
	requests := slices.Concat(halves[:]...)
	var answers []*matrix.Answer
	for _, r := range requests {
		a := &matrix.Answer{FirstTokenSeconds: 1, PromptTokens: 100, CachedTokens: new(80)}
		if r.opens {
			a.FirstTokenSeconds = 9
			a.CachedTokens = new(0)
		} else if r.resumes {
			a.FirstTokenSeconds = 5
			a.CachedTokens = nil
		}
		answers = append(answers, a)
	}
	got := summarise(requests, answers, 2*time.Second)
	if want := []float64{5, 1, 5, 1, 9, 1, 0.7, 2}; !slices.Equal(got, want) || len(got) != len(agentFigures) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRatiosAreToTheBestRoundOfTheBestPeer(t *testing.T) {
	r := race{contestants: []*contestant{{name: terraceName}, {name: "a"}, {name: "b"}}, samples: map[cell][]float64{
		{terraceName, "speed"}: {900, 1299.9}, {"a", "speed"}: {500}, {"b", "speed"}: {1000, 400},
		{terraceName, "wait"}: {0.5, 2}, {"a", "wait"}: {4, 2.5},
		{terraceName, "alone"}: {50},
	}}
	for f, want := range map[figure]string{
		{"speed", tokensPerSecond, 1.3}: "speed|1,300 tok/s|500 tok/s|1,000 tok/s|**1.29**|1.3",
		{"wait", seconds, 5}:            "wait|0.50 s|2.50 s|–|5.00|5",
		{"alone", tokensPerSecond, 1}:   "alone|50.0 tok/s|–|–|–|1",
	} {
		if got := strings.Join(r.result(f), "|"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDivergenceIsInNatsAndIgnoresAShiftOfTheLogits(t *testing.T) {
	even := []float32{900, 900}
	threeToOne := []float32{float32(math.Log(3)), 0}
	if got, want := divergence(even, threeToOne), math.Log(4.0/3)/2; math.Abs(got-want) > 1e-6 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPeersThatCannotStartAreReported(t *testing.T) {
	peer := func(name string, err error) *contestant {
		return &contestant{
			name: name, title: name, program: "sh", log: filepath.Join(t.TempDir(), "log"),
			prepare: func(context.Context) (string, error) { return "1", err },
			command: func(load) command {
				return command{args: []string{"-c", "echo $WHY >&2; exit 1"}}.with("WHY=broken --flag=1")
			},
		}
	}
	r := race{
		options: &options{Rounds: 2, LongRounds: 1}, measures: measures(1024)[:1], progress: io.Discard,
		contestants: []*contestant{peer("absent", errors.New("not installed")), peer("crashing", nil)},
	}
	if r.run(t.Context()) == nil || len(r.failures) != 2 {
		t.Errorf("the failures are %q", r.failures)
	}
	report := r.markdown(strings.NewReplacer())
	for _, want := range []string{"absent cannot start: not installed", "crashing cannot start for prefill-2k", ": broken", "WHY=broken sh", "exit 1 --flag=1"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}
}
