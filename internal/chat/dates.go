package chat

import (
	"hash/maphash"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// datedRequests is how many requests' dates are remembered.
	datedRequests = 1 << 16
	// dateLife is how long a conversation may keep the date that it began with.
	dateLife = 24 * time.Hour
)

// dates gives a conversation the same date and time in each of its turns. Templates print
// those near the start, so a new date would make the whole conversation miss the cache.
// It is safe for concurrent use.
type dates struct {
	now  func() time.Time
	seed maphash.Seed
	// byRequest has the date of each recent request, by the hash of its scope and messages.
	byRequest *lru.Cache[uint64, time.Time]
}

func newDates() *dates {
	byRequest, _ := lru.New[uint64, time.Time](datedRequests) // fails only for a size below 1
	return &dates{now: time.Now, seed: maphash.MakeSeed(), byRequest: byRequest}
}

// of returns the date of the latest request that this one continues, or else the present.
func (d *dates) of(r Request) time.Time {
	var h maphash.Hash
	h.SetSeed(d.seed)
	maphash.WriteComparable(&h, r.Scope)
	// An earlier request ended before each of the assistant's turns.
	var requests []uint64
	for i, m := range r.Messages {
		if m.Role == "system" && i > 0 {
			continue // a reminder, which the client may not send again
		}
		if m.Role == "assistant" {
			requests = append(requests, h.Sum64())
		}
		maphash.WriteComparable(&h, [2]string{m.Role, m.Content})
	}
	this := h.Sum64()
	// A later turn may be sent again, but a first turn always begins a new conversation.
	if len(requests) > 0 {
		requests = append(requests, this)
	}

	date := d.now()
	for _, request := range slices.Backward(requests) {
		earlier, known := d.byRequest.Peek(request)
		if known && date.Sub(earlier) < dateLife {
			date = earlier
			break
		}
	}
	d.byRequest.Add(this, date)
	return date
}
