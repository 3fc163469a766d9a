package grammar

// network is a context-free grammar as a graph. Each of its rules is a state, from which paths
// lead to the state returned. Once restricted, it has no state from which no text gets there.
type network struct {
	flat
	states []networkState
	start  int32
	// raw says that its characters are written as they are, and not as in a JSON string.
	raw bool
}

// returned is the state in which every rule ends.
const returned = 0

type networkState struct {
	edges []edge
	// skips lead to other states without reading a character.
	skips []int32
	calls []ruleCall
}

// ruleCall reads a text of the rule that starts at one state, and then goes on at another.
type ruleCall struct{ rule, then int32 }

// piece is a part of a grammar. It adds its states to a network, so that they lead to next, and
// returns the first. A piece that is repeated is added many times.
type piece func(next int32) int32

// networkBuilder makes the pieces of one network.
type networkBuilder struct {
	*compiler
	network
	letters map[rune]*char
}

func (c *compiler) networkBuilder() *networkBuilder {
	b := &networkBuilder{compiler: c, letters: map[rune]*char{}}
	b.add(networkState{}) // returned
	return b
}

func (b *networkBuilder) add(s networkState) int32 {
	b.spend(objectWork + len(s.edges) + len(s.skips))
	b.states = append(b.states, s)
	return int32(len(b.states) - 1)
}

// char is one character of a set, which is empty if it is nil.
func (b *networkBuilder) char(set *char) piece {
	return func(next int32) int32 {
		if set == nil {
			return b.add(networkState{})
		}
		return b.add(networkState{edges: []edge{{set, next}}})
	}
}

func (b *networkBuilder) text(text string) piece {
	letters := []rune(text)
	return func(next int32) int32 {
		for i := len(letters) - 1; i >= 0 && b.err == nil; i-- {
			r := letters[i]
			if b.letters[r] == nil {
				b.letters[r] = newChar([]rune{r, r})
			}
			next = b.char(b.letters[r])(next)
		}
		return next
	}
}

func (b *networkBuilder) pattern(a automaton) piece {
	return func(next int32) int32 {
		first := int32(len(b.states))
		for _, s := range a {
			var copied networkState
			for _, e := range s.edges {
				copied.edges = append(copied.edges, edge{e.char, first + e.to})
			}
			if s.final {
				copied.skips = []int32{next}
			}
			b.add(copied)
		}
		return first
	}
}

func (b *networkBuilder) call(rule int32) piece {
	return func(next int32) int32 {
		if next == returned {
			return rule // a tail call needs no memory, so right recursion is as cheap as a loop
		}
		return b.add(networkState{calls: []ruleCall{{rule, next}}})
	}
}

func (b *networkBuilder) sequence(pieces ...piece) piece {
	return func(next int32) int32 {
		for i := len(pieces) - 1; i >= 0 && b.spend(1); i-- {
			next = pieces[i](next)
		}
		return next
	}
}

func (b *networkBuilder) choice(pieces ...piece) piece {
	if len(pieces) == 1 {
		return pieces[0]
	}
	return func(next int32) int32 {
		var starts []int32
		for i := 0; i < len(pieces) && b.spend(1); i++ {
			starts = append(starts, pieces[i](next))
		}
		return b.add(networkState{skips: starts})
	}
}

func (b *networkBuilder) repeat(item piece, times span) piece {
	return func(next int32) int32 {
		start := next
		required := times.least
		if times.most == unbounded {
			loop := b.add(networkState{})
			body := item(loop)
			b.states[loop].skips = []int32{body, next}
			start = loop
			if required > 0 {
				start = body
				required--
			}
		} else {
			for i := times.least; i < times.most && b.spend(1); i++ {
				start = b.add(networkState{skips: []int32{item(start), next}})
			}
		}
		for ; required > 0 && b.spend(1); required-- {
			start = item(start)
		}
		return start
	}
}
