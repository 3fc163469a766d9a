package batch

import "slices"

// fetchers is how many of a node's waiting requests fetch ahead at a time.
const fetchers = 2

// assignFetchers chooses the waiting sequences that fetch ahead. Each keeps that right until it is
// admitted, since its pages take room in the store. But no tenant keeps all while another wants one.
func (sc *scheduler) assignFetchers() {
	sc.fetching = slices.DeleteFunc(sc.fetching, func(s *seq) bool { return !s.place.wantsFetch || s.state != waiting })
	if len(sc.fetching) == fetchers {
		last := sc.fetching[fetchers-1]
		if len(sc.tenants) == 1 || sc.fetchersOf(last.queue) < fetchers {
			return
		}
		if next := sc.nextFetcher(); next != nil && next.queue != last.queue {
			sc.fetching = sc.fetching[:fetchers-1]
			sc.wake(last)
		}
	}
	for len(sc.fetching) < fetchers {
		s := sc.nextFetcher()
		if s == nil {
			return
		}
		sc.fetching = append(sc.fetching, s)
		sc.wake(s)
	}
}

// nextFetcher returns the first in line that wants to fetch, from a tenant with the fewest that do, or nil.
func (sc *scheduler) nextFetcher() (next *seq) {
	fewest := fetchers + 1
	for _, q := range sc.tenants {
		at := slices.IndexFunc(q.waiting, func(s *seq) bool { return s.place.wantsFetch && !sc.fetches(s) })
		if at < 0 {
			continue
		}
		s := q.waiting[at]
		if count := sc.fetchersOf(q); count < fewest || count == fewest && s.place.arrival < next.place.arrival {
			next = s
			fewest = count
		}
	}
	return next
}

func (sc *scheduler) fetches(s *seq) bool { return slices.Contains(sc.fetching, s) }

func (sc *scheduler) fetchersOf(q *tenantQueue) (count int) {
	for _, s := range sc.fetching {
		if s.queue == q {
			count++
		}
	}
	return count
}
