// Package parse splits a model's reply into reasoning, text and tool calls as it
// streams. The result does not depend on how the reply is cut into pieces.
package parse

import (
	"cmp"
	"encoding/json"
	"iter"
	"regexp"
	"slices"
	"strings"
)

// The tags around reasoning, and around a tool call.
const (
	ThinkOpen  = "<think>"
	ThinkClose = "</think>"
	CallOpen   = "<tool_call>"
	CallClose  = "</tool_call>"
)

// Options describes one reply.
type Options struct {
	// Thinks says that the reply may start with reasoning.
	Thinks bool
	// Thinking says that the prompt has already opened the reasoning.
	Thinking bool
	// Format is the format of the reply's calls. Nil stands for NoCalls.
	Format *Format
	// CallsFirst says that calls do not follow text, which is always so in a format without tags.
	CallsFirst bool
	// Constrained says that the reply follows a grammar, so reasoning and raw values end at
	// their first closing tag. AfterThought is what that grammar has after the reasoning.
	Constrained  bool
	AfterThought string
	// Tools has the JSON schema of each tool's arguments, by its name.
	Tools map[string]json.RawMessage

	// Protocol frames the whole reply, unless it is nil. Format is then its own, or NoCalls.
	Protocol *Protocol
	// Marked says that the protocol's control tokens come as Mark returns them. The same
	// characters without the mark are then text.
	Marked bool
	// Answering says that the prompt has already begun the text of the protocol's answer.
	Answering bool
}

// Kind says what a part is.
type Kind int

// A call is Call, then Arguments, and then CallEnd unless the reply is cut short.
const (
	Text Kind = iota
	Reasoning
	// Call has the tool's name.
	Call
	// Arguments has more of a JSON object.
	Arguments
	CallEnd
)

// Part is a piece of a reply. It is valid UTF-8 if each piece written was.
type Part struct {
	Kind Kind
	Text string
}

// Parser reads one reply, and must be closed.
//
// It is written as if it had the whole reply, and runs as a coroutine that pauses
// whenever it needs more.
type Parser struct {
	Options
	scanner
	// resume runs the coroutine until it needs more text, and stop runs it to its end.
	resume func() (struct{}, bool)
	stop   func()
	// stopped says that the model ended the reply itself.
	stopped bool
	// onlyThought says that the reply so far is open reasoning, with no call in it.
	onlyThought bool
	// inThought says that the text so far ends inside reasoning.
	inThought bool
	// thoughtLeftOpen says that the reply's calls came without the tag that closes its reasoning.
	thoughtLeftOpen bool

	// lookingAhead is set during lookAhead, when nothing is emitted.
	lookingAhead bool
	// foundCall says that lookAhead's last attempt found a call.
	foundCall bool
	call      *lastCall
	// attemptStart is where the latest attempt to read a call began.
	attemptStart int
	// callStarts has the position of each call that has been emitted.
	callStarts []int
	// balances caches newBalance, by its pattern.
	balances map[*regexp.Regexp]*balance
	// types caches each tool's signature, by its name.
	types map[string]*Signature

	// parts are ready for the caller.
	parts []Part
	// open is the text of a last part that may still grow.
	open     strings.Builder
	openKind Kind
}

// New returns the parser of a reply.
func New(o Options) *Parser {
	o.Format = cmp.Or(o.Format, NoCalls)
	o.CallsFirst = o.CallsFirst || len(o.Format.Tags) == 0
	thinking := o.Thinks && o.Thinking
	p := &Parser{Options: o, onlyThought: thinking, inThought: thinking, balances: map[*regexp.Regexp]*balance{}}
	p.resume, p.stop = iter.Pull(func(pause func(struct{}) bool) {
		p.more = func() bool { return pause(struct{}{}) }
		if p.Protocol != nil {
			p.Protocol.read(p)
		} else {
			p.reply()
		}
	})
	return p
}

// Write takes more of the reply, and returns the parts that are certain by now.
func (p *Parser) Write(text string) []Part {
	p.add(text)
	p.resume()
	return p.take()
}

// Close ends the reply, and returns the parts that were held back. If the model
// itself stopped, a call that lacks only its closing tags or brackets is whole.
func (p *Parser) Close(stopped bool) []Part {
	p.stopped = stopped
	p.stop()
	return p.take()
}

// OnlyThought reports whether the reply would have neither text nor a call if it stopped
// now, because its reasoning is still open.
func (p *Parser) OnlyThought() bool { return p.onlyThought }

// InThought reports whether the text so far ends inside reasoning.
func (p *Parser) InThought() bool { return p.inThought }

// Written returns the reply so far.
func (p *Parser) Written() string { return p.all.String() }

// CallSite is the place in a reply at which a call starts.
type CallSite struct {
	// Before is the reply up to there.
	Before string
	// InThought says that the reasoning is still open, and InList that a list of calls is.
	InThought, InList bool
}

// CallSite returns the place of one of the reply's calls, counted from 0.
func (p *Parser) CallSite(call int) CallSite {
	reply := p.all.String()
	start := p.callStarts[call]
	return CallSite{
		Before:    reply[:start],
		InThought: p.thoughtLeftOpen && call == 0,
		InList:    p.Format.Layout.Start != "" && reply[start] == '{',
	}
}

