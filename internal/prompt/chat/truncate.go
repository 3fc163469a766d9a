package chat

import (
	"context"
	"slices"
)

const (
	// stepsPerContext is the share of the room for messages that is dropped at a time.
	stepsPerContext = 4
	// messageTokens stands for the text that a template puts around a message.
	messageTokens = 4
)

// Cut drops a conversation's oldest messages. It keeps the system prompt, and the user's
// message that the first remaining reply answers.
type Cut struct {
	// The messages from head up to end are dropped, but for question, which is -1 if none is kept.
	head, question, end int
	// Tokens is about how many the request has after the cut.
	Tokens int
}

// Apply returns the request without the dropped messages.
func (c Cut) Apply(r Request) Request {
	var question []Message
	if c.question >= 0 {
		question = r.Messages[c.question : c.question+1]
	}
	r.Messages = slices.Concat(r.Messages[:c.head], question, r.Messages[c.end:])
	r.Prefixes = slices.Clone(r.Prefixes)
	for i, n := range r.Prefixes {
		if n >= c.end {
			r.Prefixes[i] = n - c.end + c.head + len(question)
		} else {
			r.Prefixes[i] = min(n, c.head)
		}
	}
	return r
}

// Cuts returns the ways to shorten a conversation for a context. The first drops nothing, each
// drops more than the one before, and the last keeps as little as it can.
//
// A cut makes all that follows it miss the cache. So cuts are far apart, and each but the last
// depends only on the messages before it: later turns find the same ones, on any gateway.
func (t *Template) Cuts(ctx context.Context, r Request, contextLength int) ([]Cut, error) {
	head := leadingSystem(r.Messages)
	// before[i] counts the tokens before message i, from the tools on.
	before := make([]int, len(r.Messages)+1)
	for _, tool := range r.Tools {
		before[0] += t.count(ctx, r, Spell(tool))
	}
	for i, m := range r.Messages {
		before[i+1] = before[i] + messageTokens + t.count(ctx, r, m.Content)
		if t.KeepsReasoning(r) {
			before[i+1] += t.count(ctx, r, m.Reasoning)
		}
		for _, call := range m.ToolCalls {
			before[i+1] += messageTokens + t.count(ctx, r, string(canonicalArguments(call)))
		}
	}
	total := before[len(r.Messages)]
	step := max((contextLength-before[head])/stepsPerContext, 1)

	cuts := []Cut{{head: head, question: -1, end: head, Tokens: total}}
	last := cuts[0]
	question := -1
	for i := head; i < len(r.Messages); i++ {
		cut := Cut{head: head, question: -1, end: i, Tokens: total - before[i] + before[head]}
		switch role := r.Messages[i].Role; {
		case role == "user":
			question = i
		case role == "assistant" && question >= 0 && i > question+1: // a later step of a tool loop
			cut.question = question
			cut.Tokens += before[question+1] - before[question]
		default:
			continue
		}
		if i+1 < len(r.Messages) && r.Messages[i].Role == "user" && r.Messages[i+1].Role == "tool" {
			continue // the result belongs to a call before the user's message
		}
		last = cut
		if before[i]-before[cuts[len(cuts)-1].end] >= step {
			cuts = append(cuts, cut)
		}
	}
	if last != cuts[len(cuts)-1] {
		cuts = append(cuts, last)
	}
	return cuts, ctx.Err()
}

// count returns the number of tokens in a caller's text. It is zero once ctx has ended.
func (t *Template) count(ctx context.Context, r Request, text string) int {
	if text == "" || ctx.Err() != nil {
		return 0
	}
	ids, _ := t.guard.EncodeReusing(ctx, r.Tenant, r.Salt, validUTF8(text))
	return len(ids)
}
