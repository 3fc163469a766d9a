package parse

import "regexp"

// Hermes has a JSON object between each pair of call tags:
//
//	<tool_call>
//	{"name": "ls", "arguments": {"path": "."}}
//	</tool_call>
var Hermes = &Format{
	Name:        "hermes",
	Aliases:     []string{"qwen", "qwen25"},
	Tags:        []string{CallOpen},
	Layout:      Layout{Before: CallOpen + "\n", After: "\n" + CallClose, Between: "\n", ArgumentsKey: "arguments"},
	read:        func(p *Parser, _ bool) bool { return p.taggedCall() },
	example:     regexp.MustCompile(`<tool_call>\s*\{[^<]*"name":\s*"` + ProbeCall + `"`),
	instruction: regexp.MustCompile(`<tool_call>\s*\{\s*["']name["']`),
}

// taggedCall reads a call between call tags. Models mix up the two formats that
// have those tags, so it takes either.
func (p *Parser) taggedCall() bool {
	if !p.skip(CallOpen) {
		return false
	}
	p.spaces()
	if !p.function(true) && !p.object(true) {
		return false
	}
	p.closeCall()
	return true
}

// closeCall takes the closing tag, if the model wrote it.
func (p *Parser) closeCall() {
	p.extraBraces()
	p.call.closed = p.skip(CallClose) || p.call.closed
}
