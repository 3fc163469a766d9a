package grammar

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// notation is a way to write JSON values.
type notation struct {
	object, array *punctuation
	colon         rule
	// gaps has what may follow each comma and colon of a listed value.
	gaps    []string
	strings *stringStyle
	// bareKeys is nil if keys are always written as strings.
	bareKeys *stringStyle
}

// punctuation is the text around and between the members of an object or an array.
type punctuation struct {
	open, close rule
	// padding comes inside the brackets, and gap after each comma.
	padding, comma, gap rule
}

// stringStyle is a way to write strings.
type stringStyle struct {
	// quote goes on both sides, and quoteText is its text.
	quote     rule
	quoteText string
	// raw says that there are no escapes. Such a string cannot hold end, if that is not empty.
	raw bool
	end string
	// fence accepts the strings that can be written.
	fence *automaton
}

var (
	noText = literal("")

	jsonStrings = &stringStyle{quote: quote, quoteText: `"`, fence: anyString}
	// plainText is the text of a reply itself.
	plainText    = &stringStyle{quote: noText, raw: true, fence: anyString}
	gemmaStrings = rawStrings(parse.GemmaQuote, parse.GemmaQuote)

	// looseJSON is for answers. The others are exact, since a template writes a call again for the next turn.
	looseJSON   = newNotation(space{}, space{}, []string{"", " "}, jsonStrings, nil)
	spacedJSON  = newNotation(noText, literal(" "), []string{" "}, jsonStrings, nil)
	compactJSON = newNotation(noText, noText, []string{""}, jsonStrings, nil)
	gemmaValues = newNotation(noText, noText, []string{""}, gemmaStrings, bareWords(`:,{}\[\]"<`))
)

func newNotation(padding, gap rule, gaps []string, style, bareKeys *stringStyle) *notation {
	var colons []string
	for _, after := range gaps {
		colons = append(colons, ":"+after)
	}
	return &notation{
		object:   &punctuation{literal("{"), literal("}"), padding, literal(","), gap},
		array:    &punctuation{literal("["), literal("]"), padding, literal(","), gap},
		colon:    literal(colons...),
		gaps:     gaps,
		strings:  style,
		bareKeys: bareKeys,
	}
}

// rawStrings returns the style of strings without escapes, which a reader takes up to the first end.
func rawStrings(quote, end string) *stringStyle {
	fence := newCompiler(compileWork).withoutMatch(regexp.QuoteMeta(end))
	return &stringStyle{quote: literal(quote), quoteText: quote, raw: true, end: end, fence: fence}
}

// bareWords returns the style of keys without quotes. They have no white space at their ends,
// no control characters, and none of the members of a class.
func bareWords(barred string) *stringStyle {
	inner := `[^\x00-\x1f` + barred + `]`
	outer := `[^\s\x00-\x1f` + barred + `]`
	c := newCompiler(compileWork)
	fence := c.deterministic(c.pattern("^"+outer+"(?:"+inner+"*"+outer+")?$", surely), false)
	return &stringStyle{quote: noText, raw: true, fence: fence}
}

// spell takes a text that the fence accepts.
func (s *stringStyle) spell(text string) string {
	if s.raw {
		return s.quoteText + text + s.quoteText
	}
	return spellScalar(text)
}

// spellKey is false if the key cannot be written.
func (n *notation) spellKey(name string) (string, bool) {
	if n.bareKeys != nil && n.bareKeys.fence.runs(name) {
		return name, true
	}
	return n.strings.spell(name), n.strings.fence.runs(name)
}

// spell writes a value on one line, with gap after each comma and colon. It is false if the value cannot be written.
func (n *notation) spell(b *strings.Builder, v *value, gap string) (ok bool) {
	if text, isString := scalar[string](v); isString {
		b.WriteString(n.strings.spell(text))
		return n.strings.fence.runs(text)
	}
	open, nests := scalar[json.Delim](v)
	if !nests {
		b.WriteString(spellScalar(v.token))
		return true
	}
	ok = true
	b.WriteByte(byte(open))
	for i := range len(v.items) + len(v.names) {
		if i > 0 {
			b.WriteString("," + gap)
		}
		if open == '[' {
			ok = n.spell(b, v.items[i], gap) && ok
			continue
		}
		key, keyOK := n.spellKey(v.names[i])
		b.WriteString(key + ":" + gap)
		ok = n.spell(b, v.fields[v.names[i]], gap) && keyOK && ok
	}
	b.WriteByte(byte(open) + ']' - '[') // braces are as far apart as brackets
	return ok
}
