package infer

import (
	"slices"
	"unicode/utf8"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// reply turns a node's tokens for one choice into events. Its parser must be closed.
type reply struct {
	params     Params
	tokenizer  *tokenizer.Tokenizer
	stops      *stopFilter
	stopTokens []int32
	singleCall bool
	// showTags says that the parser or a grammar takes tags for text, even if they are special tokens.
	showTags bool

	// These start afresh whenever the reply takes a detour.
	decoder *tokenizer.Decoder
	parser  *parse.Parser
	guard   *callGuard
	trail   trail

	// The length of the reply so far. thoughtTokens counts the tokens inside reasoning.
	tokens, thoughtTokens, characters int
	// said says that there has been text, and called that a tool call has begun.
	said, called bool
	// withheld says that the model wrote more after the one call allowed, which the client did not get.
	withheld bool
	// gap goes before the next text.
	gap string
}

func (r *reply) next(token *pb.Token) (event Event) {
	r.tokens++
	if r.parser.InThought() {
		r.thoughtTokens++
	}
	r.stops.muted = r.tokens <= r.params.MinTokens
	if r.params.TopLogprobs != nil {
		logprobs := &Logprobs{Candidate: newCandidate(r.tokenizer, token.GetId(), token.GetLogprob()), Offset: r.characters}
		for _, alt := range token.GetTop() {
			logprobs.Top = append(logprobs.Top, newCandidate(r.tokenizer, alt.GetId(), alt.GetLogprob()))
		}
		event.Logprobs = []*Logprobs{logprobs}
	}

	var text, stopText string
	switch finish := token.GetFinish(); {
	case finish == pb.FinishReason_FINISH_REASON_UNSPECIFIED:
		text = r.decode(token.GetId())
	case slices.Contains(r.stopTokens, token.GetId()):
		text = r.decoder.Flush()
		event.Finish = StopToken
		if r.params.KeepStop { // the parser does not get it, and would take it for a part of the last call
			stopText = r.decoder.Next(token.GetId()) + r.decoder.Flush() + r.keptSpecial(token.GetId())
		}
	case finish == pb.FinishReason_FINISH_REASON_STOP: // at the end of its grammar
		text = r.decode(token.GetId()) + r.decoder.Flush()
		event.Finish = StopToken
	default:
		text = r.decode(token.GetId()) + r.decoder.Flush()
		event.Finish = Length
	}
	r.characters += utf8.RuneCountInString(parse.Unmark(text))

	parts := r.parser.Write(text)
	if r.guard.mayReject() || r.params.ThinkingBudget != nil {
		r.trail.add(token.GetId(), len(r.parser.Written()), r.decoder)
	}
	if event.Finish != NotFinished {
		parts = append(parts, r.parser.Close(event.Finish == StopToken)...)
	}
	// Benchmarks time a reply of one token by its first delta, so it must have one.
	if event.Finish == Length && r.tokens == 1 && len(parts) == 0 {
		parts = []parse.Part{{Kind: parse.Text, Text: parse.Unmark(text)}}
	}
	parts = r.guard.pass(parts, event.Finish)
	if r.guard.rejected != "" {
		event.Finish = NotFinished // a detour follows
	}
	r.filter(&event, parts)
	if event.Finish == StopToken && stopText != "" {
		event.Parts = append(event.Parts, parse.Part{Kind: parse.Text, Text: stopText})
	}
	if event.Finish == StopToken && r.called {
		event.Finish = ToolCalls
	}
	return event
}

// thoughtIsOverBudget reports whether one more token would make the reasoning too long.
func (r *reply) thoughtIsOverBudget() bool {
	return r.params.ThinkingBudget != nil && r.thoughtTokens >= *r.params.ThinkingBudget && r.parser.InThought()
}

// cutThought returns an event with the reasoning that the parser has held back, and closes the parser.
func (r *reply) cutThought() (event Event) {
	r.filter(&event, r.guard.pass(r.parser.Close(false), Length))
	return event
}

// end makes an event the last, with the text that might have become a stop string.
func (r *reply) end(event *Event, finish Finish) {
	event.Finish = finish
	r.filter(event, nil)
}

func (r *reply) decode(id int32) string {
	if r.parser.Marked {
		if tag := string(r.tokenizer.TokenBytes(id)); slices.Contains(r.parser.Protocol.Controls, tag) {
			return r.decoder.Flush() + parse.Mark(tag)
		}
	}
	text := r.decoder.Next(id)
	if text != "" {
		return text
	}
	if r.showTags {
		tag := string(r.tokenizer.TokenBytes(id))
		if protocol := r.parser.Protocol; parse.IsTag(tag) || protocol != nil && slices.Contains(protocol.Controls, tag) {
			return r.decoder.Flush() + tag
		}
	}
	if special := r.keptSpecial(id); special != "" {
		return r.decoder.Flush() + special
	}
	return ""
}

// keptSpecial spells a special token if the request keeps those, and otherwise returns nothing.
func (r *reply) keptSpecial(id int32) string {
	ids := []int32{id}
	if !r.params.KeepSpecialTokens || r.tokenizer.Decode(ids) != "" {
		return ""
	}
	return r.tokenizer.Spell(ids)
}

// filter adds parts to an event, up to a stop string in the text or the one call allowed.
func (r *reply) filter(event *Event, parts []parse.Part) {
	addText := func(text string) {
		if text != "" {
			event.Parts = append(event.Parts, parse.Part{Kind: parse.Text, Text: text})
		}
	}
	for i, part := range parts {
		if part.Kind == parse.Text {
			text, stop := r.stops.write(r.gap + part.Text)
			r.gap = ""
			r.said = true
			addText(text)
			if stop != "" {
				event.Finish, event.Stop = StopString, stop
				return
			}
			continue
		}
		addText(r.stops.flush())
		event.Parts = append(event.Parts, part)
		r.called = r.called || part.Kind == parse.Call
		if part.Kind == parse.CallEnd && r.singleCall {
			event.Finish = StopToken
			r.withheld = i+1 < len(parts) || r.guard.rejected != "" || r.guard.held != ""
			return
		}
	}
	if event.Finish != NotFinished {
		addText(r.stops.flush())
	}
}
