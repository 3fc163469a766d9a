package anthropic

import (
	"crypto/rand"

	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

type object = map[string]any

var stopReasons = map[infer.Finish]string{
	infer.StopToken: "end_turn", infer.StopString: "stop_sequence", infer.Length: "max_tokens", infer.ToolCalls: "tool_use",
}

// Encoder makes the response to one request from its events.
type Encoder struct {
	id, model string
	streamed  bool
	// hideThinking moves the text of reasoning into its signature.
	hideThinking bool
	// members has the toolsets' tools, by the name that the model calls.
	members map[string]member
	// edits is the response's context_management.
	edits any
	// compaction is nil unless the response starts with a summary.
	compaction *compaction

	// opened says that the stream has had its message_start.
	opened bool
	blocks infer.Blocks
}

// Streamed reports whether the client asked for a stream.
func (e *Encoder) Streamed() bool { return e.streamed }

// summarizing reports whether the next event belongs to a summary.
func (e *Encoder) summarizing() bool { return e.compaction != nil && e.compaction.last == nil }

func ending(event infer.Event) object {
	fields := object{"stop_reason": nil, "stop_sequence": nil, "stop_details": nil, "container": nil}
	if event.Finish != infer.NotFinished {
		fields["stop_reason"] = stopReasons[event.Finish]
	}
	if event.Finish == infer.Length && event.ContextFull {
		fields["stop_reason"] = "model_context_window_exceeded"
	}
	if event.Finish == infer.StopString {
		fields["stop_sequence"] = event.Stop
	}
	return fields
}

// summaryEnding is the ending of a response that has only a compaction block.
func (e *Encoder) summaryEnding() object {
	fields := ending(*e.compaction.last)
	if e.compaction.summary() != "" {
		fields["stop_reason"] = "compaction"
	}
	return fields
}

// message adds the other fields of a message to its ending.
func (e *Encoder) message(m object, usage infer.Usage, content []object) object {
	m["id"] = e.id
	m["type"] = "message"
	m["role"] = "assistant"
	m["model"] = e.model
	m["content"] = content
	m["usage"] = e.usage(usage)
	m["context_management"] = e.edits
	m["diagnostics"] = nil
	return m
}

// contentBlock returns a block with the given text. A thinking block is not yet signed.
func (e *Encoder) contentBlock(b *infer.Block, text string) object {
	switch b.Kind {
	case parse.Reasoning:
		if e.hideThinking {
			text = ""
		}
		return object{"type": "thinking", "thinking": text, "signature": ""}
	case parse.Call:
		call := object{"type": "tool_use", "id": "toolu_" + rand.Text(), "name": b.Name, "input": infer.Object(text), "caller": object{"type": "direct"}}
		if m, ok := e.members[b.Name]; ok {
			call["name"] = m.name
			call["toolset_name"] = m.toolset
		}
		return call
	}
	// Some releases of the Vercel AI SDK refuse null for citations.
	return object{"type": "text", "text": text, "citations": []object{}}
}

// Whole returns the body for a finished reply.
func (e *Encoder) Whole(events []infer.Event) any {
	last := events[len(events)-1]
	var body object
	if e.summarizing() {
		for _, event := range events {
			e.compaction.take(event)
		}
		body = e.message(e.summaryEnding(), infer.Usage{}, []object{e.compaction.block()})
	} else {
		body = e.message(ending(last), last.Usage, e.wholeContent(events))
	}
	body["terrace"] = last.Report
	return body
}

func (e *Encoder) wholeContent(events []infer.Event) []object {
	content := []object{}
	if e.compaction != nil {
		content = append(content, e.compaction.block())
	}
	for _, b := range infer.Collect(events) {
		fields := e.contentBlock(b, b.Text())
		if b.Kind == parse.Reasoning {
			fields["signature"] = sign(b.Text(), e.hideThinking)
		}
		content = append(content, fields)
	}
	return content
}

var deltas = map[parse.Kind]struct{ kind, field string }{
	parse.Text: {"text_delta", "text"}, parse.Reasoning: {"thinking_delta", "thinking"}, parse.Arguments: {"input_json_delta", "partial_json"},
}

// stream is what is sent for one event.
type stream []sse.Event

func (s *stream) add(name string, fields object) { *s = append(*s, sse.Typed(name, fields)) }

// Stream returns what to send for the next event.
func (e *Encoder) Stream(event infer.Event) []sse.Event {
	if event.Err != nil {
		return []sse.Event{{Name: "error", JSON: ErrorBody(event.Err)}}
	}
	var out stream
	if e.summarizing() {
		e.streamSummary(&out, event)
		return out
	}
	if !e.opened {
		e.open(&out, event.Usage)
	}
	for _, part := range event.Parts {
		if earlier := len(e.blocks); e.blocks.Add(part) {
			e.closeBlock(&out, earlier-1)
			out.add("content_block_start", object{"index": e.index(earlier), "content_block": e.contentBlock(e.blocks.Last(), "")})
		}
		if d, ok := deltas[part.Kind]; ok && (part.Kind != parse.Reasoning || !e.hideThinking) {
			delta := object{"type": d.kind, d.field: part.Text}
			if part.Kind == parse.Reasoning {
				delta["estimated_tokens"] = nil
			}
			out.add("content_block_delta", object{"index": e.index(len(e.blocks) - 1), "delta": delta})
		}
	}
	if event.Last {
		e.closeBlock(&out, len(e.blocks)-1)
		e.close(&out, ending(event), event.Usage, event.Report)
	}
	return out
}

// streamSummary sends a summary in one piece, as clients expect.
func (e *Encoder) streamSummary(out *stream, event infer.Event) {
	if !e.opened {
		e.open(out, infer.Usage{})
		out.add("content_block_start", object{"index": 0, "content_block": e.compaction.block()})
	}
	e.compaction.take(event)
	if !event.Last {
		return
	}
	out.add("content_block_delta", object{"index": 0, "delta": e.compaction.content("compaction_delta")})
	out.add("content_block_stop", object{"index": 0})
	if !e.Resumes() {
		e.close(out, e.summaryEnding(), infer.Usage{}, event.Report)
	}
}

func (e *Encoder) open(out *stream, usage infer.Usage) {
	e.opened = true
	out.add("message_start", object{"message": e.message(ending(infer.Event{}), usage, []object{})})
}

func (e *Encoder) close(out *stream, ending object, usage infer.Usage, report *infer.Report) {
	out.add("message_delta", object{"delta": ending, "usage": e.usage(usage), "context_management": e.edits})
	out.add("message_stop", object{"terrace": report})
}

// index returns the place of one of the reply's blocks in the response.
func (e *Encoder) index(block int) int {
	if e.compaction != nil {
		return block + 1
	}
	return block
}

// closeBlock ends one of the reply's blocks, unless its number is negative.
func (e *Encoder) closeBlock(out *stream, block int) {
	if block < 0 {
		return
	}
	if b := e.blocks[block]; b.Kind == parse.Reasoning {
		delta := object{"type": "signature_delta", "signature": sign(b.Text(), e.hideThinking)}
		out.add("content_block_delta", object{"index": e.index(block), "delta": delta})
	}
	out.add("content_block_stop", object{"index": e.index(block)})
}

// KeepAlive returns what to send when a stream has been silent for long.
func (e *Encoder) KeepAlive() []sse.Event { return []sse.Event{sse.Typed("ping", object{})} }
