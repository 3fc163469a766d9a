package matrix

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestConversationsAreFoundAndLimited(t *testing.T) {
	const nameless = `
{"input_length": 256, "hash_ids": [0]}
{"input_length": 600, "hash_ids": [0, 1, 2]}
{"input_length": 512, "hash_ids": [0, 3]}
{"input_length": 800, "hash_ids": [0, 1, 4, 5]}`
	for _, c := range []struct {
		lines                   string
		conversations, requests int
		want                    string
	}{
		{twoSessions, 0, 0, "800 1300 1100 | 1024 1276 | "},
		{twoSessions, 1, 9, "800 1300 1100 | "},
		{twoSessions, 0, 3, "800 1300 | 1024 | "},
		{twoSessions, 0, 1, "800 | "},
		{nameless, 0, 0, "256 | 600 800 | 512 | "},
	} {
		got := ""
		for _, turns := range choose(trace(t, c.lines).Conversations(), c.conversations, c.requests) {
			for _, turn := range turns {
				got += fmt.Sprint(turn.Prompt, " ")
			}
			got += "| "
		}
		if got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestAgentsFitTheContextOrSkip(t *testing.T) {
	s := new(mock).start(t)
	s.ContextLength = 1200
	for scale, skipped := range map[float64]int{0: 0, 1: 2} {
		r, err := RunAgents(t.Context(), s, AgentOptions{Trace: trace(t, twoSessions), Scale: scale})
		check(t, err)
		text := markdown(t, r)
		if a := r.Agents; a.Skipped != skipped || a.Answered != 5-skipped || a.Scale < 0.8 ||
			!strings.Contains(text, "not reported") || strings.Contains(text, "lower --scale") != (skipped > 0) {
			t.Error(text)
		}
	}
}

func TestAgentsRideOutARestart(t *testing.T) {
	t.Parallel()
	var n atomic.Int32
	m := new(mock)
	m.prompt.Store(1e5)
	m.intercept = func(w http.ResponseWriter, _ *http.Request, _, _ int) bool {
		switch n.Add(1) {
		case 4:
			send(w, piece)
			fallthrough
		case 5:
			m.prompt.Store(0)
			panic(http.ErrAbortHandler)
		case 6:
			http.Error(w, "loading", http.StatusServiceUnavailable)
		case 8:
			http.Error(w, "never", http.StatusBadRequest)
		default:
			return false
		}
		return true
	}
	r, err := RunAgents(t.Context(), m.start(t), AgentOptions{Trace: trace(t, twoSessions), Concurrency: 1})
	check(t, err)
	turns := r.Agents.Conversations[0]
	if a := turns[1]; a.Retries != 3 || a.RetrySeconds < 3*retryPause.Seconds() || a.FirstTokenSeconds < a.RetrySeconds {
		t.Errorf("got %+v after %d retries", a.Answer, a.Retries)
	}
	if r.Agents.Answered != 4 || !strings.Contains(turns[2].Skipped, "400: never") || r.Sent.Unfinished != 2 || !r.Metrics.Reset || r.Metrics.Agree {
		t.Error(markdown(t, r))
	}
}

func TestAgentsGiveUpOnAServerThatStaysAway(t *testing.T) {
	t.Parallel()
	var n atomic.Int32
	s := (&mock{intercept: func(http.ResponseWriter, *http.Request, int, int) bool {
		if n.Add(1) > 3 {
			panic(http.ErrAbortHandler)
		}
		return false
	}}).start(t)
	s.Timeout = time.Second
	r, err := RunAgents(t.Context(), s, AgentOptions{Trace: trace(t, twoSessions), Concurrency: 1})
	if !strings.Contains(fmt.Sprint(err), "gave up on the server after 1s") || r.Agents.Answered != 1 || r.Agents.Skipped != 4 {
		t.Errorf("got %v, and %+v", err, r)
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var values []float64
	for i := range 200 {
		values = append(values, float64(200-i))
	}
	if many, one := *PercentilesOf(values), *PercentilesOf([]float64{7}); many != (Percentiles{100, 190, 198}) || one != (Percentiles{7, 7, 7}) {
		t.Errorf("got %v and %v", many, one)
	}
}
