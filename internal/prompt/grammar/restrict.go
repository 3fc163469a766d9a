package grammar

import (
	"errors"
	"iter"
	"math/bits"
)

// This file intersects a network with a guard: a small deterministic automaton, such as that of
// the texts which lack a closing tag. It keeps only the states from which some text leads to the
// end, and so it is also what removes a grammar's dead ends.

// maxGuardStates lets a set of a guard's states be one word.
const maxGuardStates = 64

// crossing is a state of the network together with one of the guard.
type crossing struct{ state, guard int32 }

// reach is what is known of a crossing.
type reach struct {
	crossing
	// exits has the guard's states in which a text from here can return.
	exits uint64
	// users are the crossings whose exits depend on these.
	users  []*reach
	queued bool
}

// goal is a state of the result: a crossing that must return in one of some states of the guard.
type goal struct {
	*reach
	exits uint64
}

type restriction struct {
	*builder
	from  *network
	guard automaton

	reaches map[crossing]*reach
	// uses has each pair of a crossing and one of its users.
	uses  map[[2]*reach]bool
	queue []*reach

	// goals has the meaning of each state of the result, and states the reverse.
	goals  []goal
	states map[goal]int32
}

// restrict returns the texts of a network that a guard accepts, or nil if there are none.
func (c *compiler) restrict(from *network, guard automaton) *network {
	if len(guard) > maxGuardStates {
		c.fail(errors.New("too many starts of the text are barred"))
		return nil
	}
	r := &restriction{
		builder: c.builder(),
		from:    from,
		guard:   guard,
		reaches: map[crossing]*reach{},
		uses:    map[[2]*reach]bool{},
		goals:   []goal{returned: {}},
		states:  map[goal]int32{},
	}
	root := r.reach(from.start, 0)
	r.findExits()

	var final uint64
	for i, s := range guard {
		if s.final {
			final |= 1 << i
		}
	}
	start, ok := r.stateFor(root, final)
	if !ok {
		return nil
	}
	out := &network{start: start, states: []networkState{returned: {}}}
	for len(out.states) < len(r.goals) && c.spend(objectWork) {
		out.states = append(out.states, r.build(r.goals[len(out.states)]))
	}
	if c.err != nil {
		return nil
	}
	return out
}

func (r *restriction) reach(state, guard int32) *reach {
	r.spend(1)
	at := crossing{state, guard}
	found := r.reaches[at]
	if found == nil {
		r.spend(objectWork)
		found = &reach{crossing: at, queued: true}
		r.reaches[at] = found
		r.queue = append(r.queue, found)
	}
	return found
}

// edges yields the characters that both the network and the guard can read next, and where they lead.
func (r *restriction) edges(from *reach, yield func(*char, *reach)) {
	for _, own := range r.from.states[from.state].edges {
		for _, guarded := range r.guard[from.guard].edges {
			if !r.spend(1) {
				return
			}
			if both := r.meet(own.char, guarded.char); both != nil {
				yield(both, r.reach(own.to, guarded.to))
			}
		}
	}
}

// findExits grows the crossings' exits until none changes.
func (r *restriction) findExits() {
	for ; len(r.queue) > 0 && r.err == nil; r.queue = r.queue[1:] {
		at := r.queue[0]
		at.queued = false
		exits := r.exitsOf(at)
		if exits == at.exits {
			continue
		}
		at.exits = exits
		r.spend(len(at.users))
		for _, user := range at.users {
			if !user.queued {
				user.queued = true
				r.queue = append(r.queue, user)
			}
		}
	}
}

// exitsOf works out a crossing's exits from what is known of those that it leads to.
func (r *restriction) exitsOf(at *reach) (exits uint64) {
	if at.state == returned {
		return 1 << at.guard
	}
	use := func(other *reach) uint64 {
		if pair := [2]*reach{other, at}; !r.uses[pair] {
			r.spend(4)
			r.uses[pair] = true
			other.users = append(other.users, at)
		}
		return other.exits
	}
	r.edges(at, func(_ *char, to *reach) { exits |= use(to) })
	state := r.from.states[at.state]
	for _, to := range state.skips {
		exits |= use(r.reach(to, at.guard))
	}
	for _, call := range state.calls {
		for after := range eachBit(use(r.reach(call.rule, at.guard))) {
			exits |= use(r.reach(call.then, after))
		}
	}
	return exits
}

// stateFor returns the result's state for a goal, and is false if no text meets that goal.
func (r *restriction) stateFor(at *reach, exits uint64) (int32, bool) {
	g := goal{at, exits & at.exits}
	if g.exits == 0 || at.state == returned {
		return returned, g.exits != 0
	}
	state, ok := r.states[g]
	if !ok {
		state = int32(len(r.goals))
		r.states[g] = state
		r.goals = append(r.goals, g)
	}
	return state, true
}

func (r *restriction) build(g goal) (out networkState) {
	r.edges(g.reach, func(both *char, to *reach) {
		if state, ok := r.stateFor(to, g.exits); ok {
			out.edges = append(out.edges, edge{both, state})
		}
	})
	own := r.from.states[g.state]
	for _, to := range own.skips {
		if state, ok := r.stateFor(r.reach(to, g.guard), g.exits); ok {
			out.skips = append(out.skips, state)
		}
	}
	for _, call := range own.calls {
		callee := r.reach(call.rule, g.guard)
		for after := range eachBit(callee.exits) {
			if then, ok := r.stateFor(r.reach(call.then, after), g.exits); ok {
				rule, _ := r.stateFor(callee, 1<<after) // which is one of its exits
				out.calls = append(out.calls, ruleCall{rule, then})
			}
		}
	}
	return out
}

// eachBit yields the position of each bit that is set.
func eachBit(set uint64) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for rest := set; rest != 0 && yield(int32(bits.TrailingZeros64(rest))); {
			rest &= rest - 1
		}
	}
}
