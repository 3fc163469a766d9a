package anthropic

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type thinking struct {
	Type    string   `json:"type"`
	Budget  *float64 `json:"budget_tokens"`
	Display string   `json:"display"`
}

// hidden reports whether the reply leaves out the text of its reasoning. With "updates", a client
// asks only for notes on progress, which no open model writes apart from its reasoning.
func (t thinking) hidden() bool { return t.Display == "omitted" || t.Display == "updates" }

// apply needs the request's MaxTokens to be set.
func (t thinking) apply(req *infer.Request) error {
	if t.Display != "" && t.Display != "summarized" && !t.hidden() {
		return infer.Invalid("thinking.display", "must be summarized, omitted or updates, not %.40q", t.Display)
	}
	switch t.Type {
	case "":
		return nil
	case "disabled", "between_tools": // clients send the second to the models that refuse the first
		req.Prompt.Chat.Default(chat.EnableThinking, false)
		return nil
	case "enabled", "adaptive":
		req.Prompt.Chat.Default(chat.EnableThinking, true)
	default:
		return infer.Invalid("thinking.type", "must be enabled, adaptive, between_tools or disabled, not %.40q", t.Type)
	}
	budget, err := jsonin.Integer("thinking.budget_tokens", t.Budget, 0)
	// Claude Code's budget is max_tokens-1, which max_tokens enforces on any engine.
	if limit := req.Params.MaxTokens; budget != nil && (limit == 0 || *budget < limit-1) {
		req.Params.ThinkingBudget = budget
	}
	return err
}

// Clients drop a thinking block that has no signature. Nothing here needs one to be verified, so
// a signature is only a mark and a payload, in base64.
const (
	// digestMark starts the signature of a block that shows its text. A hash of the text follows.
	digestMark = "VGVycmFjZTA6" // "Terrace0:"
	// reasoningMark starts the signature of a block that hides its text. The text follows, so
	// that any gateway can put it back into the next turn's prompt.
	reasoningMark = "VGVycmFjZTE6" // "Terrace1:"
)

func sign(reasoning string, hidden bool) string {
	if hidden {
		return reasoningMark + base64.StdEncoding.EncodeToString([]byte(reasoning))
	}
	digest := sha256.Sum256([]byte(reasoning))
	return digestMark + base64.StdEncoding.EncodeToString(digest[:18])
}

// reasoning returns the text of a thinking block. It is empty if another server hid it.
func (b *block) reasoning() string {
	payload, isOurs := strings.CutPrefix(b.Signature, reasoningMark)
	if b.Thinking != "" || !isOurs {
		return b.Thinking
	}
	text, err := base64.StdEncoding.DecodeString(payload)
	if err != nil {
		return "" // a refusal would end the conversation for good
	}
	return strings.ToValidUTF8(string(text), "\ufffd")
}
