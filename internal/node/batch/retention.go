package batch

import "slices"

// publishComputed shares the pages that filled up since position from, and lets
// go of the window pages that s has moved past.
func (sc *scheduler) publishComputed(s *seq, from int) {
	for i := from / sc.layout.PageSize; i < s.wholePages(); i++ {
		sc.publish(s, fullGroup, i, false)
		// A step may have skipped a snapshot that became a checkpoint while it ran.
		if !s.hasWindow() || s.kv.chains[windowGroup].page(i) == nil {
			continue
		}
		forHandOff := s.isPrefill() && i >= s.firstNeeded(windowGroup, s.reusable())
		if forHandOff || s.kv.checkpoints.Keeps(i) {
			sc.publish(s, windowGroup, i, !forHandOff)
		}
	}
	sc.slideWindow(s)
}

// slideWindow holds on to the window that ends at the last whole page, which is
// a little more than attention needs, since s may stop or be preempted at any token.
func (sc *scheduler) slideWindow(s *seq) {
	if !s.hasWindow() {
		return
	}
	c := &s.kv.chains[windowGroup]
	for end := min(s.firstNeeded(windowGroup, s.wholePages()), len(c.pages)); c.first < end; c.first++ {
		page := c.pages[c.first]
		switch {
		case page == nil || page.Published():
		case sc.layout.HasState():
			if s.kv.checkpoints.Keeps(c.first) { // which it was not when it filled
				sc.publish(s, windowGroup, c.first, true)
			}
		case s.mayEndIn(c.first):
			sc.share(s, windowGroup, c.first)
		}
		sc.release(s, windowGroup, c.first)
	}
}

// mayEndIn reports whether a later hit is likely to end inside a page, as it is where the
// prompt ends or forks. Only the device can use such a window page, so the store does not get it.
func (s *seq) mayEndIn(page int) bool {
	switch page {
	case s.promptPages() - 1:
		return true
	case 0: // every cold prompt has a checkpoint there, which says nothing of a fork
		return s.kv.forksInFirstPage
	}
	return slices.Contains(s.kv.checkpoints.Ends(), page)
}

// keepWindow makes a checkpoint where s stands.
func (sc *scheduler) keepWindow(s *seq) {
	if !s.hasWindow() {
		return
	}
	end := s.wholePages()
	for i := s.firstNeeded(windowGroup, end); i < end; i++ {
		if !s.kv.chains[windowGroup].pages[i].Published() {
			sc.publish(s, windowGroup, i, false)
		}
	}
}

func (sc *scheduler) publish(s *seq, group, i int, optional bool) {
	sc.share(s, group, i)
	sc.store(s, group, i, optional)
}

// share publishes a whole page on the device alone.
func (sc *scheduler) share(s *seq, group, i int) {
	c := &s.kv.chains[group]
	s.put(group, i, sc.pool.PublishAs(c.pages[i], c.keys[i], s.label(group, i)))
}

// retainWindows tells the device tier which windows of a released sequence to keep.
func (sc *scheduler) retainWindows(s *seq) {
	if s.hasWindow() {
		end := s.wholePages()
		needed := s.kv.checkpoints.Ends()
		if !sc.layout.HasState() { // a hit may end inside the prompt's last page
			needed = append(slices.Clip(needed), s.promptPages())
		}
		sc.pool.Retain(s.kv.chains[fullGroup].keys[:end], s.kv.chains[windowGroup].keys[:end], windowPages(sc.layout), needed)
	}
}

func (sc *scheduler) release(s *seq, group, i int) {
	if page := s.put(group, i, nil); page != nil {
		sc.pool.Release(page)
	}
}

// releaseFrom lets go of every page from a position on, leaves first.
func (sc *scheduler) releaseFrom(s *seq, from int) {
	sc.releaseWindowFrom(s, from)
	sc.releaseGroupFrom(s, fullGroup, from)
}

// releaseWindowFrom lets go of the window pages from a position on.
func (sc *scheduler) releaseWindowFrom(s *seq, from int) {
	if s.hasWindow() {
		sc.releaseGroupFrom(s, windowGroup, from)
	}
}

func (sc *scheduler) releaseGroupFrom(s *seq, group, from int) {
	for i := len(s.kv.chains[group].pages) - 1; i >= max(from, s.kv.chains[group].first); i-- {
		sc.release(s, group, i)
	}
}