func (p *Parser) emit(kind Kind, text string) {
	if p.Marked {
		text = Unmark(text) // a control token that is out of place is text
	}
	if kind == Arguments {
		p.call.arguments.WriteString(text)
	}
	if p.lookingAhead {
		return
	}
	if kind == Call || kind == CallEnd {
		p.flushOpen()
		p.parts = append(p.parts, Part{kind, text})
	} else if text != "" {
		if kind != p.openKind {
			p.flushOpen()
		}
		p.openKind = kind
		p.open.WriteString(text)
	}
}

func (p *Parser) flushOpen() {
	if p.open.Len() > 0 {
		p.parts = append(p.parts, Part{p.openKind, p.open.String()})
		p.open.Reset()
	}
}

func (p *Parser) take() (parts []Part) {
	p.flushOpen()
	parts, p.parts = p.parts, nil
	return parts
}

// reply reads the whole reply. It drops the white space next to reasoning and calls,
// which templates put back.
func (p *Parser) reply() {
	var gap string
	if p.Thinks {
		if !p.Constrained {
			gap = p.spaces()
		}
		if p.skip(ThinkOpen) || p.Thinking {
			p.reasoning()
			gap = ""
		}
	}
	if p.Format.bare && !p.Constrained {
		gap += p.spaces()
	}
	p.answer(gap)
}

// answer reads text and calls. gap is white space that is text only if no call follows it.
func (p *Parser) answer(gap string) {
	var doc markdown
	addText := func(read string) {
		text := strings.TrimRight(read, whiteSpace)
		if text != "" {
			p.emit(Text, gap+text)
			gap = ""
		}
		after := read[len(text):] + p.spaces()
		doc.write(text + after)
		gap += after
	}
	onlyText := p.Format == NoCalls
	for first, afterCall := true, false; p.has(1); first = false {
		start := p.position()
		p.attemptStart = start
		switch {
		case onlyText || p.CallsFirst && !first && !afterCall:
			p.emit(Text, gap+p.next(len(p.rest)))
			gap = ""
		case doc.inQuote():
			if p.atCall() {
				doc.keepSpanOpen()
			}
			addText(p.until("<" + whiteSpace))
		case p.Format.read(p, first):
			gap = ""
			afterCall = true
			doc = markdown{}
			p.spaces()
			// The end of a broken call is uncertain. What follows may be more of its
			// arguments, so no further call is read.
			onlyText = p.quotesCalls() || !p.call.closed && (!p.call.valid() || !p.at(0, "<") && !p.at(0, "{"))
		default:
			// What the format could not read as a call is text. A real call may begin right after it.
			afterCall = false
			if p.position() == start {
				p.until("<" + whiteSpace)
			}
			addText(p.since(start))
			p.passUnreadCall(p.since(start), addText)
		}
	}
	p.emit(Text, gap)
}

// atCall reports whether a call seems to start here, and not only a mention of its tag.
func (p *Parser) atCall() bool {
	return slices.ContainsFunc(p.Format.Tags, func(tag string) bool {
		return p.at(0, tag) && p.atAny(p.afterGap(len(tag)), []string{"{", "[", functionOpen})
	})
}

// unreadObject matches what a format's reader takes of a call whose first key is not JSON.
var unreadObject = regexp.MustCompile(`^<\|?tool_call\|?>[\s\[]*\{\s*$`)

// passUnreadCall takes the rest of an unreadable call as text, so that any calls quoted in
// its arguments stay text too. begun is the part of it that has been taken already.
func (p *Parser) passUnreadCall(begun string, addText func(string)) {
	var opening, closing string
	switch {
	case strings.HasPrefix(begun, functionOpen) && p.at(0, ParameterOpen):
		opening = functionOpen
		closing = functionClose
	case strings.HasPrefix(begun, "<") && unreadObject.MatchString(begun) && p.atAny(0, []string{"'", "name", "arguments"}):
		opening, closing = CallOpen, CallClose
	default:
		return
	}
	for depth := 1; depth > 0 && p.has(1); {
		if p.at(0, opening) {
			depth++
		}
		if p.skip(closing) {
			depth--
			addText(closing)
		} else {
			addText(p.until("<"))
		}
	}
}

// begin emits the start of a call, and reports whether it did. A call without a tag counts
// only if it names a known tool.
func (p *Parser) begin(name string, tagged bool) bool {
	if _, known := p.Tools[name]; name == "" || !known && !tagged {
		return false
	}
	p.call = &lastCall{}
	if !p.lookingAhead {
		p.callStarts = append(p.callStarts, p.attemptStart)
	}
	p.emit(Call, name)
	return true
}

// lastCall is what is known of the call that was read last.
type lastCall struct {
	arguments strings.Builder
	// closed says that the format's closing text came.
	closed bool
	// cutInValue says that the reply ended inside a value.
	cutInValue bool
}

func (c *lastCall) valid() bool { return json.Valid([]byte(c.arguments.String())) }

func (c *lastCall) whole() bool { return !c.cutInValue && c.valid() }

// quotesCalls reports whether the last call's arguments are broken JSON with the start of a call in it.
func (p *Parser) quotesCalls() bool {
	inArguments := func(tag string) bool { return strings.Contains(p.call.arguments.String(), tag) }
	return (slices.ContainsFunc(p.Format.Tags, inArguments) || inArguments(`"name"`)) && !p.call.valid()
}
