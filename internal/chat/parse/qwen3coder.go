package parse

import (
	"regexp"
	"slices"
	"strings"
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
	Aliases: []string{"qwen3_xml"},
	Tags:    []string{CallOpen},
	// Raw text cannot be held to a schema, and these models also know the JSON form.
	Layout:  hermesLayout,
	read:    readQwen3Coder,
	example: regexp.MustCompile(functionOpen + ProbeCall),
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
	functionClose  = "</function>"
	parameterOpen  = "<parameter="
	parameterClose = "</parameter>"
)

// maxGap is the most white space between two tags, or of a key, that is looked past.
const maxGap = 64

// function reads a call in this format, and writes its arguments as JSON.
func (p *Parser) function(tagged bool) bool {
	if !p.skip(functionOpen) {
		return false
	}
	name := strings.TrimSpace(p.upTo("<>\n"))
	if !p.skip(">") || !p.begin(name, tagged) {
		return false
	}
	if p.types == nil {
		p.types = map[string]*signature{}
	}
	if p.types[name] == nil {
		p.types[name] = readSignature(p.Tools[name])
	}
	p.emit(Arguments, "{")
	given := map[string]bool{}
	expected := func(key string) bool { return !given[key] && p.types[name].declares(key) }
	for separator := ""; ; separator = ", " {
		if p.spaces(); !p.skip(parameterOpen) {
			break
		}
		key := strings.TrimSpace(p.upTo(">\n"))
		p.skip(">")
		given[key] = true
		if p.emit(Arguments, separator+quote(key)+": "); !p.parameter(p.types[name].types(key), expected) {
			return true
		}
	}
	// A reply that ends inside a tag may have had more parameters to come.
	if p.skip(functionClose) || p.at(0, CallClose) || p.has(1) && p.rest[0] != '<' || p.has(len(parameterOpen)) || p.stopped && !p.has(1) {
		p.emit(Arguments, "}")
		p.emit(CallEnd, "")
	} else {
		p.next(len(p.rest))
	}
	return true
}

// parameter reads a value, and is false if the reply ends first. A string streams.
func (p *Parser) parameter(types []string, expected func(key string) bool) bool {
	if slices.Equal(types, []string{"string"}) {
		p.emit(Arguments, `"`)
		whole := p.raw(expected, func(text string) {
			quoted := quote(text)
			p.emit(Arguments, quoted[1:len(quoted)-1])
		})
		if whole {
			p.emit(Arguments, `"`)
		}
		return whole
	}
	var value strings.Builder
	whole := p.raw(expected, func(text string) { value.WriteString(text) })
	if whole {
		p.emit(Arguments, typed(value.String(), types))
	}
	return whole
}

// raw copies a value, less one line break at each end. Only a closing tag that
// another of the call's tags follows ends it, so it may hold one. If that tag is left
// out, a line that opens an expected parameter does.
func (p *Parser) raw(expected func(key string) bool, write func(string)) bool {
	p.skip("\n")
	for p.has(1) {
		start := 0
		if p.rest[0] == '\n' {
			start = 1
		}
		if p.at(start, parameterClose) && p.tagFollows(start+len(parameterClose), parameterOpen, functionClose, CallClose) {
			p.next(start + len(parameterClose))
			return true
		}
		if p.at(start, functionClose) && p.tagFollows(start+len(functionClose), CallClose) || start > 0 && expected(p.keyAt(start)) {
			p.next(start)
			return true
		}
		write(p.until("\n<"))
	}
	return p.stopped
}

// keyAt returns the key of the parameter that opens after so many bytes, if one does.
func (p *Parser) keyAt(offset int) string {
	if p.at(offset, parameterOpen) {
		from := offset + len(parameterOpen)
		for end := from; end < from+maxGap && p.has(end+1); end++ {
			if p.rest[end] == '>' {
				return p.rest[from:end]
			}
		}
	}
	return ""
}

// tagFollows reports whether one of tags, or the reply's end, is next after so many bytes.
func (p *Parser) tagFollows(offset int, tags ...string) bool {
	for end := offset + maxGap; offset < end && p.has(offset+1) && strings.IndexByte(whiteSpace, p.rest[offset]) >= 0; {
		offset++
	}
	return !p.has(offset+1) || p.atAny(offset, tags)
}
