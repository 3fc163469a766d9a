package chat

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// This file takes a reply into the memory of replies.go, and puts it back into a later prompt.

// Reply is what a model generated for a Prompt.
type Reply struct {
	// IDs are its tokens, without a stop token. Parts are what the client got of them.
	IDs   []int32
	Parts []parse.Part
	// Cut says that the reply was ended after a call, perhaps before the text that closes it.
	Cut bool
}

// replySlot is where a prompt's reply belongs. It is the zero value if the reply cannot be remembered.
type replySlot struct {
	open   bool
	tenant string
	place  uint64
	// lead is the prompt's marked text after the assistant's name. It ends with start, the client's own start of the reply.
	lead, start string
}

// Remember keeps a reply's text, so that a later turn that sends the reply back has the same tokens.
func (t *Template) Remember(p Prompt, reply Reply) {
	if !p.slot.open {
		return
	}
	text, ok := t.guard.SpellMarked(reply.IDs, t.mayReplay)
	if !ok || t.Protocol == parse.Harmony && !speaksOnlyAsAssistant(text, t.guard.Mark) {
		return
	}
	thoughts, texts, calls := gather(p.slot.start, reply.Parts)
	if reply.Cut && len(calls) > 0 {
		text = t.closeCalls(text)
	}
	text = p.slot.lead + text
	if len(calls) > 0 && t.wantsThoughtBeforeCall() && !t.startsWithThought(text) {
		return
	}
	// Chat completions run a reply's pieces together, and the other APIs list them.
	joined := Message{Reasoning: strings.Join(thoughts, ""), Content: strings.Join(texts, ""), ToolCalls: calls}
	listed := Message{Reasoning: Paragraphs(thoughts...), Content: Paragraphs(texts...), ToolCalls: calls}
	for _, m := range []Message{joined, listed} {
		t.replies.add(p.slot.tenant, p.slot.place, spelling{meaning(m), text})
	}
}

// mayReplay allows the control tokens of reasoning and calls. With any other, a user could
// have the model forge a turn for them.
func (t *Template) mayReplay(control string) bool {
	if t.Protocol != nil {
		return slices.Contains(t.Protocol.Controls, control)
	}
	return parse.IsTag(control)
}

// gather returns the runs of reasoning and of text in a reply, and its calls.
func gather(start string, parts []parse.Part) (thoughts, texts []string, calls []ToolCall) {
	if start != "" {
		parts = slices.Concat([]parse.Part{{Kind: parse.Text, Text: start}}, parts)
	}
	var run strings.Builder
	for i, part := range parts {
		if part.Kind == parse.Call {
			calls = append(calls, ToolCall{Name: part.Text})
			continue
		}
		run.WriteString(part.Text)
		if i+1 < len(parts) && parts[i+1].Kind == part.Kind {
			continue
		}
		switch part.Kind {
		case parse.Reasoning:
			thoughts = append(thoughts, run.String())
		case parse.Text:
			texts = append(texts, run.String())
		case parse.Arguments:
			calls[len(calls)-1].Arguments, _ = json.Marshal(run.String()) // strings always encode
		}
		run.Reset()
	}
	return thoughts, texts, calls
}

// closeCalls adds what a reply lacks of the text that follows its last call.
func (t *Template) closeCalls(text string) string {
	closing := t.guard.Mark(t.Calls.Layout.After + t.Calls.Layout.End)
	text = strings.TrimRight(text, ",; \n") // its last token may have begun another call
	if fields := strings.Fields(closing); len(fields) == 0 || strings.HasSuffix(text, fields[len(fields)-1]) {
		return text
	}
	written := len(closing)
	for !strings.HasSuffix(text, closing[:written]) {
		written--
	}
	return text + closing[written:]
}

// probeReplay finds whether the template writes the same after a reply that it gets as a stand-in.
func (t *Template) probeReplay() {
	after := func(reply Message) (string, error) {
		r := Request{Tools: probeTools, Messages: []Message{probeQuestion, reply, {Role: "tool", Content: "ProbeResult", ToolCallID: probeCall.ID}}}
		text, _, err := t.promptText(context.Background(), r, false)
		return text, err
	}
	usual, errUsual := after(Message{Role: "assistant", ToolCalls: []ToolCall{probeCall}})
	replayed, errReplayed := after(Message{Role: "assistant", ToolCalls: []ToolCall{probeCall}, generated: "ProbeReply"})
	_, rest, found := strings.Cut(replayed, "ProbeReply")
	if errUsual == nil && errReplayed == nil && found && strings.HasSuffix(usual, rest) {
		t.replies = newReplies()
	}
}

// standInReplies replaces each remembered reply with a stand-in, in place.
func standInReplies(messages []Message) {
	for i, m := range messages {
		if m.generated != "" {
			messages[i] = Message{Role: m.Role, Name: m.Name, Content: turnStandIn, marked: true}
		}
	}
}

var errStandIns = errors.New("chat template: it does not render each reply once")

// replay puts the remembered replies among messages in the place of their stand-ins.
func (t *Template) replay(text string, messages []Message) (string, error) {
	size := 0
	var generated []string
	for _, m := range messages {
		if m.generated != "" {
			generated = append(generated, m.generated)
			size += len(m.generated)
		}
	}
	if len(generated) == 0 {
		return text, nil
	}
	pieces := strings.Split(text, turnStandIn)
	if len(pieces) != len(generated)+1 {
		return "", errStandIns
	}
	var out strings.Builder
	out.Grow(len(text) + size)
	for i, reply := range generated {
		before, _ := t.cutLead(pieces[i]) // the reply brings its own
		write(&out, before, reply)
	}
	out.WriteString(pieces[len(generated)])
	return out.String(), nil
}
