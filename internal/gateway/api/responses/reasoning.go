package responses

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

type reasoningFields struct {
	Effort  any    `json:"effort"`
	Summary string `json:"summary"`
	// OldSummary is the deprecated name of Summary.
	OldSummary string          `json:"generate_summary"`
	Context    string          `json:"context"`
	Mode       json.RawMessage `json:"mode"`
	// MaxTokens is OpenRouter's.
	MaxTokens *float64 `json:"max_tokens"`
}

func (f *reasoningFields) summary() string { return cmp.Or(f.Summary, f.OldSummary) }

func (f *reasoningFields) validate() error {
	switch f.summary() {
	case "", "none", "auto", "concise", "detailed":
	default:
		return infer.Invalid("reasoning.summary", "must be auto, concise, detailed or none, not %.40q", f.summary())
	}
	return jsonin.Refuse("reasoning.mode", f.Mode, "", `"standard"`)
}

// apply sets how the model reasons. effort is the field's, unless an item has updated it.
func (f *reasoningFields) apply(req *infer.Request, effort any) error {
	prompt := req.Prompt.Chat
	prompt.SetEffort(effort)
	switch effort := effort.(type) {
	case nil:
	case float64:
		prompt.Default(chat.EnableThinking, true)
	case string:
		if effort != "" {
			prompt.Default(chat.EnableThinking, effort != "none")
		}
	default:
		return infer.Invalid("reasoning.effort", "must be a string or a number")
	}
	switch f.Context {
	case "", "auto", "all_turns": // all reasoning is kept by default
	case "current_turn":
		prompt.Default("preserve_thinking", false)
	default:
		return infer.Invalid("reasoning.context", "must be auto, current_turn or all_turns, not %.40q", f.Context)
	}
	var err error
	req.Params.ThinkingBudget, err = jsonin.Integer("reasoning.max_tokens", f.MaxTokens, 0)
	return err
}

// showing says in which forms a stream carries reasoning. Open models write no summaries,
// so a summary is the reasoning itself.
type showing int

const (
	// textThenSummary is for a client that does not say. Some read only the reasoning's text, and
	// others only its summary, such as the Vercel AI SDK, which asks for one only of OpenAI's models.
	textThenSummary showing = iota
	onlySummary
	onlyText
)

func (f *reasoningFields) showing() showing {
	switch f.summary() {
	case "":
		return textThenSummary
	case "none":
		return onlyText
	}
	return onlySummary
}

// The field encrypted_content is encoded and not encrypted. It holds only text that its client may
// read and could have written, and without a key any gateway can read it back. These start its kinds.
const (
	packedReasoning = "terrace.reasoning."
	// A packedSummary replaces the replies and tool results before it. A packedWholeSummary
	// also replaces the user's messages, but for the last.
	packedSummary      = "terrace.summary."
	packedWholeSummary = "terrace.whole-summary."
)

func pack(kind, text string) string {
	return kind + base64.RawURLEncoding.EncodeToString([]byte(text))
}

// unpack reports false for content of another kind, or from another provider.
func unpack(kind, content string) (text string, ok bool) {
	encoded, ok := strings.CutPrefix(content, kind)
	if !ok {
		return "", false
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return "", false
	}
	return strings.ToValidUTF8(string(decoded), "\ufffd"), true
}

// addReasoning takes one of the item's three copies of the reasoning. Clients send back different ones.
func (c *conversation) addReasoning(it *item) {
	text := c.joinText(it.Content)
	if text == "" {
		text, _ = unpack(packedReasoning, it.Encrypted)
		c.copiedBytes += len(text)
	}
	if text == "" {
		text = c.joinText(it.Summary)
	}
	c.Think(text)
}
