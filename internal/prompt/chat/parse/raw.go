package parse

import "strings"

// The most white space between two tags, and the longest name in one, that are looked past.
const (
	maxGap  = 64
	maxName = 256
)

// rawValue reads the value of a parameter, which may quote calls or parts of them.
type rawValue struct {
	*Parser
	key string
	// expected reports whether the call may still have a parameter.
	expected func(key string) bool
	// functions and parameters count what the value has opened and not closed.
	functions, parameters int
}

// copy writes the value, less one line break at each end. It is false if the reply is cut first.
func (v *rawValue) copy(write func(string)) bool {
	v.skip("\n")
	if v.Constrained {
		return v.copyToFirstEnd(write)
	}
	for v.has(1) {
		start := 0
		if v.rest[0] == '\n' {
			start = 1
		}
		switch {
		case v.at(start, parameterClose):
			after := start + len(parameterClose)
			next := v.afterGap(after)
			endsCall := !v.has(next+1) || v.at(next, functionClose) || v.at(next, CallClose)
			if endsCall && v.endsCall(after) || v.at(next, ParameterOpen) && v.startsParameter(next, true) {
				v.next(after)
				return true
			}
			v.parameters = max(v.parameters-1, 0)
			if endsCall {
				v.functions = max(v.functions-1, 0)
				after = v.afterTags(after, functionClose)
			}
			write(v.next(after))
		case v.at(start, functionClose) && v.tagFollows(start+len(functionClose), CallClose):
			if v.endsCall(start + len(functionClose)) {
				v.next(start)
				return true
			}
			v.functions = max(v.functions-1, 0)
			write(v.next(start + len(functionClose)))
		case v.at(start, ParameterOpen):
			// The model may have left out the closing tag.
			if start > 0 && v.startsParameter(start, false) {
				v.next(start)
				return true
			}
			v.parameters++
			write(v.next(start + len(ParameterOpen)))
		case v.at(start, functionOpen):
			_, after := v.nameAt(start, functionOpen)
			if v.at(v.afterGap(after), ParameterOpen) {
				v.functions++
			}
			write(v.next(v.afterTags(after, functionClose)))
		default:
			write(v.until("\n<"))
		}
	}
	v.call.cutInValue = true
	return v.stopped
}

// copyToFirstEnd is copy for a value that a grammar lets hold its own end only within a whole call.
func (v *rawValue) copyToFirstEnd(write func(string)) bool {
	for v.has(1) {
		if v.skip(ValueEnd) {
			return true
		}
		if !v.at(0, QuotedCallStart) {
			write(v.until("\n"))
			continue
		}
		for v.has(1) && !v.at(0, QuotedCallEnd) {
			write(v.until("<"))
		}
	}
	v.call.cutInValue = true
	return v.stopped
}

// endsCall reports whether the closing tag that ends at after closes the real call, and not a quoted one.
func (v *rawValue) endsCall(after int) bool {
	if v.functions > 0 {
		// It closes a quoted call, unless that is only the start of one and the reply ends here.
		end := v.afterGap(v.afterTags(after, functionClose, CallClose))
		return !v.has(end+1) && v.stopped
	}
	return v.unopened(after, functionTags) == 0
}

// startsParameter reports whether the opening tag at offset starts the real call's next
// parameter. closed says that a closing tag is before it.
func (v *rawValue) startsParameter(offset int, closed bool) bool {
	key, _ := v.nameAt(offset, ParameterOpen)
	key = strings.TrimSpace(key)
	expected := v.expected(key)
	switch {
	case key == v.key: // it would replace the value so far
		return false
	case v.functions > 0:
		// It belongs to a quoted call, if the reply closes both that and the real one.
		return closed && expected && !v.lookingAhead && v.unopened(offset, functionTags) <= v.functions && v.stopped
	case closed && expected && v.parameters == 0:
		return true // the usual case, which must not wait
	}
	return (closed || expected) && v.unopened(offset, parameterTags) == 0
}

// nameAt returns the name in the tag that opens at an offset, and the offset after that tag.
func (p *Parser) nameAt(offset int, open string) (name string, after int) {
	from := offset + len(open)
	for end := from; end < from+maxName && p.has(end+1) && p.rest[end] != '<' && p.rest[end] != '\n'; end++ {
		if p.rest[end] == '>' {
			return p.rest[from:end], end + 1
		}
	}
	return "", from
}

// afterGap returns the offset after the white space at an offset.
func (p *Parser) afterGap(offset int) int {
	for end := offset + maxGap; offset < end && p.has(offset+1) && strings.IndexByte(whiteSpace, p.rest[offset]) >= 0; {
		offset++
	}
	return offset
}

// afterTags returns the offset after those of the tags that follow an offset, in order.
func (p *Parser) afterTags(offset int, tags ...string) int {
	for _, tag := range tags {
		if next := p.afterGap(offset); p.at(next, tag) {
			offset = next + len(tag)
		}
	}
	return offset
}

// tagFollows reports whether one of tags, or the reply's end, is next after so many bytes.
func (p *Parser) tagFollows(offset int, tags ...string) bool {
	offset = p.afterGap(offset)
	return !p.has(offset+1) || p.atAny(offset, tags)
}
