package responses

import (
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// This file has the events of a stream, from an item's start to just before output_item.done.

// send queues an event, if the response is streamed.
func (e *Encoder) send(name string, fields object) {
	if !e.streamed {
		return
	}
	fields["sequence_number"] = e.sequence
	e.sequence++
	e.out = append(e.out, sse.Typed("response."+name, fields))
}

// take returns the queued events.
func (e *Encoder) take() []sse.Event {
	out := e.out
	e.out = nil
	return out
}

func (e *Encoder) sendProgress() {
	e.send("in_progress", object{"response": e.snapshot("in_progress")})
}

// sendAbout sends an event about the item that follows the finished ones.
func (e *Encoder) sendAbout(id, name string, fields object) {
	fields["item_id"] = id
	fields["output_index"] = len(e.output)
	e.send(name, fields)
}

func (e *Encoder) sendContent(name string, fields object) {
	fields["content_index"] = 0
	e.sendAbout(e.open.id, name, fields)
}

func (e *Encoder) sendSummary(name string, fields object) {
	fields["summary_index"] = 0
	e.sendAbout(e.open.id, "reasoning_summary_"+name, fields)
}

func (e *Encoder) announce(wire object) {
	e.send("output_item.added", object{"output_index": len(e.output), "item": wire})
}

func (e *Encoder) announceCompaction(id string) {
	e.announce(object{"type": "compaction", "id": id, "encrypted_content": ""})
	if !e.OpenResponses {
		e.sendAbout(id, "compaction.compacting", object{})
	}
}

func (e *Encoder) reasoningEvent(suffix string) string {
	if e.OpenResponses {
		return "reasoning." + suffix
	}
	return "reasoning_text." + suffix
}

func (it *openItem) textPart(text string) object {
	return object{"type": "output_text", "text": text, "annotations": []any{}, "logprobs": wireLogprobs(it.logprobs)}
}

func reasoningPart(text string) object { return object{"type": "reasoning_text", "text": text} }

func summaryPart(text string) object { return object{"type": "summary_text", "text": text} }

// sendStart announces the open item. That of a client tool waits for its end, when its type is known.
func (e *Encoder) sendStart() {
	open := e.open
	if clientTools[open.tool.kind] != nil {
		return
	}
	wire := open.asItem("in_progress").wire()
	if open.Kind != parse.Call {
		wire["content"] = []object{}
	}
	e.announce(wire)
	switch {
	case open.Kind == parse.Text:
		e.sendContent("content_part.added", object{"part": open.textPart("")})
	case open.Kind == parse.Reasoning && e.showing == onlySummary:
		e.sendSummary("part.added", object{"part": summaryPart("")})
	case open.Kind == parse.Reasoning:
		e.sendContent("content_part.added", object{"part": reasoningPart("")})
	}
}

// sendDelta sends what the open item has grown by. The input of any tool but a function is known only once its JSON is whole.
func (e *Encoder) sendDelta(text string, logprobs []*infer.Logprobs) {
	switch open := e.open; {
	case !e.streamed:
	case open.Kind == parse.Text:
		e.sendContent("output_text.delta", object{"delta": text, "logprobs": wireLogprobs(logprobs)})
	case open.Kind == parse.Reasoning && e.showing == onlySummary:
		e.sendSummary("text.delta", object{"delta": text})
	case open.Kind == parse.Reasoning:
		e.sendContent(e.reasoningEvent("delta"), object{"delta": text})
	case open.isFunction():
		e.sendAbout(open.id, "function_call_arguments.delta", object{"delta": text})
	}
}

// sendEnd ends the content of the open item, which has become it.
func (e *Encoder) sendEnd(it *item) {
	open, text := e.open, e.open.Text()
	switch it.Type {
	case "message":
		e.sendContent("output_text.done", object{"text": text, "logprobs": wireLogprobs(open.logprobs)})
		e.sendContent("content_part.done", object{"part": open.textPart(text)})
	case "reasoning":
		e.sendReasoningEnd(text)
	case "function_call":
		if !open.isFunction() {
			e.announceChanged(it, "arguments", "")
			e.sendAbout(it.ID, "function_call_arguments.delta", object{"delta": text})
		}
		e.sendAbout(it.ID, "function_call_arguments.done", object{"name": it.Name, "arguments": text})
	case "custom_tool_call":
		e.sendAbout(it.ID, "custom_tool_call_input.delta", object{"delta": it.Input})
		e.sendAbout(it.ID, "custom_tool_call_input.done", object{"input": it.Input})
	case "apply_patch_call":
		e.sendPatch(it)
	case "shell_call":
		e.sendCommands(it)
	case "local_shell_call", "computer_call":
		e.announceChanged(it, "status", "in_progress")
	}
}

func (e *Encoder) sendReasoningEnd(text string) {
	if e.showing != onlySummary {
		e.sendContent(e.reasoningEvent("done"), object{"text": text})
		e.sendContent("content_part.done", object{"part": reasoningPart(text)})
	}
	// The summary comes in one piece, so that a client that reads both forms does not get them interleaved.
	if e.showing == textThenSummary {
		e.sendSummary("part.added", object{"part": summaryPart("")})
		e.sendSummary("text.delta", object{"delta": text})
	}
	if e.showing != onlyText {
		e.sendSummary("text.done", object{"text": text})
		e.sendSummary("part.done", object{"part": summaryPart(text)})
	}
}

// announceChanged announces a finished item as in progress, with one field as it was at its start.
func (e *Encoder) announceChanged(it *item, field string, value any) {
	wire := it.wire()
	wire["status"] = "in_progress"
	wire[field] = value
	e.announce(wire)
}

func (e *Encoder) sendPatch(it *item) {
	var operation struct{ Type, Path, Diff string }
	_ = json.Unmarshal(it.Operation, &operation) // it satisfies the tool's schema
	if operation.Type == "delete_file" {
		e.announceChanged(it, "operation", it.Operation)
		return
	}
	e.announceChanged(it, "operation", object{"type": operation.Type, "path": operation.Path, "diff": ""})
	e.sendAbout(it.ID, "apply_patch_call_operation_diff.delta", object{"delta": operation.Diff})
	e.sendAbout(it.ID, "apply_patch_call_operation_diff.done", object{"diff": operation.Diff})
}

func (e *Encoder) sendCommands(it *item) {
	var action struct{ Commands []string }
	_ = json.Unmarshal(it.Action, &action) // it satisfies the tool's schema
	e.announceChanged(it, "action", object{"commands": []string{}, "timeout_ms": nil, "max_output_length": nil})
	for i, command := range action.Commands {
		e.sendAbout(it.ID, "shell_call_command.added", object{"command_index": i, "command": ""})
		e.sendAbout(it.ID, "shell_call_command.delta", object{"command_index": i, "delta": command})
		e.sendAbout(it.ID, "shell_call_command.done", object{"command_index": i, "command": command})
	}
}
