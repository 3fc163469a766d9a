package anthropic

import (
	"cmp"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// This file has both sides of a compaction block: having the model write one, and reading one back.

const defaultCompactionTrigger = 150_000

type compactionRequest struct {
	Type         string `json:"type"`
	Instructions string `json:"instructions"`
}

// compaction is a summary that the model is asked for.
type compaction struct {
	instructions string
	// changes has what the summarised messages did to the tools.
	changes []toolChange
	// resumed is the conversation to reply to after the summary. It is nil if the summary ends the response.
	resumed *conversation

	blocks infer.Blocks
	// last is the event that ended the summary, or nil before it.
	last *infer.Event
}

// dueCompaction returns the compaction that the request asks for now, or nil.
func (c *conversation) dueCompaction() (*compaction, error) {
	if asked := c.wire.Compaction; asked != nil {
		switch {
		case asked.Type != "summarize":
			return nil, infer.Invalid("compaction.type", "must be summarize, not %.40q", asked.Type)
		case c.wire.ContextManagement != nil:
			return nil, infer.Invalid("compaction", "cannot be used with context_management")
		case c.req.Params.NoReply:
			return nil, infer.Invalid("compaction", "needs max_tokens above 0")
		}
		return &compaction{instructions: cmp.Or(strings.TrimSpace(asked.Instructions), infer.SummaryInstructions), changes: c.tools.changes}, nil
	}

	edits := orZero(c.wire.ContextManagement).Edits
	i := slices.IndexFunc(edits, func(e edit) bool { return e.Type == compactEdit })
	if i < 0 || c.req.Params.NoReply {
		return nil, nil
	}
	trigger, err := edits[i].Trigger.in("input_tokens", editPlace(i).field("trigger"), 0, defaultCompactionTrigger)
	if err != nil {
		return nil, err
	}
	tokens, err := c.countTokens()
	if err != nil || tokens <= trigger {
		return nil, err
	}
	due := &compaction{instructions: chat.Paragraphs(infer.SummaryInstructions, edits[i].Instructions), changes: c.tools.changes}
	if !edits[i].Pause {
		due.resumed = c
	}
	return due, nil
}

// summaryRequest asks for a summary in one more message, so that the conversation before it is a cache hit.
func summaryRequest(reply *infer.Request, instructions string) *infer.Request {
	conversation := *reply.Prompt.Chat
	conversation.Messages = append(slices.Clip(conversation.Messages), chat.Message{Role: "user", Content: instructions})
	req := *reply
	req.Prompt.Chat = &conversation
	req.LimitToSummary()
	return &req
}

func (c *compaction) take(event infer.Event) {
	for _, part := range event.Parts {
		c.blocks.Add(part)
	}
	if event.Last {
		c.last = &event
	}
}

// summary is empty if the model wrote none. One that was cut short counts as none, since it would lose the rest for good.
func (c *compaction) summary() string {
	if c.last == nil || c.last.Finish == infer.Length {
		return ""
	}
	return c.blocks.Summary()
}

// content returns the fields that a compaction block shares with its delta. A failed one has no content.
func (c *compaction) content(kind string) object {
	fields := object{"type": kind, "content": nil, "encrypted_content": nil}
	if summary := c.summary(); summary != "" {
		fields["content"] = summary
	}
	return fields
}

func (c *compaction) block() object {
	b := c.content("compaction")
	if len(c.changes) > 0 {
		b["tool_changes"] = c.changes
	}
	return b
}

// Resumes reports whether the request that Parse returned is for a summary that a reply follows.
// The caller then runs it, passes its events to Stream, and runs the request that Resume returns.
func (e *Encoder) Resumes() bool { return e.compaction != nil && e.compaction.resumed != nil }

// Resume returns the request for the reply that follows a finished summary. Its prompt is the one that
// the client's next request starts with. body is the one that Parse was given.
func (e *Encoder) Resume(body []byte) (*infer.Request, error) {
	c := e.compaction.resumed
	e.compaction.resumed = nil
	summary := e.compaction.summary()
	if summary == "" {
		return c.req, nil
	}
	written := block{Type: "compaction", Content: jsonin.TextOr[block]{Text: &summary}}
	c.wire.Messages = append(c.wire.Messages, message{Role: "assistant", Content: jsonin.TextOr[block]{Parts: []block{written}}})
	compacted, err := c.wire.convert(body, c.caller)
	if err != nil {
		return nil, err
	}
	compacted.req.Prompt.ReplyStart = c.req.Prompt.ReplyStart
	return compacted.req, nil
}

func (b *block) isSummary() bool { return b.Type == "compaction" && orZero(b.Content.Text) != "" }

// addSummary adds the last compaction block that has a summary, if there is one, in place of all before it.
// It returns the message and the block at which the conversation goes on.
func (c *conversation) addSummary() (nextMessage, nextBlock int, err error) {
	for i := range slices.Backward(c.wire.Messages) {
		blocks := c.wire.Messages[i].Content.Parts
		for j := len(blocks) - 1; j >= 0; j-- {
			if !blocks[j].isSummary() {
				continue
			}
			changes, err := c.replayToolChanges(i, j)
			if err != nil {
				return 0, 0, err
			}
			// As the user's message, a summary is what the assistant's next blocks answer.
			c.Add(chat.Message{Role: "user", Content: chat.Paragraphs(infer.SummaryIntro, *blocks[j].Content.Text, changes)})
			err = c.noteHint(blocks[j].CacheControl, messagePlace(i).item("content", j))
			c.finishMessage()
			return i, j + 1, err
		}
	}
	return 0, 0, nil
}

// replayToolChanges brings the tools to where they were at a compaction block, and returns the text that says so.
// A block's own list of changes stands for all before it. Without one, the dropped messages still have them.
func (c *conversation) replayToolChanges(lastMessage, lastBlock int) (string, error) {
	type found struct {
		change toolChange
		at     place
	}
	var changes []found
	for i, m := range c.wire.Messages[:lastMessage+1] {
		blocks := m.Content.Parts
		if i == lastMessage {
			blocks = blocks[:lastBlock+1]
		}
		for j := range blocks {
			b, at := &blocks[j], messagePlace(i).item("content", j)
			if b.isSummary() && b.ToolChanges != nil {
				changes = nil
				for k, change := range *b.ToolChanges {
					changes = append(changes, found{change, at.item("tool_changes", k)})
				}
			}
			if b.Type == "tool_addition" || b.Type == "tool_removal" {
				changes = append(changes, found{toolChange{Type: b.Type, Tool: b.Tool}, at})
			}
			for _, inner := range b.Content.Parts {
				if inner.Type == "tool_reference" {
					changes = append(changes, found{change: toolChange{Type: inner.Type, Tool: &toolTarget{Name: orZero(inner.ToolName)}}})
				}
			}
		}
	}

	var texts []string
	for _, f := range changes {
		if f.at == nil { // a search found the tool, which changes nothing unless it is deferred
			if name := f.change.Tool.Name; c.tools.awaitsLoading(name) {
				texts = append(texts, c.tools.load(name))
			}
			continue
		}
		text, err := c.tools.change(f.change, f.at)
		if err != nil {
			return "", err
		}
		texts = append(texts, text)
	}
	return chat.Paragraphs(texts...), nil
}
