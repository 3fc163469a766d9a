package grammar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxGroupDepth limits the nesting of groups and repeats in a grammar's source.
const maxGroupDepth = 128

// sourceReader has what the readers of EBNF and Lark share. After an error, rest is empty.
type sourceReader struct {
	*networkBuilder
	source, rest string
	depth        int

	rules map[string]*namedRule
	// order has the rules in the order of their first mention.
	order []*namedRule
}

type namedRule struct {
	name  string
	start int32
	// body is nil until the rule is defined.
	body piece
	// mention is the length of the source that was left at the rule's first mention.
	mention int
}

func (c *compiler) sourceReader(source string) *sourceReader {
	c.spend(len(source))
	return &sourceReader{networkBuilder: c.networkBuilder(), source: source, rest: source, rules: map[string]*namedRule{}}
}

// failAt reports an error at the place where so many bytes were left.
func (r *sourceReader) failAt(left int, format string, args ...any) {
	if r.err == nil {
		line := 1 + strings.Count(r.source[:len(r.source)-left], "\n")
		r.fail(fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...)))
	}
	r.rest = ""
}

func (r *sourceReader) failf(format string, args ...any) { r.failAt(len(r.rest), format, args...) }

func (r *sourceReader) expected(what string) {
	line, _, _ := strings.Cut(r.rest, "\n")
	r.failf("expected %s, not %.20q", what, line)
}

func (r *sourceReader) at(text string) bool { return strings.HasPrefix(r.rest, text) }

func (r *sourceReader) skip(text string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, text)
	return found
}

func (r *sourceReader) expect(text string) {
	if !r.skip(text) {
		r.expected(strconv.Quote(text))
	}
}

// take takes a match of a pattern that starts with ^, and returns it and its groups, or nil.
func (r *sourceReader) take(pattern *regexp.Regexp) []string {
	match := pattern.FindStringSubmatch(r.rest)
	if match != nil {
		r.rest = r.rest[len(match[0]):]
	}
	return match
}

// goesOn reports whether there is more to read, and work left for another piece.
func (r *sourceReader) goesOn() bool { return r.rest != "" && r.spend(objectWork) }

// nest goes one level deeper. The caller restores the depth.
func (r *sourceReader) nest() {
	r.depth++
	if r.depth > maxGroupDepth {
		r.failf("groups and repeats are nested over %d deep", maxGroupDepth)
	}
}

func (r *sourceReader) rule(name string) *namedRule {
	if r.rules[name] == nil {
		r.rules[name] = &namedRule{name: name, start: r.add(networkState{}), mention: len(r.rest)}
		r.order = append(r.order, r.rules[name])
	}
	return r.rules[name]
}

// define gives a rule the body that read returns.
func (r *sourceReader) define(name string, read func() piece) {
	rule := r.rule(name)
	if rule.body != nil {
		r.failf("%.80q is defined twice", name)
	}
	rule.body = read()
}

// finish returns the network that starts with a piece, or nil after an error.
func (r *sourceReader) finish(root piece) *network {
	for _, rule := range r.order {
		if rule.body == nil {
			r.failAt(rule.mention, "%.80q is not defined", rule.name)
		}
		if r.err != nil {
			return nil
		}
		body := rule.body(returned)
		r.states[rule.start].skips = []int32{body}
	}
	r.start = root(returned)
	return &r.network
}

var bracedRepeat = regexp.MustCompile(`^\{\s*(\d*)\s*(,?)\s*(\d*)\s*\}`)

// repeats takes an operator that repeats the piece before it, if one comes next.
func (r *sourceReader) repeats() (times span, found bool) {
	switch {
	case r.skip("?"):
		return span{0, 1}, true
	case r.skip("*"):
		return span{0, unbounded}, true
	case r.skip("+"):
		return span{1, unbounded}, true
	case !r.at("{"):
		return span{}, false
	}
	match := r.take(bracedRepeat)
	if match == nil || match[2] == "" && (match[1] == "" || match[3] != "") {
		r.expected("a repeat such as {2} or {1,5}")
		return span{}, false
	}
	if match[2] == "" {
		return r.times(match[1], match[1]), true
	}
	return r.times(match[1], match[3]), true
}

// times reads the bounds of a repeat, either of which may be empty.
func (r *sourceReader) times(least, most string) span {
	number := func(digits string, absent int32) int32 {
		if digits == "" {
			return absent
		}
		n, _ := strconv.ParseInt(digits, 10, 32) // which gives the greatest value if it overflows
		return int32(min(n, unbounded-1))
	}
	times := span{number(least, 0), number(most, unbounded)}
	if times.least > times.most {
		r.failf("a repeat's minimum is over its maximum")
	}
	return times
}

var (
	codeEscape     = regexp.MustCompile(`^(?:x([[:xdigit:]]{2})|u([[:xdigit:]]{4})|U([[:xdigit:]]{8}))`)
	controlEscapes = map[rune]rune{'a': '\a', 'b': '\b', 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v', '0': 0}
)

func (r *sourceReader) nextRune() rune {
	letter, size := utf8.DecodeRuneInString(r.rest)
	r.rest = r.rest[size:]
	return letter
}

// escape reads what follows a backslash. If that names no character, it returns it as it is, and false.
func (r *sourceReader) escape() (letter rune, named bool) {
	if match := r.take(codeEscape); match != nil {
		code, err := strconv.ParseInt(match[1]+match[2]+match[3], 16, 32)
		if err != nil || !utf8.ValidRune(rune(code)) {
			r.failf(`\%s is not a character`, match[0])
		}
		return rune(code), true
	}
	letter = r.nextRune()
	if control, ok := controlEscapes[letter]; ok {
		return control, true
	}
	return letter, false
}

// quotedText reads a string from its opening quote on. escaped reads what follows a backslash.
func (r *sourceReader) quotedText(escaped func() string) string {
	quote := string(r.nextRune())
	var text strings.Builder
	for !r.skip(quote) {
		switch {
		case r.rest == "" || r.at("\n"):
			r.failf("a string is not closed")
			return ""
		case r.skip(`\`):
			text.WriteString(escaped())
		default:
			text.WriteRune(r.nextRune())
		}
	}
	return text.String()
}
