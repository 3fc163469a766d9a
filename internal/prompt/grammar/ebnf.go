package grammar

import (
	"errors"
	"regexp"
	"unicode"
)

var (
	ebnfSpace = regexp.MustCompile(`^(?:\s|#.*)+`)
	ebnfName  = regexp.MustCompile(`^[\w-]+(?:\.[\w-]+)*`)
	ebnfHead  = regexp.MustCompile(`^([\w-]+(?:\.[\w-]+)*)\s*::=`)
	// ebnfMacro matches the start of XGrammar's built-in functions.
	ebnfMacro = regexp.MustCompile(`^(TagDispatch|Token|ExcludeToken|TokenTagDispatch|Regex|Substring)\(`)
)

// ebnfReader reads the dialect of llama.cpp and XGrammar. A rule ends where the next one starts.
type ebnfReader struct{ *sourceReader }

// ebnf returns nil after an error. Like vLLM, it takes a source in Lark's syntax too.
func (c *compiler) ebnf(source string) *network {
	r := ebnfReader{c.sourceReader(source)}
	r.take(ebnfSpace)
	if !ebnfHead.MatchString(r.rest) && larkStart.MatchString(r.rest) {
		return c.lark(source)
	}
	for r.goesOn() {
		head := r.take(ebnfHead)
		if head == nil {
			r.expected(`a rule such as name ::= "text"`)
			break
		}
		r.define(head[1], r.alternatives)
	}
	root := r.rules["root"]
	if root == nil {
		c.fail(errors.New(`it has no rule named "root"`))
		return nil
	}
	return r.finish(r.call(root.start))
}

func (r ebnfReader) alternatives() piece {
	options := []piece{r.items()}
	for r.skip("|") {
		options = append(options, r.items())
	}
	return r.choice(options...)
}

func (r ebnfReader) items() piece {
	var items []piece
	r.take(ebnfSpace)
	for r.goesOn() && !r.at("|") && !r.at(")") && !ebnfHead.MatchString(r.rest) {
		items = append(items, r.item())
	}
	return r.sequence(items...)
}

// item reads an atom, its repeats, and the white space after them.
func (r ebnfReader) item() piece {
	defer func(depth int) { r.depth = depth }(r.depth)
	item := r.atom()
	for {
		r.take(ebnfSpace)
		times, found := r.repeats()
		if !found {
			return item
		}
		r.nest()
		item = r.repeat(item, times)
	}
}

func (r ebnfReader) atom() piece {
	switch {
	case r.at(`"`), r.at("'"):
		return r.text(r.quotedText(func() string { return string(r.escaped()) }))
	case r.skip("["):
		return r.char(r.class())
	case r.skip("."):
		return r.char(anyChar)
	case r.skip("(="):
		// XGrammar's note of what follows a rule only speeds up its masks.
		r.group()
		return r.sequence()
	case r.skip("("):
		return r.group()
	case r.at("<"), r.at("!<"):
		r.failf("tokens in angle brackets are not supported")
	case ebnfMacro.MatchString(r.rest):
		r.failf("%s is not supported", r.take(ebnfMacro)[1])
	}
	name := r.take(ebnfName)
	if name == nil {
		r.expected("a string, a class, a name or a group")
		return r.sequence()
	}
	return r.call(r.rule(name[0]).start)
}

// group reads a group after its opening bracket.
func (r ebnfReader) group() piece {
	r.nest()
	inside := r.alternatives()
	r.expect(")")
	return inside
}

func (r ebnfReader) escaped() rune {
	letter, named := r.escape()
	if !named && (unicode.IsLetter(letter) || unicode.IsDigit(letter)) {
		r.failf(`the escape \%c is not supported`, letter)
	}
	return letter
}

// class reads a class after its opening bracket. It returns nil if that has no character.
func (r ebnfReader) class() *char {
	member := func() rune {
		if r.skip(`\`) {
			return r.escaped()
		}
		return r.nextRune()
	}
	inverted := r.skip("^")
	var members [][2]rune
	for !r.skip("]") {
		if r.rest == "" {
			r.failf("a class is not closed")
			return nil
		}
		first := member()
		last := first
		if !r.at("-]") && r.skip("-") {
			last = member()
		}
		if first > last {
			r.failf("the range %q to %q runs backwards", first, last)
		}
		members = append(members, [2]rune{first, last})
	}
	ranges := merged(members)
	if inverted {
		ranges = inverse(ranges)
	}
	return newChar(ranges)
}
