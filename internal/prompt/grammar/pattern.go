package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// A pattern past any of these limits cannot be enforced.
const (
	maxPatternBytes      = 4096
	maxWholePatternBytes = 32 << 10
	maxTranslatedBytes   = 1 << 17
	maxInstructions      = 1 << 17
	maxLookAheads        = 32
	maxParseWork         = 1 << 21
	// maxAutomatonWork is for each automaton, and each table made from one.
	maxAutomatonWork = 1 << 20
)

const whyNoPattern = "it has a look-behind, a back-reference, a word boundary or unknown syntax, or is too large"

type patternKey struct {
	source string
	how    reading
}

// pattern returns the strings that hold a match, or nil if it can't be enforced.
func (c *compiler) pattern(source string, how reading) *automaton {
	if len(source) > maxPatternBytes {
		return nil
	}
	a, ok := c.patterns[patternKey{source, how}]
	if ok || !c.spend(objectWork*len(source)+parseWork(source)) {
		return a
	}
	translated, ok := translate(source, how, false)
	work := len(translated) + parseWork(translated)
	if c.spend(len(translated)) && ok && work <= maxParseWork && c.spend(work) {
		if re, err := syntax.Parse(translated, syntax.Perl); err == nil && unrolled(re) <= maxInstructions {
			a = c.startingWith(concat(anyText(), re), true)
		}
	}
	c.patterns[patternKey{source, how}] = a
	return a
}

// wholePattern returns the strings that a regular expression matches from start to end.
func (c *compiler) wholePattern(source string) (*automaton, error) {
	if len(source) > maxWholePatternBytes {
		return nil, fmt.Errorf("it is %d bytes long, and the limit is %d", len(source), maxWholePatternBytes)
	}
	if !c.spend(objectWork*len(source) + parseWork(source)) {
		return nil, c.err
	}
	translated, ok := translate(source, surely, true)
	work := len(translated) + parseWork(translated)
	if !ok || work > maxParseWork || !c.spend(work) {
		return nil, errors.New(whyNoPattern)
	}
	re, err := syntax.Parse(translated, syntax.Perl)
	if invalid, ok := errors.AsType[*syntax.Error](err); ok {
		if strings.Contains(translated, "(?<") {
			return nil, errors.New(whyNoPattern)
		}
		return nil, fmt.Errorf("%s: %.80q", invalid.Code, invalid.Expr)
	}
	var a *automaton
	if err == nil && unrolled(re) <= maxInstructions {
		a = c.startingWith(concat(re, &syntax.Regexp{Op: syntax.OpEndText}), true)
	}
	if a == nil {
		return nil, errors.New(whyNoPattern)
	}
	return a, nil
}

func anyText() *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
}

func concat(parts ...*syntax.Regexp) *syntax.Regexp {
	return &syntax.Regexp{Op: syntax.OpConcat, Sub: parts}
}

// unrolled returns about how many instructions a pattern compiles to.
func unrolled(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += unrolled(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min+1, re.Max)
	}
	return size
}

var foldsWideRanges = regexp.MustCompile(`(?s)\(\?[msU]*i.*(\\x\{|[^\x00-\x7f])`)

// parseWork allows for the parser, which copies a table for each Unicode class,
// and folds the case of a range one character at a time.
func parseWork(source string) int {
	work := 4096 * (strings.Count(source, `\p`) + strings.Count(source, `\P`))
	if foldsWideRanges.MatchString(source) {
		work += strings.Count(source, "-") << 16
	}
	return work
}

// program is a pattern whose look-aheads have been taken out. Each left an empty
// group, at which the rest of the text starts to run through an automaton of its own.
type program struct {
	*syntax.Prog
	// ahead has the states of all those automata, which are deterministic.
	ahead automaton
	// starts has each look-ahead's first state: within the text, and at its start.
	starts [][2]int32
	chars  map[uint32]*char
}

// startingWith accepts the strings that start with a match. ^ matches only if atStart.
func (c *compiler) startingWith(re *syntax.Regexp, atStart bool) *automaton {
	p := &program{chars: map[uint32]*char{}}
	re = c.withoutLookAheads(re, p)
	if re == nil {
		return nil
	}
	var err error
	p.Prog, err = syntax.Compile(concat(re.Simplify(), anyText()))
	if err != nil || !c.spend(objectWork*len(p.Inst)) {
		return nil
	}
	start := []int32{int32(p.Start), 0}
	if atStart {
		start[1] = 1
	}
	b := c.builder()
	a := b.explore(start, func(state []int32) ([]move, bool) { return p.moves(b, uint32(state[0]), state[1], state[2:]) })
	if a != nil {
		a.trim()
	}
	return a
}

