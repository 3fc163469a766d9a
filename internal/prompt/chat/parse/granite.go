package parse

import "regexp"

const graniteTag = "<|tool_call|>"

// Granite has one tag, and then a JSON list of all the calls:
//
//	<|tool_call|>[{"name": "ls", "arguments": {"path": "."}}]
//
// Granite 3.1 is asked for that tag but writes <tool_call>, and may write none.
var Granite = &Format{
	Name:        "granite",
	Tags:        []string{graniteTag, CallOpen},
	Layout:      Layout{Tagged: true, Start: "[", End: "]", Between: ", ", ArgumentsKey: "arguments", ArgumentsMayLead: true},
	bare:        true,
	read:        readGranite,
	example:     regexp.MustCompile(`<\|tool_call\|>\s*\[\s*\{[^<]*"` + ProbeCall + `"`),
	instruction: regexp.MustCompile(`<\|tool_call\|>[^\n]*JSON list`),
}

func readGranite(p *Parser, first bool) bool {
	tagged := p.skip(graniteTag) || p.skip(CallOpen)
	// Under a grammar, calls have their tag, and a list without one is the answer.
	if !tagged && (!first || p.CallsFirst) {
		return false
	}
	if tagged {
		p.spaces()
	}
	// After a tag, a lone object does for a list of one.
	if !p.skip("[") && !tagged {
		return false
	}
	p.spaces()
	if !p.object(tagged) {
		return false
	}
	p.extraBraces()
	for ; !p.quotesCalls() && p.skip(","); p.extraBraces() {
		p.spaces()
		start := p.position()
		p.attemptStart = start
		if !p.object(tagged) && p.position() > start {
			p.emit(Text, p.since(start))
			return true
		}
	}
	p.call.closed = p.skip("]")
	p.closeCall()
	return true
}
