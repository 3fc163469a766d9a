package grammar

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// A network is parsed as in Earley's algorithm, so left recursion is no special case, and an
// ambiguous grammar takes polynomial time. All the readings of a text are one chart, and so one
// thread of the machine for each class of the next character. Equal charts are one pointer, so
// in a loop the machine meets the same state again and reuses its mask.

const (
	// Past keptItems, a machine drops its cached charts before the next token.
	keptItems = 1 << 17
	// maxItems bounds the items that a machine holds.
	maxItems = 1 << 20
	// callerItems is the memory of a caller itself, counted in items.
	callerItems = 8
)

// item is one reading: a state of the network, and what follows once its rule returns.
type item struct {
	state int32
	// caller is nil if the text ends there.
	caller *caller
}

// caller has the items that go on when a rule returns, for one place at which it was called.
type caller struct {
	returns []item
	// id is zero until the caller is interned.
	id int
	// counted is the last epoch of the machine in which its memory was counted.
	counted int

	// The rest serves only while the caller's chart is built.

	rule int32
	// hasReturned says that the rule has matched the empty text.
	hasReturned bool
	visited     bool
	// same is the interned caller that equals this one.
	same *caller
}

// chart is every reading of the text so far. In phase 1, a character of the class index has been read.
type chart struct {
	flat
	network *network
	// final says that the text may end here.
	final   bool
	classes []charClass
}

// charClass is characters that no reading tells apart, and the items that they lead to.
type charClass struct {
	char *char
	next [][]item
}

// charts is a machine's cache of charts.
type charts struct {
	byKey   map[chartKey]*chart
	callers map[string][]*caller
	// after has the chart that follows a network's start, or a class of a chart.
	after map[frame]*chart
	// items counts what the machine holds.
	items int
}

type chartKey struct {
	network *network
	final   bool
	items   string
}

func (n *network) expand(m *machine, s *stack) {
	m.jump(m.chartAfter(s.frame, n, [][]item{{{state: n.start}}}), s.frame)
}

func (c *chart) expand(m *machine, s *stack) {
	if s.phase == 1 {
		m.jump(m.chartAfter(s.frame, c.network, c.classes[s.index].next), s.frame)
		return
	}
	if c.final {
		m.enter(s.up)
	}
	for i, class := range c.classes {
		m.call(class.char.spelled(c.network.raw), s.at(place{phase: 1, index: int32(i)}))
	}
}

// chartAfter returns the chart that some items lead to. The frame is where they come from.
func (m *machine) chartAfter(from frame, n *network, items [][]item) *chart {
	key := frame{rule: from.rule, place: from.place}
	if m.charts.after[key] == nil {
		b := &chartBuilder{machine: m, network: n, seen: map[item]bool{}, called: map[int32]*caller{}}
		for _, some := range items {
			b.add(some...)
		}
		m.charts.after[key] = b.build()
	}
	return m.charts.after[key]
}

// chartBuilder follows items up to their next characters.
type chartBuilder struct {
	*machine
	network *network
	seen    map[item]bool
	queue   []item
	// called has the caller of each rule that starts at this place in the text.
	called map[int32]*caller
	// cyclic has those of them that left recursion leads to.
	cyclic []*caller
}

func (b *chartBuilder) add(items ...item) {
	b.steps += 4 * len(items)
	for _, it := range items {
		if !b.seen[it] {
			b.seen[it] = true
			b.queue = append(b.queue, it)
		}
	}
}

func (b *chartBuilder) build() *chart {
	var reading []item
	final := false
	for len(b.queue) > 0 {
		if b.overLimit() || len(b.seen) > maxItems/4 {
			b.charts.items = maxItems + 1 // readings are missing, so the machine must not go on
			return &chart{}
		}
		it := b.queue[0]
		b.queue = b.queue[1:]
		final = final || it == item{state: returned}
		b.follow(it)
		if len(b.network.states[it.state].edges) > 0 {
			reading = append(reading, it)
		}
	}

	for i, it := range reading {
		reading[i].caller = b.settle(it.caller)
	}
	b.internCallers(b.cyclic)
	for i, it := range reading {
		if it.caller != nil {
			reading[i].caller = cmp.Or(it.caller.same, it.caller)
		}
	}
	reading = sortItems(reading)
	key := chartKey{b.network, final, string(appendItems(nil, reading))}
	if b.charts.byKey[key] == nil {
		b.charts.byKey[key] = &chart{network: b.network, final: final, classes: b.classify(reading)}
	}
	return b.charts.byKey[key]
}

