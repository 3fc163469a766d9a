package parse

import (
	"regexp"
	"slices"
	"strings"
)

// Format is one way in which models write tool calls. Each has a file of its own,
// and a place in Formats unless it is part of a Protocol.
type Format struct {
	// Name is the format's value of --tool-call-parser. Aliases are other servers' names for it.
	Name    string
	Aliases []string
	// Tags has each text that may begin calls.
	Tags []string
	// Layout is how Terrace writes calls, and makes a model write them.
	Layout Layout

	// bare says that a reply may start with a call that has no tag.
	bare bool
	// read takes the calls that come next, and first says that they would start the
	// reply. If there are none, it returns false and has emitted nothing.
	read func(p *Parser, first bool) bool
	// example matches a call of ProbeCall as a template renders it. instruction, if
	// not nil, matches the words with which a template asks for the format.
	example, instruction *regexp.Regexp
}

// Names returns the format's name and its aliases.
func (f *Format) Names() []string { return append([]string{f.Name}, f.Aliases...) }

// Notation is how a call's arguments are written.
type Notation int

// The notations of arguments.
const (
	// SpacedJSON has a space after each comma and colon, as templates' tojson writes it.
	SpacedJSON Notation = iota
	CompactJSON
	// GemmaValues is compact, with bare keys, and raw strings between two of GemmaQuote.
	GemmaValues
	// ParameterTags has tags around each argument, which is a raw string or SpacedJSON.
	ParameterTags
)

// Layout is the text around calls, and the notation of their arguments.
type Layout struct {
	// Start and End go around all of a reply's calls, which follow its format's first tag if Tagged.
	Tagged     bool
	Start, End string
	// Before and After go around each call, and Between goes between two.
	Before, After, Between string
	// ArgumentsKey names the member that follows "name". If it is empty, a call is no object:
	// it is the tool's name, AfterName and the arguments.
	ArgumentsKey, AfterName string
	Notation                Notation
	// ArgumentsMayLead says that some models write the arguments before the name.
	ArgumentsMayLead bool
	// Single says that a reply has at most one call.
	Single bool
}

// Frame returns the text before a call's name, between that and its arguments, and after those.
func (l Layout) Frame() (beforeName, afterName, afterArguments string) {
	if l.ArgumentsKey == "" {
		return l.Before, l.AfterName, l.After
	}
	return l.Before + `{"name": "`, `", "` + l.ArgumentsKey + `": `, "}" + l.After
}

// FrameOfLeadingArguments returns the text around arguments that come before their tool's name.
func (l Layout) FrameOfLeadingArguments(name string) (before, after string) {
	return l.Before + `{"` + l.ArgumentsKey + `": `, `, "name": "` + name + `"}` + l.After
}

// NoCalls leaves calls as text.
var NoCalls = &Format{Name: "none"}

// Formats lists the formats. A template that fits several has the first of them.
var Formats = []*Format{Qwen3Coder, Granite, Hermes, Llama}

// ProbeCall is the tool whose call FormatOfExample looks for.
const ProbeCall = "ProbeCall"

// FormatOfExample returns the format in which a prompt has a call of ProbeCall, or nil.
func FormatOfExample(prompt string) *Format {
	for _, f := range Formats {
		if f.example.MatchString(prompt) {
			return f
		}
	}
	return nil
}

// FormatOfInstruction returns the format that a prompt asks the model to use, or nil.
func FormatOfInstruction(prompt string) *Format {
	for _, f := range Formats {
		if f.instruction != nil && f.instruction.MatchString(prompt) {
			return f
		}
	}
	return nil
}

// IsTag reports whether text is a tag of reasoning or of calls. Those stay in a
// reply's text even where a tokenizer hides them as special tokens.
func IsTag(text string) bool {
	if text == ThinkOpen || text == ThinkClose || text == CallClose {
		return true
	}
	return slices.ContainsFunc(Formats, func(f *Format) bool { return slices.Contains(f.Tags, text) })
}

// WrittenCall is a call's name and arguments, each as JSON.
type WrittenCall struct{ Name, Arguments string }

// Write returns calls as a model would have written them. It applies mark to the
// format's own text, and not to names or arguments.
func (f *Format) Write(calls []WrittenCall, mark func(string) string) string {
	l := f.Layout
	var tag string
	if l.Tagged {
		tag = f.Tags[0]
	}
	before, after := mark(l.Before), mark(l.After)
	objects := make([]string, len(calls))
	for i, call := range calls {
		if l.Notation == ParameterTags {
			objects[i] = before + writeFunction(call) + after
			continue
		}
		objects[i] = before + `{"name": ` + call.Name + `, "` + l.ArgumentsKey + `": ` + call.Arguments + "}" + after
	}
	return mark(tag+l.Start) + strings.Join(objects, l.Between) + mark(l.End)
}
