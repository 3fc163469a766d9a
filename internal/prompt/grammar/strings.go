package grammar

import (
	"slices"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// unbounded is more than any reply holds.
const unbounded = 1 << 29

// span bounds a length.
type span struct{ least, most int32 }

func (s span) has(length int) bool { return length >= int(s.least) && length <= int(s.most) }

// language is the strings of a length that an automaton accepts.
type language struct {
	*automaton
	span
}

var (
	quote     = literal(`"`)
	anyChar   = &char{ranges: []rune{0, unicode.MaxRune}}
	anyString = &automaton{{final: true, edges: []edge{{anyChar, 0}}}}
)

// quoted is a string that an automaton accepts. In phase 1 it has read count
// characters, which led to the state index.
type quoted struct {
	flat
	span
	states automaton
	style  *stringStyle
	// excess[n][i] is by how much the shortest ending from state i that has n
	// characters or more exceeds n. The last row holds for any greater n too.
	excess [][]int32
	// slack is the longest that a shortest ending gets.
	slack int32
}

// newQuoted returns nil if there is no automaton, or its tables would take too much work.
// The style must be able to write all of the language.
func (c *compiler) newQuoted(l language, style *stringStyle) *quoted {
	if l.automaton == nil {
		return nil
	}
	a, b := *l.automaton, c.builder()
	q := &quoted{span: l.span, states: a, style: style, excess: [][]int32{a.distances()}}
	for _, distance := range q.excess[0] {
		if distance < unbounded {
			q.slack = max(q.slack, distance)
		}
	}
	size := a.size()
	b.spend(4 * size)
	for len(q.excess) <= int(l.least) {
		if !b.afford(size) {
			return nil
		}
		last := q.excess[len(q.excess)-1]
		row := make([]int32, len(a))
		for i, s := range a {
			row[i] = unbounded
			for _, e := range s.edges {
				row[i] = min(row[i], last[e.to])
			}
		}
		if slices.Equal(row, last) {
			break
		}
		q.excess = append(q.excess, row)
	}
	return q
}

// viable reports whether the string can still end within its bounds.
func (q *quoted) viable(state, count int32) bool {
	missing := max(q.least-count, 0)
	excess := q.excess[min(int(missing), len(q.excess)-1)][state]
	return excess < unbounded && (q.most == unbounded || count+missing+excess <= q.most)
}

func (q *quoted) expand(m *machine, s *stack) {
	if s.phase == 0 {
		m.call(q.style.quote, s.at(place{phase: 1}))
		return
	}
	if q.states[s.index].final && s.count >= q.least {
		m.jump(q.style.quote, s.frame)
	}
	count := s.count + 1
	if q.most == unbounded {
		count = min(count, q.least)
	}
	for _, e := range q.states[s.index].edges {
		if q.viable(e.to, count) {
			m.call(e.char.spelled(q.style.raw), s.at(place{1, e.to, count}))
		}
	}
}

// blur returns one count for all those that the next few characters can't tell
// apart, so that they share a mask.
func (q *quoted) blur(count, few int32) int32 {
	switch {
	case count >= q.least && count+few+q.slack < q.most:
		return q.least
	case count+few+int32(len(q.excess)) < q.least:
		return 0
	}
	return count
}

// char is one character of a JSON string, raw or escaped. While count digits are
// missing, index holds those read, or anyDigits if all that may follow are fine.
type char struct {
	flat
	ranges []rune // sorted pairs of first and last
}

// rawChar is one character in UTF-8, which has no escapes.
type rawChar struct{ *char }

func (c rawChar) step(p place, b byte) (place, bool) {
	if p.phase == 0 && b < utf8.RuneSelf {
		return c.narrow(place{index: rune(b)})
	}
	return c.char.step(p, b)
}

func (c *char) spelled(raw bool) rule {
	if raw {
		return rawChar{c}
	}
	return c
}

// A char's phases. Those from 2 to 4 are the length of a UTF-8 sequence.
const (
	inEscape = 5 + iota
	inHex
	charDone

	anyDigits = -1
)

func (c *char) expand(m *machine, s *stack) {
	if s.phase == charDone {
		m.enter(s.up)
	} else {
		m.wait(s)
	}
}

func (c *char) step(p place, b byte) (place, bool) {
	switch p.phase {
	case 0:
		switch {
		case b == '\\':
			some, _ := c.holds(0, 0xffff)
			return place{phase: inEscape}, some
		case b < ' ' || b == '"':
		case b < 0x80:
			return c.narrow(place{index: rune(b)})
		case b >= 0xc0 && b < 0xe0:
			return c.narrow(place{2, rune(b & 0x1f), 1})
		case b >= 0xe0 && b < 0xf0:
			return c.narrow(place{3, rune(b & 0xf), 2})
		case b >= 0xf0 && b < 0xf8:
			return c.narrow(place{4, rune(b & 7), 3})
		}
	case inEscape:
		if b == 'u' {
			return c.narrow(place{inHex, 0, 4})
		}
		if i := strings.IndexByte(`"\/bfnrt`, b); i >= 0 {
			return c.narrow(place{index: rune("\"\\/\b\f\n\r\t"[i])})
		}
	case inHex:
		if strings.IndexByte("0123456789abcdefABCDEF", b) >= 0 {
			digit, _ := strconv.ParseUint(string(rune(b)), 16, 4)
			return c.narrow(place{inHex, p.index<<4 | rune(digit), p.count - 1})
		}
	default:
		if b&0xc0 == 0x80 {
			return c.narrow(place{p.phase, p.index<<6 | rune(b&0x3f), p.count - 1})
		}
	}
	return p, false
}

// narrow checks the characters that the digits so far can become.
func (c *char) narrow(p place) (place, bool) {
	some, all := true, true
	if p.index >= 0 {
		bits, shortest := 6*p.count, rune(0)
		if p.phase == inHex {
			bits = 4 * p.count
		} else {
			shortest = [...]rune{2: 0x80, 3: 0x800, 4: 0x10000}[p.phase]
		}
		first, last := p.index<<bits, (p.index+1)<<bits-1
		some, all = c.holds(max(first, shortest), last)
		all = all && first >= shortest
	}
	if p.count == 0 {
		return place{phase: charDone}, some
	}
	if all {
		p.index = anyDigits
	}
	return p, some
}

// holds reports whether it has some, and all, of a range. It has no surrogates.
func (c *char) holds(first, last rune) (some, all bool) {
	if first > last {
		return false, false
	}
	if first <= 0xdfff && last >= 0xd800 {
		below, _ := c.holds(first, 0xd7ff)
		above, _ := c.holds(0xe000, last)
		return below || above, false
	}
	i := 2 * sort.Search(len(c.ranges)/2, func(i int) bool { return c.ranges[2*i+1] >= first })
	if i == len(c.ranges) {
		return false, false
	}
	return c.ranges[i] <= last, c.ranges[i] <= first && c.ranges[i+1] >= last
}
