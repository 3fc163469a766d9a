package ratelimit

import "time"

// longestWait keeps a wait for a huge debt within what a Duration holds.
const longestWait = 10 * 365 * 24 * time.Hour

// bucket is an allowance for each minute, of which what has been spent comes back evenly.
// Unlike a rate.Limiter it takes a debt of any size and refunds, and keeps both when its limit changes.
type bucket struct {
	// limit is zero for none.
	limit int64
	// spent is as of at. It is over the limit while the tenant is in debt.
	spent float64
	at    time.Time
}

func (b *bucket) advance(now time.Time) {
	b.spend(-float64(b.limit) * now.Sub(b.at).Minutes())
	b.at = now
}

// spend refunds if n is negative.
func (b *bucket) spend(n float64) {
	b.spent = max(b.spent+n, 0)
	if b.limit == 0 {
		b.spent = 0
	}
}

// wait returns how long it is until n of the allowance is free.
func (b *bucket) wait(n int64) time.Duration {
	if b.limit == 0 {
		return 0
	}
	minutes := (b.spent + float64(n-b.limit)) / float64(b.limit)
	return time.Duration(min(max(minutes, 0), longestWait.Minutes()) * float64(time.Minute))
}

// Allowance is where a tenant stands with one of its limits for each minute.
type Allowance struct {
	// Limit is zero for none.
	Limit, Remaining int64
	// Reset is how long it is until all of the allowance is back.
	Reset time.Duration
}

func (b *bucket) allowance() Allowance {
	return Allowance{Limit: b.limit, Remaining: max(int64(float64(b.limit)-b.spent), 0), Reset: b.wait(b.limit)}
}
