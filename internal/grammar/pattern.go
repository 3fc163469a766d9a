package grammar

import (
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// A pattern past either limit is ignored.
const (
	maxPatternBytes = 4096
	maxPatternWork  = 1 << 17
)

const (
	leapYear = `(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)`
	date     = `(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	clock    = `([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)`
	label    = `[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?`
	host     = label + `(\.` + label + `){0,5}`
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	hours    = `T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)`
	uriChar  = `([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})`
)

// formats has a pattern for the usual spellings of each format.
var formats = map[string]string{
	"date":      `^` + date + `$`,
	"time":      `^` + clock + `$`,
	"date-time": `^` + date + `T` + clock + `$`,
	"duration":  `^P(\d{1,9}W|` + hours + `|(\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?|\d{1,9}M(\d{1,9}D)?|\d{1,9}D)(` + hours + `)?)$`,
	"uuid":      `^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`,
	"email":     `^[\w+-]{1,30}(\.[\w+-]{1,15}){0,2}@` + label + `(\.` + label + `){1,3}$`,
	"hostname":  `^` + host + `$`,
	"ipv4":      `^` + octet + `(\.` + octet + `){3}$`,
	"uri": `^[a-z][a-z0-9+.-]{0,19}:(//(([\w.~:+-]{1,60}@)?(` + host + `|\[::1\])(:\d{1,5})?)?([/?]` + uriChar + `*)?|\w` +
		uriChar + `*)(#` + uriChar + `*)?$`,
}

// automaton accepts strings, from its state 0. It need not be deterministic.
type automaton []automatonState

type automatonState struct {
	edges []edge
	final bool
}

type edge struct {
	char *char
	to   int32
}

func (a automaton) size() int {
	size := len(a)
	for _, s := range a {
		size += len(s.edges)
	}
	return size
}

// distances returns the fewest characters from each state to a final one.
func (a automaton) distances() []int32 {
	distance, sources := make([]int32, len(a)), make([][]int32, len(a))
	var queue []int32
	for i, s := range a {
		if distance[i] = unbounded; s.final {
			distance[i], queue = 0, append(queue, int32(i))
		}
		for _, e := range s.edges {
			sources[e.to] = append(sources[e.to], int32(i))
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, from := range sources[queue[0]] {
			if distance[from] == unbounded {
				distance[from], queue = distance[queue[0]]+1, append(queue, from)
			}
		}
	}
	return distance
}

// pattern returns the strings that hold a match, or nil if it can't be enforced.
func (c *compiler) pattern(source string) *automaton {
	if len(source) > maxPatternBytes {
		return nil
	}
	a, ok := c.patterns[source]
	if ok || !c.spend(parseWork(source)) {
		return a
	}
	if re, err := syntax.Parse(source, syntax.Perl); err == nil && unrolled(re) <= maxPatternWork {
		around := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		re = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{around, re.Simplify(), around}}
		if program, err := syntax.Compile(re); err == nil {
			var work int
			a, work = fromProgram(program)
			c.spend(work + objectWork*len(program.Inst))
		}
	}
	c.patterns[source] = a
	return a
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
	work := objectWork*len(source) + 4096*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if foldsWideRanges.MatchString(source) {
		work += strings.Count(source, "-") << 16
	}
	return work
}

// fromProgram makes a state of each instruction that follows a character.
func fromProgram(p *syntax.Prog) (_ *automaton, work int) {
	type visit struct {
		pc    uint32
		ended bool // it has passed a $
	}
	var a automaton
	starts, ids := []uint32{uint32(p.Start)}, map[uint32]int32{}
	chars, seen := make([]*char, len(p.Inst)), make([][2]int, len(p.Inst))
	for len(a) < len(starts) {
		var s automatonState
		for ahead := []visit{{pc: starts[len(a)]}}; len(ahead) > 0; ahead = ahead[1:] {
			v := ahead[0]
			in, mark := &p.Inst[v.pc], &seen[v.pc][0]
			if v.ended {
				mark = &seen[v.pc][1]
			}
			if work++; work > maxPatternWork {
				return nil, work
			}
			if *mark > len(a) {
				continue
			}
			*mark = len(a) + 1
			switch in.Op {
			case syntax.InstFail:
			case syntax.InstMatch:
				s.final = true
			case syntax.InstAlt, syntax.InstAltMatch:
				ahead = append(ahead, visit{in.Out, v.ended}, visit{in.Arg, v.ended})
			case syntax.InstCapture, syntax.InstNop:
				ahead = append(ahead, visit{in.Out, v.ended})
			case syntax.InstEmptyWidth:
				switch syntax.EmptyOp(in.Arg) {
				case syntax.EmptyBeginText, syntax.EmptyBeginLine:
					if len(a) == 0 {
						ahead = append(ahead, visit{in.Out, v.ended})
					}
				case syntax.EmptyEndText, syntax.EmptyEndLine:
					ahead = append(ahead, visit{in.Out, true})
				default:
					return nil, work
				}
			default:
				if chars[v.pc] == nil {
					chars[v.pc] = charOf(in)
				}
				if some, _ := chars[v.pc].holds(0, unicode.MaxRune); v.ended || !some {
					continue
				}
				if _, ok := ids[in.Out]; !ok {
					ids[in.Out], starts = int32(len(starts)), append(starts, in.Out)
				}
				s.edges = append(s.edges, edge{chars[v.pc], ids[in.Out]})
			}
		}
		a = append(a, s)
	}
	return &a, work
}

func charOf(in *syntax.Inst) *char {
	if len(in.Rune) != 1 {
		return &char{ranges: in.Rune}
	}
	r := in.Rune[0]
	ranges := []rune{r, r}
	if syntax.Flags(in.Arg)&syntax.FoldCase != 0 {
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			ranges = append(ranges, other, other)
		}
		slices.Sort(ranges)
	}
	return &char{ranges: ranges}
}

// allBut accepts every string except the names.
func allBut(names []string) automaton {
	const free = 1 // the state of a string that has left every name
	a, children := automaton{{final: true}, {final: true}}, []map[rune]int32{{}, {}}
	for _, name := range names {
		var at int32
		for _, r := range name {
			if children[at][r] == 0 {
				children[at][r] = int32(len(a))
				a, children = append(a, automatonState{final: true}), append(children, map[rune]int32{})
			}
			at = children[at][r]
		}
		a[at].final = false
	}
	for i := range a {
		rest, from := &char{}, rune(0)
		for _, r := range append(slices.Sorted(maps.Keys(children[i])), unicode.MaxRune+1) {
			if from < r {
				rest.ranges = append(rest.ranges, from, r-1)
			}
			if from = r + 1; r <= unicode.MaxRune {
				a[i].edges = append(a[i].edges, edge{&char{ranges: []rune{r, r}}, children[i][r]})
			}
		}
		a[i].edges = append(a[i].edges, edge{rest, free})
	}
	return a
}
