package grammar

import (
	"encoding/binary"
	"errors"
	"slices"
)

const (
	// Past keptStates or keptFrames, a machine drops its cached states before the next token.
	keptStates = 1 << 11
	keptFrames = 1 << 15

	// maxStates, maxFrames and maxSteps bound the work for one token.
	maxStates = 1 << 15
	maxFrames = 1 << 19
	maxSteps  = 1 << 23
)

var (
	errMismatch  = errors.New("the text leaves the grammar")
	errAmbiguous = errors.New("the grammar is too ambiguous to follow")
	errLongSet   = errors.New("an array with uniqueItems has grown too long to follow")
)

// place is how far a rule has got. Each rule gives the numbers its own meaning.
type place struct{ phase, index, count int32 }

// frame is the top of a stack.
type frame struct {
	rule rule
	place
	depth int32  // of open objects and arrays
	up    *stack // where to go on once the rule ends
}

func (f frame) at(p place) frame {
	f.place = p
	return f
}

// stack is an interned frame, so equal stacks are one pointer.
type stack struct {
	frame
	id   uint32
	seen int // the last round that reached it
}

// state is every way in which the text so far can be parsed. Each way is a thread: a stack
// with a lexer on top.
type state struct {
	threads []*stack
	// final says that the text may end here.
	final bool
	// atSetComma says that passSetComma must come before the next byte.
	atSetComma bool
}

// Two state ids are reserved: for a transition that has not been computed, and for a mismatch.
const (
	unknown = iota
	dead
)

// machine builds a deterministic automaton as it goes, so that a byte it has
// seen in a state before costs one look-up.
type machine struct {
	// now is the current state, as an index into states.
	now    int32
	states []state
	// next has each state's transitions, which are unknown until a byte is first tried.
	next [][256]int32
	// ids finds a state by the ids of its threads.
	ids map[string]int32
	// stacks interns frames.
	stacks map[frame]*stack
	// epoch counts the times that the states were renumbered.
	epoch int
	// steps counts the work done for the current token.
	steps int
	// text is all that has been fed.
	text []byte
	// charts serves the networks among its rules, and callerIDs numbers their callers.
	charts    charts
	callerIDs int
	// keptAlive counts the charts' items that outlived the last reset.
	keptAlive int

	// The rest is scratch space for building one state, from begin to finish.

	// round numbers the builds, so that each stack is entered once in each.
	round int
	// ahead has the stacks that have been entered, in the order in which they are expanded.
	ahead []*stack
	built state
	key   []byte
}

func newMachine(root rule) *machine {
	m := &machine{}
	m.reset()
	m.begin()
	m.jump(root, frame{})
	m.now = m.finish()
	return m
}

func (m *machine) reset() {
	m.states = make([]state, dead+1)
	m.next = make([][256]int32, dead+1)
	m.ids = map[string]int32{}
	m.stacks = map[frame]*stack{}
	m.charts = charts{byKey: map[chartKey]*chart{}, callers: map[string][]*caller{}, after: map[frame]*chart{}}
	m.epoch++
}

// startToken resets the limit on work, and drops the cached states if there are too many.
func (m *machine) startToken() {
	m.steps = 0
	small := len(m.states) <= keptStates && len(m.stacks) <= keptFrames && m.charts.items-m.keptAlive <= keptItems
	if small || m.charts.items > maxItems {
		return
	}
	now := m.states[m.now]
	moved := map[*stack]*stack{nil: nil}
	counted := map[*chart]bool{}
	m.reset()
	var move func(*stack) *stack
	move = func(s *stack) *stack {
		if _, ok := moved[s]; !ok {
			f := s.frame
			if c, ok := f.rule.(*chart); ok && !counted[c] {
				counted[c] = true
				m.countCallers(c)
			}
			f.up = move(f.up)
			moved[s] = m.intern(f)
		}
		return moved[s]
	}
	m.now = m.rewrite(now, move)
	m.keptAlive = m.charts.items
}

