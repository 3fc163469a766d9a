package grammar

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"
)

const larkNameSource = `[A-Za-z_]\w*(?:-\w+)*`

var (
	// larkSpace stays within a line, and larkLines goes past the ends of lines.
	larkSpace = regexp.MustCompile(`^(?:[ \t\r\f]|\\\r?\n|(?://|#).*)+`)
	larkLines = regexp.MustCompile(`^(?:\s|(?://|#).*)+`)
	larkName  = regexp.MustCompile(`^` + larkNameSource)
	// larkHead has marks and a priority, which shape only the tree of a parse.
	larkHead     = regexp.MustCompile(`^[?!]{0,2}(` + larkNameSource + `)(?:\.-?\d+)?[ \t]*`)
	larkStart    = regexp.MustCompile(larkHead.String() + `:|^%|^//`)
	larkAlias    = regexp.MustCompile(`^->[ \t]*` + larkNameSource)
	larkTerminal = regexp.MustCompile(`^_*[A-Z]`)
	larkTimes    = regexp.MustCompile(`^~[ \t]*(\d+)(?:[ \t]*\.\.[ \t]*(\d+))?`)
	larkRegex    = regexp.MustCompile(`^/((?:\\.|[^\\/\n])+)/([imslux]*)`)
	larkCaseFlag = regexp.MustCompile(`^i\b`)
	larkCommand  = regexp.MustCompile(`^%\w+`)
	larkImport   = regexp.MustCompile(`^common(?:\.(\w+)(?:[ \t]*->[ \t]*(\w+))?|[ \t]*\(([\w\s,]+)\))`)
	// lookAhead would have to see past the end of its terminal.
	lookAhead = regexp.MustCompile(`(?:^|[^\\])(?:\\\\)*\(\?[=!]`)
)

const (
	larkDecimal = `\d+\.\d*|\.\d+`
	larkFloat   = `\d+[eE][+-]?\d+|(?:` + larkDecimal + `)(?:[eE][+-]?\d+)?`
)

// commonTerminals is what can be imported from Lark's library.
var commonTerminals = map[string]string{
	"DIGIT": `\d`, "HEXDIGIT": `[\da-fA-F]`, "INT": `\d+`, "SIGNED_INT": `[+-]?\d+`,
	"DECIMAL": larkDecimal, "FLOAT": larkFloat, "SIGNED_FLOAT": `[+-]?(?:` + larkFloat + `)`,
	"NUMBER": `\d+|` + larkFloat, "SIGNED_NUMBER": `[+-]?(?:\d+|` + larkFloat + `)`,

	"LCASE_LETTER": `[a-z]`, "UCASE_LETTER": `[A-Z]`, "LETTER": `[a-zA-Z]`, "WORD": `[a-zA-Z]+`, "CNAME": `[a-zA-Z_]\w*`,
	"ESCAPED_STRING": `"(?:[^"\\\n]|\\.)*"`,

	"WS_INLINE": `[ \t]+`, "WS": `[ \t\f\r\n]+`, "CR": `\r`, "LF": `\n`, "NEWLINE": `(?:\r?\n)+`,
	"SH_COMMENT": `#.*`, "CPP_COMMENT": `//.*`, "SQL_COMMENT": `--.*`, "C_COMMENT": `/\*(?:[^*]|\*+[^*/])*\*+/`,
}

// larkReader reads Lark's syntax. There is no lexer: a terminal may end wherever its pattern can.
type larkReader struct {
	*sourceReader
	// inTerminal says that the definition being read has no ignored text between its parts.
	inTerminal bool
	// groups counts the open brackets, within which a definition goes on past the end of a line.
	groups int
	// ignored has what may come around a rule's terminals, and gap any amount of that.
	ignored []piece
	gap     piece
	// first is the first rule, which is the start if none has that name.
	first *namedRule
}

// lark returns nil after an error.
func (c *compiler) lark(source string) *network {
	r := &larkReader{sourceReader: c.sourceReader(source)}
	for r.take(larkLines); r.goesOn(); r.take(larkLines) {
		r.statement()
		r.take(larkSpace)
		if r.rest != "" && !r.at("\n") {
			r.expected("the end of the line")
		}
	}
	start := cmp.Or(r.rules["start"], r.first)
	if start == nil {
		c.fail(errors.New(`it has no rule named "start"`))
		return nil
	}
	r.gap = r.sequence()
	if len(r.ignored) > 0 {
		const name = "%ignore"
		r.define(name, func() piece { return r.repeat(r.choice(r.ignored...), span{0, unbounded}) })
		r.gap = r.call(r.rule(name).start)
	}
	return r.finish(r.sequence(r.call(start.start), r.gap))
}

func (r *larkReader) statement() {
	if command := r.take(larkCommand); command != nil {
		r.take(larkSpace)
		r.command(command[0])
		return
	}
	head := r.take(larkHead)
	switch {
	case head == nil:
		r.expected(`a rule such as name: "text"`)
		return
	case r.at("["):
		r.failf("a rule's options in square brackets are not supported")
	case r.at("{"), r.at("::") && !r.at("::="):
		r.failf("rules with parameters are not supported")
	}
	r.expect(":")
	name := head[1]
	r.inTerminal = larkTerminal.MatchString(name)
	if !r.inTerminal && r.first == nil {
		r.first = r.rule(name)
	}
	r.define(name, r.alternatives)
}

