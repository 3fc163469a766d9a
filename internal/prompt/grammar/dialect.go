package grammar

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// Patterns are written for JavaScript, Python or Rust, which differ from Go in
// syntax, and from each other in what ., \d, \s and \w match.

// reading says how to decide what validators disagree on, or what cannot be worked out.
type reading bool

const (
	// surely allows only what every validator does. Replies are held to it.
	surely reading = false
	// possibly allows what any validator might. It is the reading inside a negation.
	possibly reading = true
)

// The names of the groups that stand for look-aheads, which Go's parser lacks.
const (
	aheadGroup    = "ahead"
	notAheadGroup = "not_ahead"
)

// shorthands has the narrowest and the widest meaning of each.
var shorthands = map[byte][2][]rune{
	'd': {classRanges(`\d`), classRanges(`\p{Nd}`)},
	's': {classRanges(`\s`), classRanges(`[\t-\r\x1c-\x1f\x85\x{feff}\pZ]`)},
	'w': {classRanges(`\w`), classRanges(`[\pL\pM\pN\p{Pc}\x{200c}\x{200d}]`)},
}

func classRanges(class string) []rune {
	re, _ := syntax.Parse(class, syntax.Perl) // a constant
	return re.Rune
}

var (
	dotAllFlag    = regexp.MustCompile(`\(\?[imU]*s[imU]*[:)]`)
	multilineFlag = regexp.MustCompile(`\(\?[isU]*m`)
	groupName     = regexp.MustCompile(`^\(\?P?<\w+>`)
	posixClass    = regexp.MustCompile(`^\[:\^?[a-z]+:\]`)
	codePoint     = regexp.MustCompile(`^\\u(?:\{([[:xdigit:]]{1,6})\}|([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|([[:xdigit:]]{4}))`)
	namedProperty = regexp.MustCompile(`^(\\[pP]\{)(?:Script|sc|General_Category|gc)=`)
)

// translator writes a pattern in Go's syntax.
type translator struct {
	rest   string
	failed bool
}

// translate is false for a pattern whose meaning it cannot keep. If keepsDot, a dot is any
// character but \n, as everywhere but in JavaScript.
func translate(source string, how reading, keepsDot bool) (string, bool) {
	t := &translator{rest: source}
	// Anchors are taken for the ends of the text, which would widen a negation.
	t.failed = multilineFlag.MatchString(source) && (how == possibly || strings.Contains(source, "(?!"))
	keepsDot = keepsDot || dotAllFlag.MatchString(source)
	var out strings.Builder
	var outer []reading // around each open group
	for t.rest != "" && !t.failed {
		switch {
		case t.skip("(?="):
			outer = append(outer, how)
			out.WriteString("(?P<" + aheadGroup + ">")
		case t.skip("(?!"):
			outer, how = append(outer, how), !how
			out.WriteString("(?P<" + notAheadGroup + ">")
		case t.skip(groupName.FindString(t.rest)), t.skip("("):
			outer = append(outer, how)
			out.WriteString("(")
		case len(outer) > 0 && t.skip(")"):
			outer, how = outer[:len(outer)-1], outer[len(outer)-1]
			out.WriteString(")")
		case how == surely && !keepsDot && t.skip("."):
			out.WriteString(`[^\n\r\x{2028}\x{2029}]`)
		case t.skip("{,"): // a repeat in Python, and text in JavaScript
			t.failed = true
		case t.skip("["):
			out.WriteString(t.class(how))
		case t.atShorthand():
			out.WriteString("[" + shorthandRanges(t.take(2)[1:], how) + "]")
		case t.skip(`\Z`):
			out.WriteString(`\z`)
		default:
			out.WriteString(t.atom())
		}
		t.failed = t.failed || out.Len() > maxTranslatedBytes
	}
	return out.String(), !t.failed
}

func (t *translator) take(n int) (text string) {
	n = min(n, len(t.rest))
	text, t.rest = t.rest[:n], t.rest[n:]
	return text
}

