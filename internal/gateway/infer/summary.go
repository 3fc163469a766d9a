package infer

import (
	"maps"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
)

// To compact a conversation, an API asks the model for a summary in one more user message. All
// before that message is the same as in the last turn, and so hits the cache.

const (
	// SummaryInstructions is the message that asks for a summary.
	SummaryInstructions = "Write a summary of this conversation, which will take its place. Say what the user wants, what has been done and found, " +
		"and what is left to do. Keep the names, paths and figures that you will need to go on. Call no tools, and write nothing but the summary."
	// SummaryIntro goes before the summary in later prompts.
	SummaryIntro = "This summary stands for the conversation so far. Go on from it."
)

// LimitToSummary undoes the settings that are meant for a reply. The tools stay in the prompt.
func (r *Request) LimitToSummary() {
	r.Prompt.ReplyStart = ""
	r.Tools = Tools{All: r.Tools.All, Barred: true}
	r.Format = nil
	r.Keep = nil // the summary replaces those prefixes
	r.Params.TopLogprobs = nil
	r.Params.AllowedTokenIDs = nil
	r.Params.NoReply = false
	r.Params.MinTokens = 0
	r.Params.Stop = nil
	r.Params.IgnoreEOS = false
	r.Extra = maps.Clone(r.Extra) // the reply's request may share it
	for _, name := range []string{"structured_outputs", "allowed_token_ids", "min_tokens", "stop_regex", "ignore_eos", "continue_final_message"} {
		delete(r.Extra, name)
	}
}

// Summary returns the text of a reply, without its reasoning. It is empty if the model wrote none.
func (blocks Blocks) Summary() string {
	var texts []string
	for _, block := range blocks {
		if block.Kind == parse.Text {
			texts = append(texts, strings.TrimSpace(block.Text()))
		}
	}
	return chat.Paragraphs(texts...)
}
