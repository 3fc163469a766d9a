package chat

import (
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/prompt/fair"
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
	now func() time.Time

	mu sync.Mutex
	// byRequest has the date of each recent request, by its last place.
	byRequest *fair.Cache[uint64, time.Time]
}

func newDates() *dates {
	return &dates{now: time.Now, byRequest: fair.New[uint64, time.Time](datedRequests, nil)}
}

// of returns the date of the latest request that this one continues, or else the present.
func (d *dates) of(r Request, places []uint64) time.Time {
	// An earlier request ended before each of the assistant's turns.
	var requests []uint64
	for i, m := range r.Messages {
		if m.Role == "assistant" {
			requests = append(requests, places[i])
		}
	}
	this := places[len(r.Messages)]
	// A later turn may be sent again, but a first turn always begins a new conversation.
	if len(requests) > 0 {
		requests = append(requests, this)
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	date := d.now()
	for _, request := range slices.Backward(requests) {
		earlier, known := d.byRequest.Peek(r.Tenant, request)
		if known && date.Sub(earlier) < dateLife {
			date = earlier
			break
		}
	}
	d.byRequest.Add(r.Tenant, this, date, 1)
	return date
}
