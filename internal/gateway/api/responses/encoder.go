package responses

import (
	"cmp"
	"net/http"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/api/sse"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// Encoder makes the response to one request from its events.
type Encoder struct {
	// OpenResponses makes a stream follow that specification where it differs from OpenAI's API:
	// in the names of reasoning's events, and in ending with [DONE].
	OpenResponses bool

	head     response
	streamed bool
	tools    map[string]tool
	// maxCalls is the most calls in the output, or zero for any number.
	maxCalls int
	showing  showing
	// compacts says that the reply is a summary, and the output one compaction item with compactionID.
	compacts     bool
	compactionID string
	// prewarms says that the request asked for no reply.
	prewarms  bool
	compactor *Compactor
	// summary is not nil while the events are those of a summary that goes before the reply.
	summary *summarySoFar
	// remember, if not nil, gets the response when it ends, and its output as items. It is called once.
	remember func(response, []*item)

	begun  bool
	blocks infer.Blocks
	calls  int
	// open is nil before the first block, and during a call past maxCalls.
	open *openItem
	// items has the finished output, and output the same in its wire form.
	items  []*item
	output []object
	// pending has the logprobs of the tokens whose text has yet to come.
	pending []*infer.Logprobs

	sequence int
	out      []sse.Event
}

// Streamed reports whether the client asked for a stream.
func (e *Encoder) Streamed() bool { return e.streamed }

// TakeCompactor returns nil unless the request asks for compaction when its prompt is long.
// A Compactor holds the request's body, so the encoder lets go of it.
func (e *Encoder) TakeCompactor() *Compactor {
	c := e.compactor
	e.compactor = nil
	return c
}

// Whole returns the body for a finished reply.
func (e *Encoder) Whole(events []infer.Event) any {
	e.begin()
	for _, event := range events {
		e.addParts(event)
	}
	return e.finish(events[len(events)-1])
}

// KeepAlive returns what to send when a stream has been silent for long. Codex
// does not count comments.
func (e *Encoder) KeepAlive() []sse.Event {
	if e.begun {
		e.sendProgress()
	}
	e.begin()
	return e.take()
}

// Stream returns what to send for the next event.
func (e *Encoder) Stream(event infer.Event) []sse.Event {
	e.begin()
	var r response
	switch {
	case event.Err != nil:
		r = e.fail(event.Err)
	case e.summary != nil:
		e.summary.Take(event)
		if event.Last {
			e.sendProgress()
		}
		return e.take()
	default:
		e.addParts(event)
		if !event.Last {
			return e.take()
		}
		r = e.finish(event)
	}
	last := object{"response": r}
	if r.Terrace != nil {
		last["terrace"] = r.Terrace
	}
	e.send(r.Status, last)
	if e.OpenResponses {
		e.out = append(e.out, sse.Event{Text: "[DONE]"})
	}
	return e.take()
}

// Close stores a stream that its client left, since that client may refer to the items that it saw.
func (e *Encoder) Close() {
	if e.streamed && e.begun && e.remember != nil {
		e.closeItem(true)
		e.end(e.snapshot("cancelled"))
	}
}

func (e *Encoder) begin() {
	if e.begun {
		return
	}
	e.begun = true
	e.send("created", object{"response": e.snapshot("in_progress")})
	e.sendProgress()
	if e.compacts {
		e.compactionID = newCompactionID()
		e.announceCompaction(e.compactionID)
	}
}

func (e *Encoder) addParts(event infer.Event) {
	e.pending = append(e.pending, event.Logprobs...)
	for _, part := range event.Parts {
		begins := e.blocks.Add(part)
		if e.compacts {
			continue
		}
		if begins {
			e.closeItem(false)
			e.startItem(e.blocks.Last())
		}
		logprobs := e.pending
		e.pending = nil
		if e.open == nil {
			continue
		}
		e.open.logprobs = append(e.open.logprobs, logprobs...)
		if part.Kind != parse.Call && part.Kind != parse.CallEnd {
			e.sendDelta(part.Text, logprobs)
		}
	}
}

func (e *Encoder) startItem(b *infer.Block) {
	if b.Kind == parse.Call {
		e.calls++
		if e.maxCalls > 0 && e.calls > e.maxCalls {
			return
		}
	}
	e.open = e.newItem(b)
	e.sendStart()
}

// closeItem ends the open item, if there is one, given whether the reply was cut off in it.
func (e *Encoder) closeItem(cut bool) {
	open := e.open
	if open == nil {
		return
	}
	status := "completed"
	if cut && !open.Ended {
		status = "incomplete"
	}
	it := open.asItem(status)
	wire := it.wire()
	switch open.Kind {
	case parse.Text:
		wire["content"] = []object{open.textPart(open.Text())}
	case parse.Reasoning:
		wire["encrypted_content"] = pack(packedReasoning, open.Text())
		if e.showing != onlyText {
			wire["summary"] = []object{summaryPart(open.Text())}
		}
	}
	e.sendEnd(it)
	e.open = nil
	e.addItem(it, wire)
}

func (e *Encoder) addItem(it *item, wire object) {
	e.send("output_item.done", object{"output_index": len(e.output), "item": wire})
	e.items = append(e.items, it)
	e.output = append(e.output, wire)
}

func (e *Encoder) snapshot(status string) response {
	r := e.head
	r.Status = status
	r.Output = []object{}
	return r
}

// end gives a response the output so far, and stores it if the client asked.
func (e *Encoder) end(r response) response {
	r.Output = append(r.Output, e.output...)
	if e.remember != nil {
		e.remember(r, e.items)
		e.remember = nil
	}
	return r
}

// finish returns the whole response, given its last event.
func (e *Encoder) finish(event infer.Event) response {
	cut := event.Finish == infer.Length && !e.prewarms
	e.closeItem(cut)
	if e.compacts {
		summary := summaryItem(e.compactionID, packedSummary, e.blocks)
		if summary == nil {
			return e.fail(errNoSummary)
		}
		e.addItem(summary, summary.wire())
	}
	if len(e.blocks) == 0 && !e.prewarms { // the assistant has had its turn, even if it said nothing
		e.items = append(e.items, &item{Role: "assistant"})
	}
	r := e.snapshot("completed")
	r.Usage = wireUsage(event.Usage)
	r.Terrace = event.Report
	if cut {
		r.Status = "incomplete"
		r.Incomplete = object{"reason": "max_output_tokens"}
	} else {
		r.CompletedAt = new(time.Now().Unix())
	}
	return e.end(r)
}

func (e *Encoder) fail(failure *infer.Error) response {
	code := "server_error"
	if failure.Status == http.StatusTooManyRequests {
		code = "rate_limit_exceeded"
	} else if failure.Status < http.StatusInternalServerError {
		code = cmp.Or(failure.Code, "invalid_prompt")
	}
	// A client would run a call that is sent as done, so the open item is only stored.
	if e.open != nil {
		e.items = append(e.items, e.open.asItem("incomplete"))
	}
	r := e.snapshot("failed")
	r.Error = object{"code": code, "message": failure.Message}
	return e.end(r)
}
