package nodepool

import (
	"testing"
	"time"
)

func TestEachNewRunIsOneRestart(t *testing.T) {
	// A number below zero is an attempt to load, and any other is a life.
	for name, c := range map[string]struct {
		answers  []int
		restarts int
	}{
		"a first load":              {[]int{-1, -1, 2, 2}, 0},
		"a restart seen loading":    {[]int{1, -2, -2, 3}, 1},
		"a restart between beats":   {[]int{1, 1, 2, 2}, 1},
		"loads that fail":           {[]int{1, -2, -3, -4, 5}, 3},
		"a process that has no run": {[]int{0, 0}, 0},
	} {
		var h history
		for _, answer := range c.answers {
			if answer < 0 {
				h.onLoading(uint64(-answer), time.Now())
			} else {
				h.onAnswer(uint64(answer), 0, time.Now())
			}
		}
		// Without the process's word, its start is known only if it was seen.
		u := h.uptime(true)
		if restarted := c.restarts > 0; u.Restarts != c.restarts || (u.Restarted != nil) != restarted || (u.UptimeSeconds != nil) != restarted {
			t.Errorf("%s: got %+v", name, u)
		}
	}
}

func TestARestartCountsEvenIfTheMemberLeftMeanwhile(t *testing.T) {
	start := time.Now().Add(-time.Hour)
	// node joins and answers so many minutes after the start.
	node := func(name, address string, life uint64, minutes time.Duration) *member {
		m := &member{identity: identity{Decode, address}, name: name}
		m.history.since = start.Add(minutes * time.Minute)
		m.history.onAnswer(life, 0, m.history.since)
		return m
	}
	for name, c := range map[string]struct {
		next           *member
		restarts, left int
	}{
		"at its address":        {node("other", "a:1", 2, 9), 1, 0},
		"under its name":        {node("gpu-1", "b:1", 2, 9), 1, 0},
		"only cut off":          {node("gpu-1", "a:1", 1, 9), 0, 0},
		"another node":          {node("other", "b:1", 2, 9), 0, 1},
		"a namesake, beside it": {node("gpu-1", "b:1", 2, 1), 0, 1},
	} {
		var r roster
		r.noteDeparture(node("gpu-1", "a:1", 1, 5))
		r.noteReturn(c.next)
		if got := c.next.history.restarts; got != c.restarts || len(r.Departures()) != c.left {
			t.Errorf("%s: %d restarts, and %v have left", name, got, r.Departures())
		}
	}

	var r roster
	for range 2 * maxDepartures {
		r.noteDeparture(node("gpu-1", "a:1", 1, 5))
	}
	r.departures[0].Time = start.Add(-time.Second)
	if got := len(r.Departures()); got != maxDepartures-1 {
		t.Errorf("%d departures are remembered", got)
	}
}