// withoutLookAheads returns a copy whose only groups are those that p.starts has, or nil.
func (c *compiler) withoutLookAheads(re *syntax.Regexp, p *program) *syntax.Regexp {
	switch {
	case !c.spend(objectWork), re.Op == syntax.OpWordBoundary, re.Op == syntax.OpNoWordBoundary:
		return nil
	case re.Op == syntax.OpCapture && re.Name == "":
		return c.withoutLookAheads(re.Sub[0], p)
	case re.Op == syntax.OpCapture:
		var starts [2]int32
		for i := range starts {
			a := c.deterministic(c.startingWith(re.Sub[0], i == 1), re.Name == notAheadGroup)
			if a == nil || len(p.starts) == maxLookAheads {
				return nil
			}
			starts[i] = int32(len(p.ahead))
			for _, s := range *a {
				for j := range s.edges {
					s.edges[j].to += starts[i]
				}
				p.ahead = append(p.ahead, s)
			}
		}
		p.starts = append(p.starts, starts)
		return &syntax.Regexp{Op: syntax.OpCapture, Cap: len(p.starts) - 1, Sub: []*syntax.Regexp{{Op: syntax.OpEmptyMatch}}}
	}
	copied := *re
	copied.Sub = make([]*syntax.Regexp, len(re.Sub))
	for i, sub := range re.Sub {
		copied.Sub[i] = c.withoutLookAheads(sub, p)
		if copied.Sub[i] == nil {
			return nil
		}
	}
	return &copied
}

// moves runs the program from an instruction up to each next character. atStart is 1
// at the start of the text, and pending has the states of the undecided look-aheads.
func (p *program) moves(b *builder, pc uint32, atStart int32, pending []int32) (moves []move, final bool) {
	type thread struct {
		pc     uint32
		ended  bool   // it has passed a $
		passed uint32 // a bit for each look-ahead
	}
	queue := []thread{{pc: pc}}
	seen := map[thread]bool{}
	for ; len(queue) > 0 && b.afford(4); queue = queue[1:] {
		t := queue[0]
		if seen[t] {
			continue
		}
		seen[t] = true
		in := &p.Inst[t.pc]
		next := thread{in.Out, t.ended, t.passed}
		switch in.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			undecided := p.undecided(pending, t.passed, atStart)
			final = final || !slices.ContainsFunc(undecided, func(i int32) bool { return !p.ahead[i].final })
		case syntax.InstAlt, syntax.InstAltMatch:
			queue = append(queue, next, thread{in.Arg, t.ended, t.passed})
		case syntax.InstNop:
			queue = append(queue, next)
		case syntax.InstCapture:
			next.passed |= 1 << (in.Arg / 2)
			queue = append(queue, next)
		case syntax.InstEmptyWidth:
			ends := syntax.EmptyOp(in.Arg)&(syntax.EmptyEndText|syntax.EmptyEndLine) != 0
			next.ended = t.ended || ends
			if ends || atStart == 1 {
				queue = append(queue, next)
			}
		default:
			if p.chars[t.pc] == nil {
				p.chars[t.pc] = charOf(in)
			}
			if !t.ended && p.chars[t.pc] != nil {
				moves = append(moves, p.read(b, p.chars[t.pc], in.Out, p.undecided(pending, t.passed, atStart))...)
			}
		}
	}
	return moves, final
}

// undecided adds the first states of the look-aheads just passed.
func (p *program) undecided(pending []int32, passed uint32, atStart int32) []int32 {
	for i, starts := range p.starts {
		if passed>>i&1 != 0 {
			pending = append(slices.Clip(pending), starts[atStart])
		}
	}
	return pending
}

// read splits a character by where it takes the look-aheads.
func (p *program) read(b *builder, c *char, pc uint32, pending []int32) []move {
	moves := []move{{char: c}}
	for _, i := range pending {
		var split []move
		for _, m := range moves {
			if !b.afford(len(p.ahead[i].edges) * (2 + len(m.to))) {
				return nil
			}
			for _, e := range p.ahead[i].edges {
				if shared := b.meet(m.char, e.char); shared != nil {
					split = append(split, move{shared, append(slices.Clone(m.to), e.to)})
				}
			}
		}
		moves = split
	}
	for i, m := range moves {
		left := slices.DeleteFunc(m.to, p.ahead.acceptsAll)
		slices.Sort(left)
		moves[i].to = append([]int32{int32(pc), 0}, slices.Compact(left)...)
	}
	return moves
}

func charOf(in *syntax.Inst) *char {
	if len(in.Rune) != 1 {
		return newChar(in.Rune)
	}
	r := in.Rune[0]
	ranges := []rune{r, r}
	if syntax.Flags(in.Arg)&syntax.FoldCase != 0 {
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			ranges = append(ranges, other, other)
		}
		slices.Sort(ranges)
	}
	return newChar(ranges)
}
