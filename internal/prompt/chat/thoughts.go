package chat

import (
	"context"
	"strings"
	"unicode"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// These stand for think tags in a message until it is rendered, where a template
// would cut the tags themselves out. UTF-8 never uses them.
const (
	thinkOpen  = "\xfc"
	thinkClose = "\xfb"
)

// thinkTags are the tags around reasoning, marked if they are control tokens.
type thinkTags struct{ open, close string }

// cutLead splits off a text's lead: the white space and think tags that a template
// puts between the assistant's name and a reply.
func (t *Template) cutLead(text string) (before, lead string) {
	before = strings.TrimRightFunc(text, unicode.IsSpace)
	for _, tag := range []string{t.tags.close, t.tags.open} {
		before = strings.TrimRightFunc(strings.TrimSuffix(before, tag), unicode.IsSpace)
	}
	return before, text[len(before):]
}

// emptyThought is the reasoning of a reply that has none.
func (t *Template) emptyThought() string { return t.tags.open + "\n\n" + t.tags.close + t.afterThought }

// probeOpening finds the text that opens a reply, up to any think tag. It must have a control
// token, or a message could pass for it.
func (t *Template) probeOpening() {
	r := Request{Messages: []Message{probeQuestion}}
	opened, _ := t.render(context.Background(), r)
	r.Default(addGenerationPrompt, false)
	closed, _ := t.render(context.Background(), r)
	opening, extends := strings.CutPrefix(opened, closed)
	opening, _, _ = strings.Cut(opening, t.tags.open)
	opening, _, _ = strings.Cut(opening, t.tags.close)
	if extends && closed != "" && tokenizer.HasMark(opening) {
		t.traits.opening = opening
	}
}

// repeatEmptyThought gives the earlier replies that have no thought the empty one with which
// the prompt ends, if it does. A template switches thinking off in that way, so their own
// prompts ended with it too, but some leave it out of earlier turns.
func (t *Template) repeatEmptyThought(text string) string {
	opening := t.traits.opening
	_, empty, opens := cutLast(text, opening)
	if before, _ := t.cutLead(empty); opening == "" || !opens || before != "" || !strings.Contains(empty, t.tags.close) {
		return text
	}
	var out strings.Builder
	out.Grow(len(text) + strings.Count(text, opening)*len(empty))
	for {
		before, after, found := strings.Cut(text, opening)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		out.WriteString(opening)
		if !t.startsWithThought(after) {
			out.WriteString(empty)
		}
		text = after
	}
}

func (t *Template) startsWithThought(reply string) bool {
	reply = strings.TrimLeftFunc(reply, unicode.IsSpace)
	return strings.HasPrefix(reply, t.tags.open) || strings.HasPrefix(reply, t.tags.close) || strings.HasPrefix(reply, thinkOpen)
}

// markThoughts turns the stand-ins for think tags into the tags. A thought takes the place
// of the empty one that a template may start each turn with while thinking is off.
func (t *Template) markThoughts(text string) string {
	text = strings.ReplaceAll(text, t.emptyThought()+thinkOpen, thinkOpen)
	// A template takes a thought for text, and so puts a line break between it and a call.
	call := t.guard.Mark(parse.CallOpen)
	text = strings.ReplaceAll(text, thinkClose+t.afterThought+"\n"+call, thinkClose+t.afterThought+call)
	text = strings.ReplaceAll(text, thinkOpen, t.tags.open)
	return strings.ReplaceAll(text, thinkClose, t.tags.close)
}

// thought returns reasoning as the start of a message, with stand-ins for its tags.
func (t *Template) thought(reasoning string) string {
	return thinkOpen + "\n" + strings.TrimSpace(validUTF8(reasoning)) + "\n" + thinkClose + t.afterThought
}
