package infer

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// transcript collects one choice's reply, and gives it to the template when it ends, so that
// the next turn can have the reply as it was generated. A nil transcript collects nothing.
type transcript struct {
	template   *chat.Template
	prompt     chat.Prompt
	stopTokens []int32
	reply      chat.Reply
}

func (g *generation) newTranscript(prompt chat.Prompt) *transcript {
	// With these options the client's text has control tokens spelled out, which must stay text.
	if g.req.Prompt.Chat == nil || g.req.Params.KeepStop || g.req.Params.KeepSpecialTokens {
		return nil
	}
	return &transcript{template: g.model.Template, prompt: prompt, stopTokens: g.work.StopTokens}
}

// add takes a token and its event, before the client gets that. A reply that a limit or a stop
// string ends is not kept, since the client did not get the text of all its tokens.
func (t *transcript) add(token int32, event Event) {
	if t == nil {
		return
	}
	t.reply.Parts = append(t.reply.Parts, event.Parts...)
	t.reply.Cut = event.Finish == NotFinished || !slices.Contains(t.stopTokens, token)
	if t.reply.Cut {
		t.reply.IDs = append(t.reply.IDs, token)
	}
	if event.Finish == StopToken || event.Finish == ToolCalls {
		t.template.Remember(t.prompt, t.reply)
	}
}

// resume says that the reply goes on from these tokens, in place of those so far.
func (t *transcript) resume(tokens []int32) {
	if t != nil {
		t.reply.IDs = slices.Clone(tokens)
	}
}
