package parse

import (
	"regexp"
	"slices"
	"strings"
)

// Harmony's control tokens.
const (
	harmonyStart     = "<|start|>"
	harmonyChannel   = "<|channel|>"
	harmonyConstrain = "<|constrain|>"
	harmonyMessage   = "<|message|>"
	harmonyEnd       = "<|end|>"
	harmonyCall      = "<|call|>"
	harmonyReturn    = "<|return|>"
)

// Harmony is gpt-oss's protocol. A reply is a series of messages, each with a header that
// names its channel, and for a call its recipient. The prompt has begun the first header.
//
//	<|channel|>analysis<|message|>I should look.<|end|>
//	<|start|>assistant<|channel|>commentary to=functions.ls <|constrain|>json<|message|>{"path":"."}<|call|>
var Harmony = &Protocol{
	Calls: &Format{
		Name:    "gpt-oss",
		Aliases: []string{"openai", "openai_gptoss"},
		// No token begins only calls, but this one ends each.
		Tags: []string{harmonyCall},
		Layout: Layout{
			Before:    harmonyChannel + "commentary to=functions.",
			AfterName: " " + harmonyConstrain + "json" + harmonyMessage,
			Notation:  CompactJSON,
			Single:    true,
		},
	},
	Controls:     []string{harmonyStart, harmonyChannel, harmonyConstrain, harmonyMessage, harmonyEnd},
	Stops:        []string{harmonyReturn, harmonyCall},
	TurnStart:    harmonyStart + "assistant",
	TurnEnd:      harmonyEnd,
	Channel:      harmonyChannel,
	ThoughtOpen:  harmonyChannel + "analysis" + harmonyMessage,
	ThoughtClose: harmonyEnd,
	AfterThought: harmonyStart + "assistant",
	AnswerStart:  harmonyChannel + "final" + harmonyMessage,
	callEnd:      harmonyEnd,
	read:         readHarmony,
}

// maxHeaderBytes is more than any header takes, with the longest name of a tool.
const maxHeaderBytes = 512

var (
	headerChannel   = regexp.MustCompile(`<\|channel\|>\s*(analysis|commentary|final)`)
	headerRecipient = regexp.MustCompile(`to=([^<\s][^<]*)`)
	// notTools are the recipients of messages that are no calls.
	notTools = []string{"all", "user", "assistant"}
)

// header describes one message. Its tool is empty unless it is a call.
type header struct{ channel, tool string }

func readHarmony(p *Parser) {
	last := Call // the kind of the last part, which at first is neither text nor reasoning
	for first := true; p.has(1); first = false {
		started := p.skipControl(harmonyStart)
		if started {
			p.skip("assistant")
		}
		p.attemptStart = p.position()
		var h header // a message without one is text
		if first && p.Answering {
			h.channel = "final"
		} else if started || p.atControl(harmonyChannel, harmonyConstrain, harmonyMessage) || p.at(0, " to=") {
			h = p.header()
		}
		if p.Format != NoCalls && p.begin(h.tool, true) {
			p.harmonyArguments()
			last = Call
		} else {
			last = p.harmonyText(h, last)
		}
		p.skipControl(harmonyEnd)
	}
}

// header takes a message's header. What follows it, or stands in its place, is the message's text.
func (p *Parser) header() header {
	start := p.position()
	for p.has(1) && p.position()-start < maxHeaderBytes && !p.atControl(harmonyMessage, harmonyEnd) {
		p.next(1)
	}
	text := Unmark(p.since(start))
	var h header
	if match := headerChannel.FindStringSubmatch(text); match != nil {
		h.channel = match[1]
	}
	if p.skipControl(harmonyMessage) {
		h.tool = p.recipient(text)
		return h
	}
	if !p.has(1) && !p.stopped {
		return h // the reply was cut short in it
	}
	// The model left out the token that ends a header, so its text follows the channel's name.
	p.rewind(start)
	if p.skipControl(harmonyChannel) {
		p.skip(h.channel)
		p.spaces()
	}
	return h
}

// recipient returns the tool that a header addresses, before or after its channel, if any.
func (p *Parser) recipient(header string) string {
	match := headerRecipient.FindStringSubmatch(header)
	if match == nil {
		return ""
	}
	// Unless the tool's own name has a space, a content type follows it.
	name, isFunction := strings.CutPrefix(strings.TrimSpace(match[1]), "functions.")
	if _, known := p.Tools[name]; !known {
		name, _, _ = strings.Cut(name, " ")
	}
	if !isFunction && slices.Contains(notTools, name) {
		return ""
	}
	return name
}

// harmonyText reads a message that is no call. last is the kind of the part before it, and
// it returns the kind of the last part after it.
func (p *Parser) harmonyText(h header, last Kind) Kind {
	kind := Text
	if h.channel == "analysis" {
		kind = p.thoughtKind()
	}
	if p.Constrained && h.channel == "final" {
		p.copyRest() // which follows a format, and may spell any tag
		return Text
	}
	// Two messages of one kind are two paragraphs.
	separator := ""
	if kind == last {
		separator = "\n\n"
	}
	var doc markdown
	p.onlyThought = kind == Reasoning
	p.inThought = kind == Reasoning
	for p.has(1) {
		// An answer ends with the reply, so code in one may quote the end of a message.
		if p.atControl(harmonyEnd) && (h.channel != "final" || !doc.inQuote()) {
			break
		}
		text := p.until("<")
		doc.write(text)
		p.emit(kind, separator+text)
		separator = ""
		last = kind
	}
	p.onlyThought = false
	p.inThought = false
	return last
}

// harmonyArguments reads the text of a call's message.
func (p *Parser) harmonyArguments() {
	write := func(text string) { p.emit(Arguments, text) }
	p.spaces()
	isObject := p.at(0, "{")
	if isObject && !p.value(write) {
		return
	}
	if isObject {
		p.extraBraces()
	}
	// Anything else is passed on, so that a part of the arguments does not pass for all of them.
	p.copyUpTo(harmonyEnd, write)
	if !isObject && !p.has(1) && !p.stopped {
		return
	}
	if p.call.arguments.Len() == 0 {
		write("{}")
	}
	p.emit(CallEnd, "")
}
