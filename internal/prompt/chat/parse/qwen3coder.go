package parse

import (
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Qwen3Coder has a tag for the function and one for each parameter, whose value is raw text:
//
//	<tool_call>
//	<function=ls>
//	<parameter=path>
//	.
//	</parameter>
//	</function>
//	</tool_call>
var Qwen3Coder = &Format{
	Name:    "qwen3_coder",
	Aliases: []string{"qwen3_xml", "nanbeige"},
	Tags:    []string{CallOpen},
	Layout: Layout{
		Before:    CallOpen + "\n" + functionOpen,
		AfterName: functionNamed,
		After:     functionClose + "\n" + CallClose,
		Between:   "\n",
		Notation:  ParameterTags,
	},
	read: readQwen3Coder,
	// Other families put the same function tag inside another outer tag, or around JSON.
	example: regexp.MustCompile(CallOpen + `\s*` + functionOpen + ProbeCall + `[^<]*` + ParameterOpen),
}

func readQwen3Coder(p *Parser, _ bool) bool {
	if p.at(0, CallOpen) {
		return p.taggedCall()
	}
	// Some models leave out the outer tag.
	if !p.function(false) {
		return false
	}
	p.closeCall()
	return true
}

const (
	functionOpen   = "<function="
	functionNamed  = ">\n"
	functionClose  = "</function>"
	parameterClose = "</parameter>"
)

// Templates write a parameter as ParameterOpen, its key, ValueStart, its value, ValueEnd and a line break.
const (
	ParameterOpen = "<parameter="
	ValueStart    = ">\n"
	ValueEnd      = "\n" + parameterClose
)

// Under a grammar, a value ends at its first ValueEnd that is not between QuotedCallStart and QuotedCallEnd.
const (
	QuotedCallStart = "\n" + functionOpen
	QuotedCallEnd   = functionClose
)

// writeFunction returns a call from its name to the end of its last parameter.
func writeFunction(call WrittenCall) string {
	unquoted := func(value []byte) string {
		text, err := jsontext.AppendUnquote(nil, value)
		if err != nil {
			return string(value) // it is no string
		}
		return string(text)
	}
	arguments := call.Arguments
	if !strings.HasPrefix(arguments, "{") {
		arguments = `{"arguments": ` + arguments + "}"
	}
	var out strings.Builder
	out.WriteString(unquoted([]byte(call.Name)) + functionNamed)
	d := jsontext.NewDecoder(strings.NewReader(arguments), jsontext.AllowDuplicateNames(true))
	_, _ = d.ReadToken() // the caller has written the JSON, so reading it cannot fail
	for d.PeekKind() == '"' {
		key, _ := d.ReadValue()
		out.WriteString(ParameterOpen + unquoted(key) + ValueStart)
		value, _ := d.ReadValue()
		out.WriteString(unquoted(value) + ValueEnd + "\n")
	}
	return out.String()
}

// function reads a call in this format, and writes its arguments as JSON.
func (p *Parser) function(tagged bool) bool {
	if !p.skip(functionOpen) {
		return false
	}
	name := strings.TrimSpace(p.upTo("<>\n"))
	// Without the outer tag, a name alone may be a mention.
	if !p.skip(">") || !tagged && !p.tagFollows(0, ParameterOpen, functionClose) || !p.begin(name, tagged) {
		return false
	}
	if p.types == nil {
		p.types = map[string]*Signature{}
	}
	if p.types[name] == nil {
		p.types[name] = ReadSignature(p.Tools[name])
	}
	p.emit(Arguments, "{")
	given := map[string]bool{}
	expected := func(key string) bool { return !given[key] && p.types[name].takes(key) }
	for separator := ""; ; separator = ", " {
		p.spaces()
		if !p.skip(ParameterOpen) {
			break
		}
		key := strings.TrimSpace(p.upTo(">\n"))
		p.skip(">")
		given[key] = true
		p.emit(Arguments, separator+quote(key)+": ")
		if !p.parameter(&rawValue{Parser: p, key: key, expected: expected}, p.types[name].Parameter(key)) {
			return true
		}
	}
	p.call.closed = p.skip(functionClose)
	// A reply that ends inside a tag may have had more parameters to come.
	if p.call.closed || p.at(0, CallClose) || p.has(1) && p.rest[0] != '<' || p.has(len(ParameterOpen)) || p.stopped && !p.has(1) {
		p.emit(Arguments, "}")
		p.emit(CallEnd, "")
	} else {
		p.next(len(p.rest))
	}
	return true
}

// parameter reads a value, and is false if the reply ends first. A string streams.
func (p *Parser) parameter(raw *rawValue, parameter Parameter) bool {
	if parameter.isFreeText() {
		p.emit(Arguments, `"`)
		whole := raw.copy(func(text string) {
			quoted := quote(text)
			p.emit(Arguments, quoted[1:len(quoted)-1])
		})
		if whole {
			p.emit(Arguments, `"`)
		}
		return whole
	}
	var value strings.Builder
	whole := raw.copy(func(text string) { value.WriteString(text) })
	if whole && p.Constrained {
		p.emit(Arguments, parameter.Read(value.String()))
	} else if whole {
		p.emit(Arguments, parameter.Read(parameter.mend(value.String())))
	}
	return whole
}