func (r *larkReader) command(name string) {
	switch name {
	case "%ignore":
		r.inTerminal = true
		r.ignored = append(r.ignored, r.alternatives())
	case "%import":
		match := r.take(larkImport)
		if match == nil {
			r.failf("%%import takes only terminals of common")
			return
		}
		for terminal := range strings.FieldsSeq(strings.ReplaceAll(match[1]+match[3], ",", " ")) {
			if commonTerminals[terminal] == "" {
				r.failf("common has no terminal %.80q", terminal)
				return
			}
			r.define(cmp.Or(match[2], terminal), func() piece { return r.regex(commonTerminals[terminal]) })
		}
	default:
		r.failf("%.40s is not supported", name)
	}
}

// space skips white space and comments, but not the end of a definition.
func (r *larkReader) space() {
	r.take(larkSpace)
	if !r.at("\n") {
		return
	}
	lineEnd := r.rest
	r.take(larkLines)
	if r.groups == 0 && !r.at("|") {
		r.rest = lineEnd
	}
}

func (r *larkReader) alternatives() piece {
	options := []piece{r.items()}
	for r.skip("|") {
		options = append(options, r.items())
	}
	return r.choice(options...)
}

func (r *larkReader) items() piece {
	var items []piece
	for r.space(); r.goesOn() && strings.IndexByte("|)]\n", r.rest[0]) < 0; r.space() {
		if r.take(larkAlias) == nil {
			items = append(items, r.item())
		}
	}
	return r.sequence(items...)
}

// item reads an atom and its repeats.
func (r *larkReader) item() piece {
	defer func(depth int) { r.depth = depth }(r.depth)
	item := r.atom()
	for {
		r.take(larkSpace)
		times, found := r.repeats()
		if !found {
			match := r.take(larkTimes)
			if match == nil {
				return item
			}
			times = r.times(match[1], cmp.Or(match[2], match[1]))
		}
		r.nest()
		item = r.repeat(item, times)
	}
}

func (r *larkReader) atom() piece {
	switch {
	case r.skip("("):
		return r.group(")")
	case r.skip("["):
		return r.repeat(r.group("]"), span{0, 1})
	case r.at(`"`), r.at("'"):
		return r.afterGap(r.literal())
	case r.at("/"):
		return r.afterGap(r.regexLiteral())
	case r.at("<"):
		r.failf("tokens in angle brackets are not supported")
	case r.at("&"), r.at("~"):
		r.failf("the operator %c is not supported", r.rest[0])
	case larkCommand.MatchString(r.rest):
		r.failf("%.40s is not supported", r.take(larkCommand)[0])
	}
	name := r.take(larkName)
	if name == nil {
		r.expected("a string, a pattern, a name or a group")
		return r.sequence()
	}
	call := r.call(r.rule(name[0]).start)
	if larkTerminal.MatchString(name[0]) {
		return r.afterGap(call)
	}
	return call
}

// afterGap lets ignored text come before a terminal of a rule.
func (r *larkReader) afterGap(terminal piece) piece {
	if r.inTerminal {
		return terminal
	}
	return func(next int32) int32 { return r.gap(terminal(next)) } // the gap is known only at the end
}

// group reads a group after its opening bracket.
func (r *larkReader) group(closing string) piece {
	r.nest()
	r.groups++
	inside := r.alternatives()
	r.groups--
	r.expect(closing)
	return inside
}

func (r *larkReader) escaped() string {
	letter, named := r.escape()
	if named || strings.ContainsRune(`\"'/`, letter) {
		return string(letter)
	}
	return `\` + string(letter)
}

// literal reads a string, or a range such as "a".."z".
func (r *larkReader) literal() piece {
	text := r.quotedText(r.escaped)
	if r.take(larkCaseFlag) != nil {
		return r.regex("(?i)" + strings.ReplaceAll(regexp.QuoteMeta(text), "\n", `\n`))
	}
	r.take(larkSpace)
	if !r.skip("..") {
		return r.text(text)
	}
	r.take(larkSpace)
	var end string
	if r.at(`"`) || r.at("'") {
		end = r.quotedText(r.escaped)
	}
	if utf8.RuneCountInString(text) != 1 || utf8.RuneCountInString(end) != 1 || text > end {
		r.failf("a range needs two single characters, in order")
		return r.sequence()
	}
	return r.char(newChar([]rune(text + end)))
}

func (r *larkReader) regexLiteral() piece {
	match := r.take(larkRegex)
	switch {
	case match == nil:
		r.failf("a pattern is not closed")
	case strings.ContainsAny(match[2], "xl"):
		r.failf("the flags x and l are not supported")
	case lookAhead.MatchString(match[1]):
		r.failf("look-aheads are not supported")
	default:
		flags := strings.ReplaceAll(match[2], "u", "")
		if flags != "" {
			return r.regex("(?" + flags + ")" + match[1])
		}
		return r.regex(match[1])
	}
	return r.sequence()
}

func (r *larkReader) regex(source string) piece {
	a, err := r.wholePattern(source)
	if err != nil {
		r.failf("the pattern %.80q: %v", source, err)
		return r.sequence()
	}
	return r.pattern(*a)
}
