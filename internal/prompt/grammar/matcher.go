package grammar

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// keptMasks is how many masks a matcher remembers.
const keptMasks = 64

var errNoToken = errors.New("no token of the model can continue the grammar")

// Matcher follows one reply. It is not safe for concurrent use.
type Matcher struct {
	machine *machine
	vocab   *Vocabulary
	stops   []int32
	masks   *simplelru.LRU[maskKey, []uint32]
}

type maskKey struct {
	epoch int
	state int32
}

// Start returns a matcher for an empty reply. Stop tokens are never text, and
// are allowed only where the grammar may end.
func (g *Grammar) Start(v *Vocabulary, stops []int32) *Matcher {
	masks, _ := simplelru.NewLRU[maskKey, []uint32](keptMasks, nil)
	stops = slices.DeleteFunc(slices.Clone(stops), func(id int32) bool { return uint(id) >= uint(len(v.texts)) })
	m := newMachine(g.root)
	_ = m.feedAll(g.begun) // Compile has tried it
	return &Matcher{machine: m, vocab: v, stops: stops, masks: masks}
}

// Accept adds a token of text to the reply.
func (m *Matcher) Accept(id int32) error {
	if uint(id) >= uint(len(m.vocab.texts)) || m.vocab.texts[id] == "" || slices.Contains(m.stops, id) {
		return fmt.Errorf("token %d is not text", id)
	}
	return m.machine.feed(m.vocab.texts[id])
}

// Done reports whether the text is complete and no token can follow, not even a
// stop token.
func (m *Matcher) Done() bool {
	now := m.machine.states[m.machine.now]
	return now.final && len(now.threads) == 0 && len(m.stops) == 0
}

// Mask returns the tokens that may come next: bit id%32 of word id/32 for each.
// The caller must not modify it.
func (m *Matcher) Mask() ([]uint32, error) {
	m.machine.startToken()
	key := maskKey{m.machine.epoch, m.maskState()}
	if mask, ok := m.masks.Get(key); ok {
		return mask, nil
	}
	mask, err := m.walk(key.state)
	if err != nil {
		return nil, err
	}
	for _, id := range m.stops {
		mask[id/32] &^= 1 << (id % 32)
		if m.machine.states[key.state].final {
			mask[id/32] |= 1 << (id % 32)
		}
	}
	if slices.Max(mask) == 0 {
		return nil, errNoToken
	}
	m.masks.Add(key, mask)
	return mask, nil
}

// maskState returns a state that allows the same tokens as the current one. It stays the
// same through most of a string whose length is bounded, so its mask can be reused.
func (m *Matcher) maskState() int32 {
	return m.machine.rewrite(m.machine.states[m.machine.now], func(t *stack) *stack {
		if t.up == nil {
			return t
		}
		top, up := t.frame, t.up.frame
		inString, ok := up.rule.(*quoted)
		if !ok {
			return t
		}
		up.count = inString.blur(up.count, int32(m.vocab.longest)+1)
		top.up = m.machine.intern(up)
		return m.machine.intern(top)
	})
}

// room returns how many more characters fit, if every thread is between two characters
// of a string with no pattern. Otherwise it returns zero.
func (s state) room() (most int32) {
	for _, t := range s.threads {
		if t.rule == anyChar && t.phase == 0 {
			most = max(most, t.up.rule.(*quoted).most-t.up.count+1)
		} else if t.rule != quote {
			return 0
		}
	}
	return most
}

// walk tries every token from a state, and skips those with a prefix that fails.
func (m *Matcher) walk(from int32) ([]uint32, error) {
	room := m.machine.states[from].room()
	tokens := m.vocab.all
	if room > 0 {
		tokens = m.vocab.others
	}
	mask := slices.Clone(m.vocab.plain[min(room, maxPlain)])
	size := len(m.vocab.texts)
	next := m.machine.next
	var path [maxTokenBytes + 1]int32
	path[0] = from
	for i := 0; i < len(tokens.nodes); {
		n := &tokens.nodes[i]
		to := next[path[n.depth]][n.last]
		if to == unknown {
			to = m.machine.addTransition(path[n.depth], n.last)
			if m.machine.overLimit() {
				return nil, errAmbiguous
			}
			next = m.machine.next
		}
		if to == dead {
			i = int(n.after)
			continue
		}
		path[n.depth+1] = to
		mask[uint32(n.token)/32] |= 1 << (uint32(n.token) % 32)
		i++
	}
	for _, twin := range tokens.twins {
		mask[twin[1]/32] |= (mask[twin[0]/32] >> (twin[0] % 32) & 1) << (twin[1] % 32)
	}
	mask[size/32] &^= 1 << (size % 32)
	return mask[:(size+31)/32], nil
}
