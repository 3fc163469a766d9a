// Package parse splits a model's reply into reasoning, text and tool calls as it
// streams. The result does not depend on how the reply is cut into pieces.
package parse

import (
	"cmp"
	"encoding/json"
	"iter"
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
	// Thinks says that it may start with reasoning, and Thinking that the prompt
	// has opened that already.
	Thinks, Thinking bool
	// Format is that of its calls. Nil stands for NoCalls.
	Format *Format
	// CallsFirst says that calls do not follow text, which is always so in a format without tags.
	CallsFirst bool
	// Tools has the JSON schema of each tool's arguments, by its name.
	Tools map[string]json.RawMessage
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
	resume  func() (struct{}, bool)
	stop    func()
	stopped bool
	// onlyThought says that the reply so far is open reasoning, with no call in it.
	onlyThought bool

	parts []Part
	// open is the text of a last part that may still grow.
	open     strings.Builder
	openKind Kind
	types    map[string]*signature
}

// New returns the parser of a reply.
func New(o Options) *Parser {
	o.Format = cmp.Or(o.Format, NoCalls)
	o.CallsFirst = o.CallsFirst || len(o.Format.Tags) == 0
	p := &Parser{Options: o, onlyThought: o.Thinks && o.Thinking}
	p.resume, p.stop = iter.Pull(func(pause func(struct{}) bool) {
		p.more = func() bool { return pause(struct{}{}) }
		p.reply()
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

func (p *Parser) emit(kind Kind, text string) {
	if kind == Call || kind == CallEnd {
		p.seal()
		p.parts = append(p.parts, Part{kind, text})
	} else if text != "" {
		if kind != p.openKind {
			p.seal()
		}
		p.openKind = kind
		p.open.WriteString(text)
	}
}

func (p *Parser) seal() {
	if p.open.Len() > 0 {
		p.parts = append(p.parts, Part{p.openKind, p.open.String()})
		p.open.Reset()
	}
}

func (p *Parser) take() (parts []Part) {
	p.seal()
	parts, p.parts = p.parts, nil
	return parts
}

// reply drops white space next to reasoning and calls, which templates put back.
func (p *Parser) reply() {
	var gap string
	if p.Thinks {
		if gap = p.spaces(); p.skip(ThinkOpen) || p.Thinking {
			p.reasoning()
			gap = ""
		}
	}
	if p.Format.bare {
		gap += p.spaces()
	}
	// gap is white space that is text only if no call follows it.
	for first, afterCall := true, false; p.has(1); first = false {
		if p.Format == NoCalls || p.CallsFirst && !first && !afterCall {
			p.emit(Text, gap+p.next(len(p.rest)))
			gap = ""
			continue
		}
		read, called := p.record(func() bool { return p.Format.read(p, first) })
		afterCall = called
		if called {
			gap = ""
			p.spaces()
			continue
		}
		// What was no call is text, though it may end where one begins.
		if read == "" {
			read = p.until("<" + whiteSpace)
		}
		text := strings.TrimRight(read, whiteSpace)
		if text != "" {
			p.emit(Text, gap+text)
			gap = ""
		}
		gap += read[len(text):] + p.spaces()
	}
	p.emit(Text, gap)
}

func (p *Parser) reasoning() {
	p.onlyThought = true
	p.spaces()
	gap, startsLine := "", true
	for p.has(1) && !p.skip(ThinkClose) {
		// A call in reasoning is a draft, unless the model stops without closing that.
		if p.onlyThought && startsLine && p.atAny(0, p.Format.Tags) {
			p.onlyThought = false
			if !p.comes(ThinkClose) && p.stopped {
				return
			}
		}
		p.emit(Reasoning, gap+p.until("<"+whiteSpace))
		gap = p.spaces()
		startsLine = strings.HasSuffix(gap, "\n")
	}
	p.onlyThought = false
	p.spaces()
}

// begin emits a call, unless nothing but its name says that it is one and no tool has that.
func (p *Parser) begin(name string, tagged bool) bool {
	if _, known := p.Tools[name]; name == "" || !known && !tagged {
		return false
	}
	p.recording = nil
	p.emit(Call, name)
	return true
}
