package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxLanguageBytes limits a grammar's source, and a list of texts.
const maxLanguageBytes = 1 << 20

var (
	errLargeGrammar = errors.New("it is too large, once its repeats are written out")
	errNoText       = errors.New("no text fits it")
)

type languageKey struct {
	encoded string
	style   *stringStyle
}

// texts returns the rule for a client's language, with each text written as a string in some style.
func (c *compiler) texts(l *pb.GrammarLanguage, style *stringStyle) rule {
	if size := proto.Size(l); size > maxLanguageBytes {
		c.fail(fmt.Errorf("it is %d bytes long, and the limit is %d", size, maxLanguageBytes))
		return nil
	}
	encoded, err := proto.Marshal(l)
	if err != nil {
		c.fail(errors.New("it is not valid UTF-8"))
		return nil
	}
	key := languageKey{string(encoded), style}
	if known := c.languages[key]; known != nil {
		return known
	}
	guard := style.fence
	if len(l.GetBarredStarts()) > 0 {
		guard = c.deterministic(c.intersect(guard, c.notStarting(l.GetBarredStarts())), false)
	}
	var r rule
	switch {
	case guard == nil:
		c.fail(errTooComplex)
	case l.GetOneOf() != nil:
		r = c.listedTexts(l.GetOneOf().GetTexts(), *guard, style)
	default:
		r = c.parsedTexts(l, *guard, style)
	}
	if errors.Is(c.err, errTooComplex) {
		c.err = errLargeGrammar
	}
	if r != nil {
		c.languages[key] = r
		return r
	}
	switch {
	case len(l.GetBarredStarts()) > 0:
		c.fail(fmt.Errorf("%w, other than those that start with one of %q and so would be read as reasoning or a call", errNoText, l.GetBarredStarts()))
	case style.end != "":
		c.fail(fmt.Errorf("%w, other than those with %q, which ends a string in this model's calls", errNoText, style.end))
	default:
		c.fail(errNoText)
	}
	return nil
}

func (c *compiler) notStarting(starts []string) *automaton {
	var options []string
	for _, start := range starts {
		options = append(options, regexp.QuoteMeta(start))
	}
	return c.withoutMatch("^(?:" + strings.Join(options, "|") + ")")
}

// withoutMatch returns a deterministic automaton of the strings that hold no match of a pattern.
func (c *compiler) withoutMatch(pattern string) *automaton {
	return c.deterministic(c.pattern(pattern, possibly), true)
}

// listedTexts returns nil if the guard accepts none of the texts.
func (c *compiler) listedTexts(texts []string, guard automaton, style *stringStyle) rule {
	var spelled []string
	for _, text := range texts {
		if c.spend(objectWork+len(text)) && guard.runs(text) {
			spelled = append(spelled, style.spell(text))
		}
	}
	if len(spelled) == 0 {
		return nil
	}
	return literal(spelled...)
}

// runs reports whether a deterministic automaton accepts a text.
func (a automaton) runs(text string) bool {
	state := a[0]
	for _, r := range text {
		i := slices.IndexFunc(state.edges, func(e edge) bool {
			has, _ := e.char.holds(r, r)
			return has
		})
		if i < 0 {
			return false
		}
		state = a[state.edges[i].to]
	}
	return state.final
}

// parsedTexts returns nil if the guard accepts none of the texts, or after an error.
func (c *compiler) parsedTexts(l *pb.GrammarLanguage, guard automaton, style *stringStyle) rule {
	var n *network
	switch source := l.GetSource().(type) {
	case *pb.GrammarLanguage_Regex:
		n = c.regex(source.Regex)
	case *pb.GrammarLanguage_Ebnf:
		n = c.ebnf(source.Ebnf)
	case *pb.GrammarLanguage_Lark:
		n = c.lark(source.Lark)
	default:
		c.fail(errors.New("a language has no source"))
	}
	if c.err != nil {
		return nil
	}
	n = c.restrict(n, guard)
	if n == nil {
		return nil
	}
	n.raw = style.raw
	trial := newMachine(n)
	if trial.overLimit() {
		c.fail(errAmbiguous)
	}
	c.spend(trial.steps / 4)
	return &sequence{items: []rule{style.quote, n, style.quote}}
}

func (c *compiler) regex(source string) *network {
	a, err := c.wholePattern(source)
	if err != nil {
		c.fail(err)
		return nil
	}
	b := c.networkBuilder()
	b.start = b.pattern(*a)(returned)
	return &b.network
}
