package external

import "time"

// costLife is how long a measurement is reported. Routers give no work to a node
// that seems slow, so without an end to that it would never be measured again.
const costLife = time.Minute

// computeCost is the engine's time for one prompt token, as last measured.
type computeCost struct {
	seconds float64
	at      time.Time
}

// add takes a prompt's time. The cost at most doubles, since the prompt may only have waited for a store that had stalled.
func (c *computeCost) add(now time.Time, took time.Duration, tokens uint32) {
	seconds := took.Seconds() / float64(tokens)
	if before := c.each(now); before > 0 {
		seconds = min(seconds, 2*before)
	}
	*c = computeCost{seconds, now}
}

// each returns the seconds for a token, or zero if they are not known.
func (c computeCost) each(now time.Time) float64 {
	if now.Sub(c.at) > costLife {
		return 0
	}
	return c.seconds
}
