package chat

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A template does not say where it has put a message. So the conversation is rendered once
// more, with a numbered flag in the text at the end of each prefix that is asked for.

// flagEdge goes on both sides of a flag's number. UTF-8 never uses it.
const flagEdge = "\xf9"

// prefixTokens returns the length of each of r.Prefixes in a prompt, given its text and ids.
func (t *Template) prefixTokens(ctx context.Context, r Request, answering bool, text string, ids []int32) []int {
	lengths := make([]int, len(r.Prefixes))
	flagged := false
	r.Messages = slices.Clone(r.Messages)
	for i, messages := range r.Prefixes {
		if placeFlag(r.Messages, messages, flagEdge+strconv.Itoa(i)+flagEdge) {
			flagged = true
		} else {
			lengths[i] = len(ids)
		}
	}
	if !flagged {
		return lengths
	}
	withFlags, _, _ := t.promptText(ctx, r, answering) // without it, the prefixes count as empty
	pieces := strings.Split(withFlags, flagEdge)
	at := 0
	for ; len(pieces) > 2; pieces = pieces[2:] {
		// If a flag has changed what the template writes, the prefixes from there on are rounded down.
		if strings.HasPrefix(text[at:], pieces[0]) {
			at += len(pieces[0])
		} else {
			text = text[:at]
		}
		if i, err := strconv.Atoi(pieces[1]); err == nil && i >= 0 && i < len(lengths) {
			lengths[i] = t.guard.TokensWithin(ids, text, at)
		}
	}
	return lengths
}

// placeFlag puts a flag after the text of the first n messages. It returns false if they are the whole prompt.
// Templates rearrange system prompts, tools and replies, so only the text of a user or a tool takes a flag.
func placeFlag(messages []Message, n int, flag string) bool {
	if n < 0 || n >= len(messages) {
		return false
	}
	for i := max(n-1, leadingSystem(messages)); i < len(messages); i++ {
		m := &messages[i]
		text := m.text()
		if m.Role == "assistant" || strings.TrimSpace(text) == "" {
			continue
		}
		// The flag goes inside the white space that a template may trim.
		at := len(text) - len(strings.TrimLeftFunc(text, unicode.IsSpace))
		if i < n {
			at = len(strings.TrimRightFunc(text, unicode.IsSpace))
		}
		m.setMarked(text[:at] + flag + text[at:])
		return true
	}
	return false
}

// leadingSystem counts the messages that make up the system prompt.
func leadingSystem(messages []Message) (n int) {
	for n < len(messages) && messages[n].Role == "system" {
		n++
	}
	return n
}
