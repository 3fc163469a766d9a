package chat

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// The templates of families with a protocol do not render a reply as the model wrote it. They
// drop reasoning, move text to another place, and respell calls, so that the next turn would
// miss the cache. Such a template therefore renders all but the model's turns, and Terrace
// writes those. A turn is everything between two of the user's messages: replies and results.

// turnStandIn is the text of the message that a template gets in place of a turn or a reply. UTF-8 never uses it.
const turnStandIn = "\xfa"

// turnStyle is what a turn's text depends on besides its messages.
type turnStyle struct {
	// mark marks the control tokens in a protocol's own text.
	mark func(string) string
	// lead is what the template puts at the start of a reply, after the protocol's TurnStart.
	lead string
	// thinking says that the request has switched reasoning on.
	thinking bool
}

// findProtocol returns the protocol that the flags name, or else the template's, or nil.
func (t *Template) findProtocol(source string, o Options) (*parse.Protocol, error) {
	prompt := t.try(Request{Messages: []Message{probeQuestion, {Role: "assistant", Content: "ProbeReply"}, probeQuestion}})
	before, after, _ := strings.Cut(prompt, "ProbeReply")
	frames := func(protocol *parse.Protocol) bool {
		return strings.Contains(before, protocol.TurnStart) && strings.HasPrefix(after, protocol.TurnEnd)
	}
	if chosen := cmp.Or(o.Protocol, parse.ProtocolOf(o.Calls)); chosen != nil {
		if !frames(chosen) {
			return nil, fmt.Errorf("the %s parsers need it to put a reply between %q and %q, and it rendered %.200q",
				chosen.Calls.Name, chosen.TurnStart, chosen.TurnEnd, prompt)
		}
		return chosen, nil
	}
	if o.Calls != nil && o.Calls != parse.NoCalls {
		return nil, nil // the operator has chosen a format that belongs to no protocol
	}
	for _, protocol := range parse.Protocols {
		if strings.Contains(source, protocol.Channel) && frames(protocol) {
			return protocol, nil
		}
	}
	return nil, nil
}

// probeProtocol takes the place of the probes for reasoning and tools.
func (t *Template) probeProtocol(o Options) {
	t.Thinks = o.Thinks == nil || *o.Thinks
	t.Calls = cmp.Or(o.Calls, t.Protocol.Calls)
	t.traits.results = true
	t.traits.parallelCalls = !t.Protocol.Calls.Layout.Single
	t.probeListing()
}

// protocolPrompt is promptText for a family with a protocol. It takes arranged messages.
func (t *Template) protocolPrompt(ctx context.Context, r Request, answering bool) (string, Prompt, error) {
	protocol := t.Protocol
	keepsReasoning := t.KeepsReasoning(r)
	if protocol == parse.Harmony {
		if err := prepareHarmony(&r); err != nil {
			return "", Prompt{}, err
		}
	}
	var turns [][]Message
	r.Messages, turns = cutTurns(r.Messages)
	rendered, err := t.render(ctx, r)
	if err != nil {
		return "", Prompt{}, err
	}
	pieces, err := t.aroundTurns(rendered, len(turns))
	if err != nil {
		return "", Prompt{}, err
	}
	style := turnStyle{mark: t.guard.Mark, thinking: string(r.Kwargs[EnableThinking]) == "true"}
	_, lead, opensReply := cutLast(pieces[len(turns)], style.mark(protocol.TurnStart))
	endsInTurn := r.Messages[len(r.Messages)-1].Content == turnStandIn

	var text strings.Builder
	text.WriteString(pieces[0])
	leadStart := -1 // stays so unless the reply goes on with an open turn
	for i, turn := range turns {
		isCurrent := endsInTurn && i == len(turns)-1
		own := style
		if isCurrent || keepsReasoning {
			own.lead = lead
		} else {
			turn = withoutReasoning(turn)
			own.thinking = false
		}
		leftOpen := false
		if protocol == parse.Harmony {
			writeHarmonyTurn(&text, turn, own)
		} else {
			leftOpen = writeGemmaTurn(&text, turn, own, isCurrent && opensReply)
		}
		// A reply goes on with an open turn, so the template must not begin another.
		if leftOpen {
			leadStart = len(strings.TrimSuffix(text.String(), style.mark(protocol.ThoughtOpen)))
		} else {
			text.WriteString(pieces[i+1])
		}
	}
	if leadStart < 0 {
		leadStart = text.Len() - len(lead)
	}

	p := Prompt{AfterThought: protocol.AfterThought}
	p.Thinking = strings.HasSuffix(text.String(), style.mark(protocol.ThoughtOpen))
	p.MayThink = !answering && (protocol == parse.Harmony || style.thinking)
	if answering && p.Thinking {
		text.WriteString(style.mark(protocol.ThoughtClose + protocol.AfterThought))
		p.Thinking = false
	}
	if answering {
		text.WriteString(style.mark(protocol.AnswerStart))
	}
	p.slot.lead = text.String()[leadStart:]
	return text.String(), p, nil
}

