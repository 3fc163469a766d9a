package matrix

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"
)

const (
	// probeTokens is the length of a cell's first replies, and maxReplyTokens keeps it near its context.
	probeTokens, maxReplyTokens = 16, 2048
	// patience keeps a hiccup from being taken for a limit on streams.
	patience = 5 * time.Second
	// longestTries does the same for a server whose longest replies take less time than that.
	longestTries = 5
)

// Decode is the tokens that arrived while every stream was running, and for how long that was.
type Decode struct {
	TokensPerSecond float64 `json:"tokens_per_second"`
	Tokens          float64 `json:"tokens"`
	Seconds         float64 `json:"seconds"`
}

// sustain measures decode for a duration, in rounds of replies that begin together and have at
// most room tokens. A short round finds the speed, and the next is sized to end with the duration.
func sustain(duration time.Duration, room int, round func(tokens int) []*reply) (*Decode, error) {
	var d Decode
	var spent, tookBefore time.Duration
	mostRunning, probed := 0, false
	triesLeft := longestTries
	roundsSinceProbe := 0
	// One round whose streams start far apart can use all the time, and leave no figure.
	hasTime := func() bool {
		return spent < 3*max(duration, patience) || d.Tokens == 0 && roundsSinceProbe < longestTries
	}
	for tokens := probeTokens; d.Seconds < duration.Seconds() && hasTime(); {
		replies := round(tokens)
		for _, r := range replies {
			if r.err != nil {
				return nil, r.err
			}
		}
		took := slices.MaxFunc(replies, byLast).last().Sub(replies[0].sent)
		if probed {
			spent += took
			roundsSinceProbe++
		}
		if running := peak(replies); running == len(replies) {
			left := duration.Seconds() - d.Seconds
			from, to := window(replies, left)
			grown := grownBy(replies, from, to)
			seconds := to.Sub(from).Seconds()
			// The probe only warms up, unless no round can do better.
			if probed || seconds >= left || tokens == room {
				d.Tokens += grown
				d.Seconds += seconds
				left -= seconds
			}
			// The first stream must also outlast the wait for the last.
			lead := slices.MinFunc(replies, byFirst).lengthAt(from)
			speed := grown / float64(len(replies)) / max(seconds, 1e-9)
			tokens = int(min(1.5*lead+1.1*speed*left+probeTokens, float64(room)))
			probed = true
		} else {
			// Streams that are slow to start overlap more as they get longer. Those that take turns only take longer.
			if tokens == room {
				triesLeft--
			}
			triedEnough := tokens == room && (triesLeft <= 0 || took > patience)
			if running <= mostRunning && (triedEnough || took > max(2*tookBefore, patience)) {
				if d.Tokens > 0 {
					break
				}
				// After a probe, the server has shown that it can run them all.
				if !probed {
					return nil, notRunning(replies, tokens, mostRunning)
				}
			}
			mostRunning = max(mostRunning, running)
			tokens = min(4*tokens, room)
		}
		tookBefore = took
	}
	if d.Tokens == 0 {
		return nil, errors.New("no token came while all streams were running")
	}
	d.TokensPerSecond = d.Tokens / d.Seconds
	return &d, nil
}

// window runs from the last stream's first token, for some seconds or until a stream ends.
// It closes on a token of that same stream, so that it spans whole steps of a batch.
func window(replies []*reply, seconds float64) (from, to time.Time) {
	late := slices.MaxFunc(replies, byFirst)
	end := slices.MinFunc(replies, byLast).last()
	from, to = late.first(), late.first()
	for _, m := range late.marks {
		if m.at.After(end) || to.Sub(from).Seconds() >= seconds {
			break
		}
		to = m.at
	}
	return from, to
}

func notRunning(replies []*reply, tokens, running int) error {
	if short := slices.MinFunc(replies, func(a, b *reply) int { return a.completion - b.completion }); short.completion < tokens/2 {
		return errors.New("replies end too soon to measure; the server must support ignore_eos")
	}
	if running == 0 {
		return errors.New("replies arrive whole, and not token by token")
	}
	return fmt.Errorf("only %d of %d streams ran at once", running, len(replies))
}

func byFirst(a, b *reply) int { return a.first().Compare(b.first()) }
func byLast(a, b *reply) int  { return a.last().Compare(b.last()) }

// lengthAt returns how many tokens had arrived.
func (r *reply) lengthAt(t time.Time) float64 {
	if i := sort.Search(len(r.marks), func(i int) bool { return r.marks[i].at.After(t) }); i > 0 {
		return r.marks[i-1].tokens
	}
	return 0
}

func grownBy(replies []*reply, from, to time.Time) (tokens float64) {
	for _, r := range replies {
		tokens += r.lengthAt(to) - r.lengthAt(from)
	}
	return tokens
}

// peak returns the most streams that ran at once. It leaves out each one's first and last
// eighth, since a stream that takes over another's slot may be read before that one ends.
func peak(replies []*reply) (most int) {
	begin := func(r *reply) time.Time { return r.marks[len(r.marks)/8].at }
	end := func(r *reply) time.Time { return r.marks[len(r.marks)-1-len(r.marks)/8].at }
	for _, late := range replies {
		running := 0
		for _, r := range replies {
			if !begin(r).After(begin(late)) && end(r).After(begin(late)) {
				running++
			}
		}
		most = max(most, running)
	}
	return most
}
