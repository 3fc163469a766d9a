package nodepool

import (
	"cmp"
	"slices"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/supervise"
)

// This file follows the runs of each member, to tell its uptime and its restarts.

// Uptime says for how long a process has run, and how often it has been replaced.
type Uptime struct {
	// UptimeSeconds is nil while the process is down, or if its start is not known.
	UptimeSeconds *float64 `json:"uptime_seconds"`
	// Restarts counts from RestartsSince, before which nothing is known.
	Restarts      int       `json:"restarts"`
	RestartsSince time.Time `json:"restarts_since"`
	// Restarted is the time of the last restart, or nil.
	Restarted *time.Time `json:"restarted"`
	// RestartCause is how the process before that ended. Only a supervisor knows it.
	RestartCause string `json:"restart_cause"`
}

// NewUptime describes a process that has not been seen to restart since it started.
func NewUptime(started time.Time) Uptime {
	return Uptime{UptimeSeconds: secondsSince(started), RestartsSince: started.Truncate(time.Millisecond)}
}

// secondsSince is never negative, although another host's clock may be ahead.
func secondsSince(t time.Time) *float64 {
	return new(max(time.Since(t), 0).Truncate(time.Millisecond).Seconds())
}

// TakeRestarts replaces the restarts that heartbeats showed with those that the process's
// supervisor made, which knows of them all.
func (u *Uptime) TakeRestarts(h supervise.History) {
	*u = Uptime{
		UptimeSeconds: u.UptimeSeconds,
		Restarts:      h.Restarts,
		RestartsSince: h.Since.Truncate(time.Millisecond),
		RestartCause:  h.Cause,
	}
	if h.Restarts > 0 {
		u.Restarted = new(h.Restarted.Truncate(time.Millisecond))
	}
}

// history is what heartbeats have shown of one member's runs.
type history struct {
	// since is when the member joined.
	since time.Time
	// answered is when it last answered, or zero.
	answered time.Time
	// run tells the latest run from others. It is a store's epoch, a node's life or,
	// while loading is set, a node's attempt to load.
	run     uint64
	loading bool
	// started is zero if it is not known.
	started   time.Time
	restarts  int
	restarted time.Time
}

// onLoading notes the answer of a node that is loading.
func (h *history) onLoading(attempt uint64, now time.Time) {
	if !h.loading || attempt != h.run {
		h.beginRun(now)
	}
	h.answered = now
	h.loading = true
	h.run = attempt
}

// onAnswer notes any other answer. A process that does not say when it started gives zero.
func (h *history) onAnswer(run uint64, startedUnixMillis int64, now time.Time) {
	if !h.loading && run != h.run {
		h.beginRun(now)
	}
	h.answered = now
	h.loading = false
	h.run = run
	if startedUnixMillis != 0 {
		h.started = time.UnixMilli(startedUnixMillis)
	}
}

func (h *history) beginRun(now time.Time) {
	if !h.answered.IsZero() {
		h.restarts++
		h.restarted = now
		h.started = now
	}
}

// continueFrom puts the history of a member that has left before that of its successor, which has answered.
func (h *history) continueFrom(earlier history, now time.Time) {
	h.since = earlier.since
	h.restarts += earlier.restarts
	// A process that was only cut off for a while comes back with the same run.
	if h.run == earlier.run || earlier.loading && !h.loading {
		h.restarted = cmp.Or(h.restarted, earlier.restarted)
		return
	}
	h.restarts++
	h.restarted = cmp.Or(h.restarted, now)
}

func (h *history) uptime(up bool) Uptime {
	u := Uptime{Restarts: h.restarts, RestartsSince: h.since.Truncate(time.Millisecond)}
	if up && !h.started.IsZero() {
		u.UptimeSeconds = secondsSince(h.started)
	}
	if h.restarts > 0 {
		u.Restarted = new(h.restarted.Truncate(time.Millisecond))
	}
	return u
}

// Departure is a member that DNS or etcd no longer lists, and that has stopped answering.
type Departure struct {
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Address string    `json:"address"`
	Time    time.Time `json:"time"`

	history history
}

// The roster remembers at most maxDepartures, each for departureLife.
const (
	maxDepartures = 256
	departureLife = time.Hour
)

// noteDeparture remembers a member that has left, if it ever answered. The caller holds r.mu.
func (r *roster) noteDeparture(m *member) {
	if !m.history.answered.IsZero() {
		newest := r.departures[max(len(r.departures)+1-maxDepartures, 0):]
		r.departures = append(newest, Departure{m.name, m.role, m.address, time.Now().Truncate(time.Millisecond), m.history})
	}
}

// noteReturn gives a member that has just answered the history of one that left with its
// address or its name, so that a restart counts even if it outlasts the listing. The caller holds r.mu.
func (r *roster) noteReturn(m *member) {
	r.forgetOldDepartures()
	at := slices.IndexFunc(r.departures, func(d Departure) bool {
		// Nodes that ran side by side under one name did not replace each other.
		tookName := d.Name == m.name && m.history.since.After(d.history.answered)
		return d.Role == m.role && (d.Address == m.address || tookName)
	})
	if at >= 0 {
		m.history.continueFrom(r.departures[at].history, time.Now())
		r.departures = slices.Delete(r.departures, at, at+1)
	}
}

func (r *roster) forgetOldDepartures() {
	for len(r.departures) > 0 && time.Since(r.departures[0].Time) > departureLife {
		r.departures = r.departures[1:]
	}
}

// Departures lists the members that have left within the last hour and have not come back, oldest first.
func (r *roster) Departures() []Departure {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetOldDepartures()
	return append([]Departure{}, r.departures...)
}