// cutTurns returns the model's turns, and the conversation with a stand-in for each.
func cutTurns(messages []Message) (outline []Message, turns [][]Message) {
	inTurn := false
	for _, m := range messages {
		if m.Role != "assistant" && m.Role != "tool" {
			m.setMarked(m.text()) // so that no content is the stand-in by chance
			outline = append(outline, m)
			inTurn = false
			continue
		}
		if !inTurn {
			outline = append(outline, Message{Role: "assistant", Content: turnStandIn, marked: true})
			turns = append(turns, nil)
			inTurn = true
		}
		turns[len(turns)-1] = append(turns[len(turns)-1], m)
	}
	return outline, turns
}

// aroundTurns returns the text before, between and after the turns, without the template's frame for each.
func (t *Template) aroundTurns(rendered string, turns int) ([]string, error) {
	pieces := strings.Split(rendered, turnStandIn)
	if len(pieces) != turns+1 {
		return nil, fmt.Errorf("chat template: it rendered %d of the assistant's %d turns", len(pieces)-1, turns)
	}
	start := t.guard.Mark(t.Protocol.TurnStart)
	end := t.guard.Mark(t.Protocol.TurnEnd)
	for i := range turns {
		before, _, found := cutLast(pieces[i], start)
		if !found {
			return nil, fmt.Errorf("chat template: a turn of the assistant's does not start with %q", tokenizer.Unmark(start))
		}
		pieces[i] = before
		// A prompt that asks for no reply may close its last turn with a stop token, which is dropped too.
		_, pieces[i+1], _ = strings.Cut(pieces[i+1], end)
	}
	return pieces, nil
}

// cutLast is strings.Cut at the last place that has sep.
func cutLast(s, sep string) (before, after string, found bool) {
	i := strings.LastIndex(s, sep)
	if i < 0 {
		return s, "", false
	}
	return s[:i], s[i+len(sep):], true
}

func withoutReasoning(turn []Message) []Message {
	turn = slices.Clone(turn)
	for i := range turn {
		turn[i].Reasoning = ""
	}
	return turn
}

// resultNames returns the name of the tool that each result of a turn is from, by the result's
// index. Without a known id, results answer the calls in their order.
func resultNames(turn []Message) map[int]string {
	names := map[int]string{}
	byID := map[string]string{}
	var unanswered []ToolCall
	for i, m := range turn {
		if m.Role == "assistant" {
			unanswered = m.ToolCalls
			for _, call := range m.ToolCalls {
				byID[call.ID] = call.Name
			}
			delete(byID, "")
			continue
		}
		next := ""
		if len(unanswered) > 0 {
			next = unanswered[0].Name
			unanswered = unanswered[1:]
		}
		names[i] = validUTF8(cmp.Or(byID[m.ToolCallID], m.Name, next, "unknown"))
	}
	return names
}
