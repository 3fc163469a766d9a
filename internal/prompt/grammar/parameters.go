package grammar

import (
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// In qwen3_coder's format each argument has tags of its own, and a string has no quotes. So the
// text 12 may be a string or a number, and the parser decides which by the tool's signature. These
// rules consult the same signature, and allow only the texts that it reads back as they were meant.

var (
	parameterPunctuation = &punctuation{noText, noText, noText, noText, noText}
	parameterStrings     = &stringStyle{quote: noText, raw: true, end: parse.ValueEnd, fence: parameterFence()}
	parameterKeys        = bareWords("<>")

	parameterOpen  = literal(parse.ParameterOpen)
	parameterStart = literal(parse.ValueStart)
	parameterEnd   = literal(parse.ValueEnd + "\n")

	// pythonConstants are how some templates print these values, and so how their models write them.
	pythonConstants = map[string]string{"true": "True", "false": "False", "null": "None"}
)

// lookAlikes has a pattern for the texts that the parser may read as each kind of value.
var lookAlikes = []struct {
	kinds   kinds
	pattern string
}{
	{nullKind, `(?:null|None)\s*$`},
	{booleanKind, `(?:true|True|false|False)\s*$`},
	{numberKinds, `-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?\s*$`},
	{arrayKind, `\[`},
	{objectKind, `\{`},
}

// parameterWriter writes an object's members as parameters.
type parameterWriter struct {
	*schemaCompiler
	signature *parse.Signature
}

// parameters returns the rule for the objects that the root allows, written as parameters.
func (s *schemaCompiler) parameters(schema string) rule {
	w := parameterWriter{s, parse.ReadSignature([]byte(schema))}
	s.spend(w.signature.Work())
	r := &choice{measured: measured{never}}
	for _, p := range s.combined([]*value{s.root}) {
		allowed := s.kinds(p) & objectKind
		objects, listed := s.listed(p, allowed)
		for _, object := range objects {
			r.items = append(r.items, w.listedObject(object))
		}
		if listed || allowed == 0 || s.err != nil {
			continue
		}
		s.noteUnenforcedNegations(p, allowed)
		if object := s.object(p, w); object != nil {
			r.items = append(r.items, object)
		}
	}
	return s.track(r, len(r.items))
}

func (w parameterWriter) listedObject(object *value) rule {
	all := &sequence{measured: measured{never}}
	for _, name := range object.names {
		constant := w.derive(object, allKinds, "const", object.get(name))
		all.items = append(all.items, w.named(name, []*value{constant}))
	}
	return w.track(all, len(all.items))
}

func (parameterWriter) punctuation() *punctuation { return parameterPunctuation }

func (w parameterWriter) named(name string, schemas []*value) rule {
	if !parameterKeys.fence.runs(name) {
		return noValue
	}
	return w.parameter(literal(name), w.signature.Parameter(name), schemas)
}

func (w parameterWriter) unnamed(keys language, schemas []*value) (rule, bool) {
	// A name that another alternative declares would be read by that one's types.
	keys.automaton = w.intersect(keys.automaton, w.allBut(w.signature.Names()))
	key := w.newQuoted(w.fenced(keys, parameterKeys), parameterKeys)
	if key == nil || !key.viable(0, 0) {
		return nil, key != nil
	}
	return w.parameter(key, w.signature.Other(), schemas), true
}

func (w parameterWriter) parameter(key rule, reader parse.Parameter, schemas []*value) rule {
	values := &choice{measured: measured{never}}
	for _, p := range w.combined(w.distinct(schemas)) {
		if w.err == nil {
			values.items = append(values.items, w.values(p, reader)...)
		}
	}
	w.track(values, len(values.items))
	return w.track(&sequence{measured{never}, []rule{parameterOpen, key, parameterStart, values, parameterEnd}}, 5)
}

// values returns a rule for each kind of value that the parts allow and the reader can tell.
func (w parameterWriter) values(p parts, reader parse.Parameter) []rule {
	if values, listed := w.listed(p, w.kinds(p)); listed {
		return w.literals(values, reader)
	}
	var readable kinds
	for name, kind := range kindsByName {
		if reader.Takes(name) {
			readable |= kind
		}
	}
	allowed := w.intendedKinds(p)
	w.noteUnenforcedNegations(p, allowed)
	constants := w.literals(w.constants(p, allowed), reader)
	return append(constants, w.unlisted(p, allowed&readable, w.stringsUnlike(readable))...)
}

// literals returns a rule for the spellings of some values that are read back as those values.
func (w parameterWriter) literals(values []*value, reader parse.Parameter) []rule {
	var texts []string
	for _, v := range values {
		var b strings.Builder
		spacedJSON.spell(&b, v, " ")
		asJSON := b.String()
		if !w.spend(2*objectWork + len(asJSON)) {
			return nil
		}
		spellings := []string{asJSON}
		if text, isString := scalar[string](v); isString {
			spellings = []string{text}
		} else if inPython, ok := pythonConstants[asJSON]; ok {
			spellings = append(spellings, inPython)
		}
		texts = append(texts, slices.DeleteFunc(spellings, func(text string) bool {
			return !parameterStrings.fence.runs(text) || reader.Read(text) != asJSON
		})...)
	}
	if len(texts) == 0 {
		return nil
	}
	return []rule{literal(texts...)}
}

// stringsUnlike returns the style of raw strings that cannot be taken for values of other kinds.
func (c *compiler) stringsUnlike(others kinds) *stringStyle {
	var patterns []string
	for _, l := range lookAlikes {
		if l.kinds&others != 0 {
			patterns = append(patterns, l.pattern)
		}
	}
	if len(patterns) == 0 || others&stringKind == 0 {
		return parameterStrings
	}
	if c.parameterStyles[others] == nil {
		style := *parameterStrings
		style.fence = c.intersect(style.fence, c.withoutMatch(`^\s*(?:`+strings.Join(patterns, "|")+`)`))
		c.parameterStyles[others] = &style
	}
	return c.parameterStyles[others]
}