func (t *translator) skip(text string) (found bool) {
	t.rest, found = strings.CutPrefix(t.rest, text)
	return found && text != ""
}

func (t *translator) atShorthand() bool {
	return len(t.rest) > 1 && t.rest[0] == '\\' && strings.IndexByte("dDsSwW", t.rest[1]) >= 0
}

// atom reads one byte or one escape.
func (t *translator) atom() string {
	if t.rest[0] != '\\' {
		return t.take(1)
	}
	if m := codePoint.FindStringSubmatch(t.rest); m != nil {
		t.take(len(m[0]))
		r := hexRune(m[1] + m[2] + m[4])
		if m[3] != "" {
			r = utf16.DecodeRune(r, hexRune(m[3]))
		}
		// Half of a pair matches whole characters in JavaScript, but nowhere else.
		t.failed = t.failed || utf16.IsSurrogate(r) && r != surrogates[0] && r != surrogates[1]
		return fmt.Sprintf(`\x{%x}`, r)
	}
	if m := namedProperty.FindStringSubmatch(t.rest); m != nil {
		t.take(len(m[0]))
		return m[1]
	}
	escape := t.take(2)
	// Go would read back-references as octal, and these others as text.
	t.failed = t.failed || strings.ContainsAny(escape[1:], "123456789Q<>")
	return escape
}

func hexRune(digits string) rune {
	n, _ := strconv.ParseInt(digits, 16, 32) // codePoint has matched them
	return rune(n)
}

// class reads a class after its opening bracket.
func (t *translator) class(how reading) string {
	open := "["
	if t.skip("^") {
		open, how = "[^", !how
	}
	if t.skip("]") { // it closes the class in JavaScript, and is a member elsewhere
		t.failed = t.failed || open == "[" || strings.Contains(t.rest, "]")
		return `(?s:.)`
	}
	var members strings.Builder
	letters, afterShorthand := "", false
	for !t.failed && !t.skip("]") {
		shorthand := t.atShorthand()
		switch {
		case t.rest == "":
			t.failed = true
		case shorthand:
			letters += t.take(2)[1:]
		case afterShorthand && t.skip("-"), len(t.rest) > 1 && t.rest[0] == '-' && (&translator{rest: t.rest[1:]}).atShorthand() && t.skip("-"):
			members.WriteString(`\-`) // beside a shorthand it makes no range
		case t.skip("^"):
			members.WriteString(`\^`)
		case t.skip(`\b`):
			members.WriteString(`\x08`)
		case posixClass.MatchString(t.rest):
			members.WriteString(t.take(len(posixClass.FindString(t.rest))))
		default:
			members.WriteString(t.atom())
		}
		afterShorthand = shorthand
	}
	return open + shorthandRanges(letters, how) + members.String() + "]"
}

// shorthandRanges spells, as members of a class, what any of the shorthands with these letters matches.
func shorthandRanges(letters string, how reading) string {
	var meanings [2][]rune
	for letter, sets := range shorthands {
		for i, set := range sets {
			if strings.IndexByte(letters, letter) >= 0 {
				meanings[i] = union(meanings[i], set)
			}
			if strings.ContainsRune(letters, unicode.ToUpper(rune(letter))) {
				meanings[i] = union(meanings[i], inverse(set))
			}
		}
	}
	ranges := intersection(meanings[0], meanings[1])
	if how == possibly {
		ranges = union(meanings[0], meanings[1])
	}
	var b strings.Builder
	for i := 0; i < len(ranges); i += 2 {
		b.WriteString(spellMember(ranges[i]) + "-" + spellMember(ranges[i+1]))
	}
	return b.String()
}

func spellMember(r rune) string {
	if r <= unicode.MaxASCII {
		return fmt.Sprintf(`\x%02x`, r)
	}
	return fmt.Sprintf(`\x{%x}`, r)
}
