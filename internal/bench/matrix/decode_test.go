package matrix

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

// simulated is a server on a clock of its own, where each stream makes a token every 10 ms.
type simulated struct {
	streams, slots int
	// stagger is the time between the streams' first tokens.
	stagger time.Duration
	elapsed time.Duration
}

func (s *simulated) round(tokens int) (replies []*reply) {
	const step = 10 * time.Millisecond
	start := time.Time{}.Add(s.elapsed)
	for i := range s.streams {
		r, at := &reply{sent: start, completion: tokens}, start.Add(time.Duration(i)*s.stagger)
		if s.slots > 0 && i >= s.slots {
			at = replies[i-s.slots].last().Add(-step * 3 / 2) // read a little out of order
		}
		for n := range tokens {
			at = at.Add(step)
			r.marks = append(r.marks, mark{at, float64(n + 1)})
		}
		replies = append(replies, r)
		s.elapsed = max(s.elapsed, at.Sub(time.Time{}))
	}
	return replies
}

func TestSustainCountsOnlyWhileEveryStreamRuns(t *testing.T) {
	for _, c := range []struct {
		simulated
		room    int
		longest time.Duration
	}{
		{simulated{streams: 1}, 2048, 33 * time.Second},
		{simulated{streams: 8}, 100, 33 * time.Second},
		{simulated{streams: 8, stagger: 723 * time.Millisecond}, 2048, 90 * time.Second},
		{simulated{streams: 128, stagger: 47 * time.Millisecond}, 2048, 140 * time.Second},
	} {
		d, err := sustain(30*time.Second, c.room, c.round)
		check(t, err)
		if math.Abs(d.TokensPerSecond/float64(100*c.streams)-1) > 0.001 || math.Abs(d.Seconds-30) > 0.011 || c.elapsed > c.longest {
			t.Errorf("%+v: got %+v", c, d)
		}
	}
}

func TestSustainOutlastsARoundWhoseStreamsStartFurtherApartThanBefore(t *testing.T) {
	s := simulated{streams: 16}
	d, err := sustain(4*time.Second, 2048, func(tokens int) []*reply {
		defer func() { s.stagger = 700 * time.Millisecond }()
		return s.round(tokens)
	})
	check(t, err)
	if math.Abs(d.TokensPerSecond/1600-1) > 0.001 {
		t.Errorf("got %+v", d)
	}
}

func TestSustainGivesUpOnStreamsThatTakeTurns(t *testing.T) {
	for _, s := range []simulated{{streams: 5, slots: 4}, {streams: 128, slots: 4}, {streams: 2, slots: 1}} {
		_, err := sustain(30*time.Second, 2048, s.round)
		if want := fmt.Sprintf("only %d of %d", s.slots, s.streams); !strings.Contains(fmt.Sprint(err), want) || s.elapsed > 30*time.Second {
			t.Errorf("%+v: got %v", s, err)
		}
	}
}

func TestStreamsAreReadRightly(t *testing.T) {
	usage := func(n int) string {
		return fmt.Sprintf(`data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": %d}, "timings": {"cache_n": 4}}`+"\n\n", n)
	}
	const done = "data: [DONE]\n"
	for stream, want := range map[string]string{
		piece + piece + piece + usage(6) + done:        "[2 4 6]",
		usage(0) + piece + usage(1) + usage(5) + done:  "[1 5]",
		": keep-alive\n" + usage(1) + done:             "[1]",
		piece + done:                                   "include_usage",
		piece + usage(1):                               "broke off",
		piece + `data: {"choi`:                         "broke off",
		"data: nonsense\n\n" + done:                    "no chat chunk",
		`{"choices": []}`:                              "not a stream",
		piece + `data: {"error": {"message": "oh\n"}}`: `failed: oh\n`,
		strings.Repeat(piece, 100):                     "ignores max_tokens",
		strings.Repeat("x", maxEventBytes+1):           "over 1 MiB",
	} {
		var r reply
		err := r.read(strings.NewReader(stream), 6, func() {})
		var lengths []float64
		for _, m := range r.marks {
			lengths = append(lengths, m.tokens)
		}
		if got := fmt.Sprint(cmp.Or[any](err, lengths)); !strings.Contains(got, want) || err == nil && (r.prompt != 9 || r.cached != 4) {
			t.Errorf("%.200s\ngot %s, want %s", stream, got, want)
		}
	}
}