// rewrite returns a state with each of its threads replaced.
func (m *machine) rewrite(s state, replace func(*stack) *stack) int32 {
	m.begin()
	for _, t := range s.threads {
		m.wait(replace(t))
	}
	m.built.final = s.final
	return m.finish()
}

func (m *machine) overLimit() bool {
	return m.steps > maxSteps || len(m.states) > maxStates || len(m.stacks) > maxFrames || m.charts.items > maxItems
}

// feedAll moves past a text of any length, with about the work of a few hard tokens.
func (m *machine) feedAll(text string) error {
	const stepsPerByte = 256
	left := 4*maxSteps + stepsPerByte*len(text)
	for i := range len(text) {
		if err := m.feed(text[i : i+1]); err != nil {
			return err
		}
		left -= m.steps
		if left < 0 {
			return errAmbiguous
		}
	}
	return nil
}

// feed moves past some text, or stays where it is.
func (m *machine) feed(text string) error {
	m.startToken()
	at, fed := m.now, m.text
	for i := range len(text) {
		to := m.next[at][text[i]]
		if to == unknown {
			to = m.addTransition(at, text[i])
			if m.overLimit() {
				return errAmbiguous
			}
		}
		at = to
		if at == dead {
			return errMismatch
		}
		fed = append(fed, text[i])
		if m.states[at].atSetComma {
			var err error
			at, err = m.passSetComma(at, fed)
			if err != nil {
				return err
			}
		}
	}
	m.now, m.text = at, fed
	return nil
}

// addTransition computes one transition.
func (m *machine) addTransition(from int32, b byte) int32 {
	m.begin()
	for _, t := range m.states[from].threads {
		m.steps++
		if p, ok := t.rule.(lexer).step(t.place, b); ok {
			m.enter(m.intern(t.at(p)))
		}
	}
	to := m.finish()
	m.next[from][b] = to
	return to
}

func (m *machine) begin() {
	m.round++
	m.ahead = m.ahead[:0]
	m.built = state{threads: m.built.threads[:0]}
}

// finish runs every thread up to its next byte. Their order depends only on the
// text, so every node drops the same ones.
func (m *machine) finish() int32 {
	for i := 0; i < len(m.ahead) && !m.overLimit(); i++ {
		m.ahead[i].rule.expand(m, m.ahead[i])
	}
	if len(m.built.threads) == 0 && !m.built.final {
		return dead
	}
	m.key = m.key[:0]
	for _, t := range m.built.threads {
		m.key = binary.LittleEndian.AppendUint32(m.key, t.id)
	}
	if m.built.final {
		m.key = append(m.key, 0)
	}
	id, ok := m.ids[string(m.key)]
	if !ok {
		id = int32(len(m.states))
		m.ids[string(m.key)] = id
		m.states = append(m.states, state{slices.Clone(m.built.threads), m.built.final, m.built.atSetComma})
		m.next = append(m.next, [256]int32{})
	}
	return id
}

func (m *machine) intern(f frame) *stack {
	m.steps += 4
	s := m.stacks[f]
	if s == nil {
		s = &stack{frame: f, id: uint32(len(m.stacks))}
		m.stacks[f] = s
	}
	return s
}

// enter goes on with a stack. The empty one ends the text.
func (m *machine) enter(s *stack) {
	if s == nil {
		m.built.final = true
	} else if s.seen != m.round {
		s.seen = m.round
		m.ahead = append(m.ahead, s)
	}
}

// wait keeps a thread for the next byte.
func (m *machine) wait(s *stack) {
	if len(m.built.threads) < maxThreads {
		m.built.threads = append(m.built.threads, s)
	}
}

// call runs a rule, and then goes on with a frame.
func (m *machine) call(r rule, then frame) {
	if fits(r, then.depth) {
		m.enter(m.intern(frame{rule: r, depth: then.depth, up: m.intern(then)}))
	}
}

// jump runs a rule in place of a frame.
func (m *machine) jump(r rule, instead frame) {
	if fits(r, instead.depth) {
		m.enter(m.intern(frame{rule: r, depth: instead.depth, up: instead.up}))
	}
}
