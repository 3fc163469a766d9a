package parse

import (
	"encoding/json"
	"slices"
	"strings"
)

// Gemma 4's control tokens.
const (
	gemmaChannelOpen  = "<|channel>"
	gemmaChannelClose = "<channel|>"
	gemmaCallOpen     = "<|tool_call>"
	gemmaCallClose    = "<tool_call|>"
	// GemmaQuote goes on both sides of a string, which has no escapes.
	GemmaQuote = `<|"|>`
	// GemmaResultOpen begins a tool's result. The model stops on it after its calls.
	GemmaResultOpen = "<|tool_response>"
)

// Gemma4 is Gemma 4's protocol. Arguments are like JSON, with bare keys and a token for quotes.
//
//	<|channel>thought
//	I should look.<channel|><|tool_call>call:ls{depth:2,path:<|"|>.<|"|>}<tool_call|>
var Gemma4 = &Protocol{
	Calls: &Format{
		Name:   "gemma4",
		Tags:   []string{gemmaCallOpen},
		Layout: Layout{Before: gemmaCallOpen + "call:", After: gemmaCallClose, Notation: GemmaValues},
	},
	Controls:     []string{gemmaChannelOpen, gemmaChannelClose, gemmaCallOpen, gemmaCallClose, GemmaQuote},
	Stops:        []string{"<turn|>", GemmaResultOpen},
	TurnStart:    "<|turn>model\n",
	TurnEnd:      "<turn|>\n",
	Channel:      gemmaChannelOpen,
	ThoughtOpen:  gemmaChannelOpen + "thought\n",
	ThoughtClose: gemmaChannelClose,
	callEnd:      gemmaCallClose,
	read:         readGemma,
}

func readGemma(p *Parser) {
	if p.Thinking || p.atControl(gemmaChannelOpen) {
		p.gemmaThought()
	}
	if p.Constrained && !p.atControl(gemmaCallOpen) {
		p.copyRest() // which follows a format, and may spell any tag
	}
	var doc markdown
	readsCalls := p.Format != NoCalls
	for p.has(1) {
		p.attemptStart = p.position()
		switch quoted := doc.inQuote(); {
		case !quoted && p.atControl(gemmaChannelOpen):
			p.gemmaThought()
		case !quoted && p.skipControl(gemmaChannelClose): // of a thought that is closed already
		case !quoted && readsCalls && p.gemmaCall():
			// The end of a broken call is uncertain, so what follows may be more of its arguments.
			readsCalls = p.call.valid()
			doc = markdown{}
			p.spaces()
		default:
			text := p.until("<")
			doc.write(text)
			p.emit(Text, text)
		}
	}
}

// gemmaThought reads up to the end of the thought that is open, or that opens next.
func (p *Parser) gemmaThought() {
	p.onlyThought = p.Thinks
	if p.skipControl(gemmaChannelOpen) && p.skip("thought") {
		p.skip("\n")
	}
	p.inThought = p.Thinks
	defer func() { p.inThought = false }()
	var doc markdown
	mayCall := p.Format != NoCalls && !p.Constrained
	for p.has(1) && !p.skipControl(gemmaChannelClose) {
		if mayCall && p.atControl(gemmaCallOpen) && !doc.inQuote() {
			// A call in a thought is a draft, unless the model stops without closing the thought.
			p.onlyThought = false
			if !p.occursAfter(0, p.control(gemmaChannelClose)) && p.stopped {
				p.thoughtLeftOpen = true
				return
			}
			mayCall = false
		}
		text := p.until("<")
		doc.write(text)
		p.emit(p.thoughtKind(), text)
	}
	p.onlyThought = false
}

// gemmaCall reads the call that comes next. If there is none, it takes nothing.
func (p *Parser) gemmaCall() bool {
	start := p.position()
	if !p.skipControl(gemmaCallOpen) {
		return false
	}
	p.spaces()
	named := p.skip("call:")
	name := strings.TrimSpace(p.upTo("{<\n"))
	if !named || !p.at(0, "{") || !p.begin(name, true) {
		p.rewind(start)
		return false
	}
	if !p.gemmaArguments() {
		return true
	}
	p.extraBraces()
	// The braces closed too early. What was read must not pass for all of the arguments.
	if p.at(0, ",") || p.atControl(GemmaQuote) {
		p.copyUpTo(gemmaCallClose, func(text string) { p.emit(Arguments, text) })
	}
	p.emit(CallEnd, "")
	p.skipControl(gemmaCallClose)
	return true
}

// gemmaArguments writes the object that comes next as JSON, and closes the brackets that the
// model left open. It also takes JSON itself. It is false if the reply is cut first.
func (p *Parser) gemmaArguments() bool {
	var (
		open      []byte // the closing bracket of each object and list that is open
		separator string // is held back, since a comma before a closing bracket is dropped
		atKey     bool
	)
	write := func(text string) {
		p.emit(Arguments, separator+text)
		separator = ""
	}
	for p.spaces(); p.has(1) && !p.atCallEnd(); p.spaces() {
		switch c := p.rest[0]; {
		case c == '{' || c == '[':
			open = append(open, c+'}'-'{') // brackets are as far apart as braces
			atKey = c == '{'
			write(p.next(1))
		case c == '}' || c == ']':
			separator = ""
			write(p.next(1))
			open = open[:len(open)-1]
			if len(open) == 0 {
				return true
			}
		case p.skip(","):
			separator = ", "
			atKey = open[len(open)-1] == '}'
		case p.skip(":"):
			atKey = false
			write(": ")
		case c == '"':
			if !p.quoted(write) {
				return false
			}
		case p.skipControl(GemmaQuote):
			if !p.gemmaString(write) {
				return false
			}
		case atKey:
			write(quote(p.gemmaWord(":,{}")))
		default:
			write(bareValue(p.gemmaWord(",}]")))
		}
	}
	whole := p.has(1) || p.stopped
	if whole {
		slices.Reverse(open)
		p.emit(Arguments, string(open))
	}
	return whole
}

// gemmaString streams the rest of a string as JSON, and is false if the reply ends first.
func (p *Parser) gemmaString(write func(string)) bool {
	write(`"`)
	p.copyUpTo(GemmaQuote, func(text string) {
		quoted := quote(Unmark(text))
		write(quoted[1 : len(quoted)-1])
	})
	closed := p.skipControl(GemmaQuote)
	if closed {
		write(`"`)
	}
	return closed
}

// gemmaWord takes a key or a value that has no quotes.
func (p *Parser) gemmaWord(stops string) string {
	start := p.position()
	for p.has(1) && strings.IndexByte(stops, p.rest[0]) < 0 && !p.atControl(GemmaQuote, gemmaCallClose) {
		p.next(1)
	}
	return strings.TrimSpace(Unmark(p.since(start)))
}

// bareValue returns a number, a boolean or null as it is, and any other word as a string.
func bareValue(word string) string {
	if constant, ok := pythonWords[word]; ok {
		return constant
	}
	if json.Valid([]byte(word)) {
		return word
	}
	return quote(word)
}
