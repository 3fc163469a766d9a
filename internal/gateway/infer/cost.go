package infer

import (
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
)

// This file estimates, from above, the memory that a request takes after it is parsed.

const (
	// renderCopies is how many copies of a prompt's text may exist while it is rendered.
	renderCopies = 4
	// A message, a call or a tool becomes a template's dictionary, and the template writes text round it.
	itemBytes, itemText = 1024, 64
	// engineCopies is how many copies of a prompt it takes to send it to an external engine, and two more for each choice.
	engineCopies = 6
	// A schema that is enforced becomes a grammar, of up to this much.
	grammarBytesPerByte, mostGrammarBytes = 256, 128 << 20
	// A short pattern or grammar may take this much, since its repeats are unrolled.
	leastSourceBytes = 16 << 20
	// countedTokenBytes covers an id, and its digits in a reply.
	countedTokenBytes = 32
	// choiceBytes covers a choice's goroutines, buffers and parser.
	choiceBytes = 32 << 10
	// ReplyCopies is how many copies of a reply's text it takes to join, encode and send it.
	ReplyCopies = 6
	// candidateBytes covers a token with its logprob, as it is kept and in a reply.
	candidateBytes = 512
	// decodedCopies is how many times its size on the wire a protocol message may take.
	decodedCopies = 8
)

// measure is the size of a prompt.
type measure struct {
	// text is all that a template may write for it.
	text int64
	// parts is the memory that the template's values take beside that text.
	parts int64
}

func measurePrompt(p Prompt) measure {
	m := measure{text: int64(p.TextBytes())}
	if p.Chat == nil {
		return m
	}
	for _, message := range p.Chat.Messages {
		m.addItem(len(message.Name) + len(message.ToolCallID))
		for _, call := range message.ToolCalls {
			m.addItem(len(call.ID) + len(call.Name))
			m.addJSON(call.Arguments)
		}
	}
	for _, tool := range p.Chat.Tools {
		m.addItem(0)
		m.addJSON(tool)
	}
	for _, value := range p.Chat.Kwargs {
		m.addItem(0)
		m.addJSON(value)
	}
	return m
}

func (m *measure) addItem(text int) {
	m.text += int64(itemText + text)
	m.parts += itemBytes
}

// addJSON takes a string for the JSON that it may hold, as a call's arguments do.
func (m *measure) addJSON(value json.RawMessage) {
	m.text += int64(len(value))
	if len(value) > 0 && value[0] == '"' {
		value, _ = jsontext.AppendUnquote(nil, value) // which mends what it complains of
	}
	shape, _ := jsonshape.Measure(value) // the APIs have refused what is over the limits
	m.parts += shape.Parts
	m.text += shape.Indentation
}

// workBytes is what it takes to render and tokenise a prompt.
func (m *Model) workBytes(p Prompt) int64 {
	size := measurePrompt(p)
	return size.parts + size.text*int64(renderCopies+m.Tokenizer.WorkBytes())
}

// engineBytes is what it takes to send a prompt to an external engine, until its reply ends.
func engineBytes(req *Request) int64 {
	size := measurePrompt(req.Prompt)
	text := size.text + int64(8*len(req.Prompt.Tokens))
	for _, value := range req.Extra {
		text += int64(len(value))
	}
	return size.parts + text*int64(engineCopies+2*max(req.Choices, 1))
}

// grammarBytes is what it takes to check the schemas that may be enforced.
func grammarBytes(req *Request) int64 {
	n := formatBytes(req.Format)
	for _, tool := range req.Tools.All {
		n += int64(len(tool.Schema))*grammarBytesPerByte + formatBytes(tool.Input)
	}
	return min(n, mostGrammarBytes)
}

func formatBytes(f *Format) int64 {
	if f == nil {
		return 0
	}
	size := len(f.Schema) + len(f.Source)
	for _, choice := range f.Choices {
		size += 1 + len(choice)
	}
	n := int64(size) * grammarBytesPerByte
	if f.Source != "" {
		return max(n, leastSourceBytes)
	}
	return n
}

// replyBytes is what a generation holds while it runs, beside its request.
func (m *Model) replyBytes(req *Request, ids []int32) int64 {
	each := choiceBytes + 3*(len(ids)+len(req.Params.AllowedTokenIDs)) // which is their length on the wire
	if alternatives := req.Params.PromptLogprobs; alternatives != nil {
		each += candidateBytes * (1 + *alternatives) * len(ids)
	}
	for _, stop := range req.Params.Stop {
		each += 4 * len(stop)
	}
	if req.Prompt.Echoed {
		each += ReplyCopies * m.Tokenizer.SpelledBytes(ids)
	}
	return int64(4*cap(ids) + each*max(req.Choices, 1))
}

// SpentBytes is how much of a body's cost is garbage once it is parsed: all copies of its plain text but one.
func (p Prompt) SpentBytes(bodyBytes int) int64 {
	return (jsonshape.Copies - 1) * int64(min(max(p.TextBytes()-p.Kept, 0), bodyBytes))
}

// TextBytes is the length of the prompt's plain text.
func (p Prompt) TextBytes() int {
	n := len(p.Text) + len(p.ReplyStart)
	if p.Chat != nil {
		for _, message := range p.Chat.Messages {
			n += len(message.Content) + len(message.Reasoning)
		}
	}
	return n
}

// Bytes is about what an event takes while it is kept for a whole reply, and in that reply.
// It leaves out PromptLogprobs, which are claimed before the request starts.
func (e Event) Bytes() int64 {
	const eventBytes = 512
	n := int64(eventBytes)
	for _, token := range e.Logprobs {
		n += candidateBytes * int64(1+len(token.Top))
	}
	return n
}