// follow adds the items that one leads to without reading a character.
func (b *chartBuilder) follow(it item) {
	if it.state == returned && it.caller != nil {
		it.caller.hasReturned = true
		b.add(it.caller.returns...)
	}
	state := &b.network.states[it.state]
	for _, to := range state.skips {
		b.add(item{to, it.caller})
	}
	for _, call := range state.calls {
		c := b.called[call.rule]
		if c == nil {
			c = &caller{rule: call.rule}
			b.called[call.rule] = c
			b.add(item{call.rule, c})
		}
		then := item{call.then, it.caller}
		b.steps += 4
		c.returns = append(c.returns, then)
		if c.hasReturned {
			b.add(then)
		}
	}
}

// settle returns the interned caller that equals c. If c depends on a cycle, it is returned
// as it is, and added to those that are interned together.
func (b *chartBuilder) settle(c *caller) *caller {
	if c == nil || c.id != 0 {
		return c
	}
	if c.visited {
		return cmp.Or(c.same, c)
	}
	c.visited = true
	inCycle := false
	for i, then := range c.returns {
		outer := b.settle(then.caller)
		c.returns[i].caller = outer
		inCycle = inCycle || outer != nil && outer.id == 0
	}
	if inCycle {
		b.cyclic = append(b.cyclic, c)
		return c
	}
	b.internCallers([]*caller{c})
	return c.same
}

// internCallers takes callers that depend only on each other and on interned ones.
func (b *chartBuilder) internCallers(group []*caller) {
	slices.SortFunc(group, func(x, y *caller) int { return cmp.Compare(x.rule, y.rule) })
	var key []byte
	for _, c := range group {
		c.returns = sortItems(c.returns)
		key = binary.AppendVarint(key, int64(c.rule))
		key = appendItems(key, c.returns)
	}
	b.steps += len(key)
	known, ok := b.charts.callers[string(key)]
	if !ok {
		known = group
		b.charts.callers[string(key)] = group
		for _, c := range group {
			b.callerIDs++
			c.id = b.callerIDs
			b.charts.items += callerItems + len(c.returns)
		}
	}
	for i, c := range group {
		c.same = known[i]
	}
}

// number identifies a caller: by its id, or while its chart is built by its rule.
func (c *caller) number() int64 {
	switch {
	case c == nil:
		return 0
	case c.id == 0:
		return -1 - int64(c.rule)
	}
	return int64(c.id)
}

// sortItems also drops repeats.
func sortItems(items []item) []item {
	slices.SortFunc(items, func(x, y item) int {
		return cmp.Or(cmp.Compare(x.state, y.state), cmp.Compare(x.caller.number(), y.caller.number()))
	})
	return slices.Compact(items)
}

func appendItems(key []byte, items []item) []byte {
	key = binary.AppendVarint(key, int64(len(items)))
	for _, it := range items {
		key = binary.AppendVarint(key, int64(it.state))
		key = binary.AppendVarint(key, it.caller.number())
	}
	return key
}

// classify splits the characters that some items can read into classes.
func (b *chartBuilder) classify(reading []item) (classes []charClass) {
	var sets []*char
	next := map[*char][]item{}
	for _, it := range reading {
		edges := b.network.states[it.state].edges
		b.steps += len(edges)
		b.charts.items += len(edges)
		if b.overLimit() {
			break
		}
		for _, e := range edges {
			if next[e.char] == nil {
				sets = append(sets, e.char)
			}
			next[e.char] = append(next[e.char], item{e.to, it.caller})
		}
	}
	afford := func(work int) bool {
		b.steps += work
		b.charts.items += work / 4
		return !b.overLimit()
	}
	for _, part := range partition(sets, afford) {
		class := charClass{char: part.char}
		for _, i := range part.within {
			class.next = append(class.next, next[sets[i]])
		}
		classes = append(classes, class)
	}
	if b.overLimit() {
		b.charts.items = maxItems + 1 // classes may be missing
	}
	return classes
}

// countCallers adds the callers that a chart keeps alive to the machine's items.
func (m *machine) countCallers(c *chart) {
	var pending [][]item
	for _, class := range c.classes {
		pending = append(pending, class.next...)
	}
	for len(pending) > 0 {
		items := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		for _, it := range items {
			if it.caller != nil && it.caller.counted != m.epoch {
				it.caller.counted = m.epoch
				m.charts.items += callerItems + len(it.caller.returns)
				pending = append(pending, it.caller.returns)
			}
		}
	}
}
