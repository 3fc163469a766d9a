package space

// StripeBytes is the most that one stripe holds. Stripe n starts at n times this.
const StripeBytes = 1 << 50

// Stripes is several ranges that take pages in turn, so that a chain is spread
// over all of them. It is not safe for concurrent use.
type Stripes struct {
	all    []*Allocator
	closed []bool
	turn   int
}

// NewStripes returns a range of each size, of which any may be zero.
func NewStripes(capacities ...int64) *Stripes {
	s := &Stripes{closed: make([]bool, len(capacities))}
	for _, bytes := range capacities {
		s.all = append(s.all, New(bytes))
	}
	return s
}

// NewCounted returns stripes whose runs have a length but no place of their own. They cannot be resized, or claimed from.
func NewCounted(capacities ...int64) *Stripes {
	s := NewStripes(capacities...)
	for _, a := range s.all {
		a.counted = true
	}
	return s
}

// Resize moves the ends of the stripes, as Allocator.Resize does.
func (s *Stripes) Resize(capacities []int64) {
	for n, a := range s.all {
		a.Resize(capacities[n])
	}
}

// Capacity returns the size of all stripes together.
func (s *Stripes) Capacity() (bytes int64) {
	for _, a := range s.all {
		bytes += a.Capacity()
	}
	return bytes
}

// Free returns the bytes that nobody holds.
func (s *Stripes) Free() (bytes int64) {
	for _, a := range s.all {
		bytes += a.Free()
	}
	return bytes
}

// Room returns the free bytes of the stripes that are open, and their capacity.
func (s *Stripes) Room() (free, capacity int64) {
	for n, a := range s.all {
		if !s.closed[n] {
			free, capacity = free+a.Free(), capacity+a.Capacity()
		}
	}
	return free, capacity
}

// SetClosed says whether Take passes a stripe over.
func (s *Stripes) SetClosed(stripe int, closed bool) { s.closed[stripe] = closed }

// Inside returns how many leading bytes of a run lie before its stripe's end.
func (s *Stripes) Inside(r Run) int64 {
	a, r := s.local(r)
	return min(max(a.Capacity()-r.Start, 0), r.Len)
}

// Take returns runs for size bytes, from the next stripe that has room for all
// of them or else from several. It returns nil if too few are free.
func (s *Stripes) Take(size int64) (runs []Run) {
	need := Round(size)
	for range s.all {
		n := s.turn
		s.turn = (n + 1) % len(s.all)
		if !s.closed[n] && s.all[n].Free() >= need {
			return global(n, s.all[n].Take(need))
		}
	}
	if free, _ := s.Room(); need > free {
		return nil
	}
	for n, a := range s.all {
		if part := min(need, a.Free()); !s.closed[n] {
			runs = append(runs, global(n, a.Take(part))...)
			need -= part
		}
	}
	return runs
}

// FreeWithin returns whatever is free of a run.
func (s *Stripes) FreeWithin(r Run) []Run {
	a, within := s.local(r)
	return global(int(r.Start/StripeBytes), a.FreeWithin(within))
}

// TakeWithin takes whatever is free of a run.
func (s *Stripes) TakeWithin(r Run) []Run {
	a, within := s.local(r)
	return global(int(r.Start/StripeBytes), a.TakeWithin(within))
}

// Claim takes exactly these runs, growing stripes to reach them, or none if any
// part of them is held or in no stripe.
func (s *Stripes) Claim(runs []Run) bool {
	for i, r := range runs {
		if r.Start/StripeBytes < int64(len(s.all)) {
			a, r := s.local(r)
			if r.End() > a.Capacity() {
				a.Resize(r.End())
			}
			if a.Claim(r) {
				continue
			}
		}
		s.Give(runs[:i])
		return false
	}
	return true
}

// Give frees runs.
func (s *Stripes) Give(runs []Run) {
	for _, r := range runs {
		a, r := s.local(r)
		a.Give(r)
	}
}

func (s *Stripes) local(r Run) (*Allocator, Run) {
	return s.all[r.Start/StripeBytes], Run{r.Start % StripeBytes, r.Len}
}

func global(stripe int, runs []Run) []Run {
	for i := range runs {
		runs[i].Start += int64(stripe) * StripeBytes
	}
	return runs
}
