package anthropic

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

const (
	// billingLine starts Claude Code's system prompt, and differs between requests.
	billingLine = "x-anthropic-billing-header:"
	reminderTag = "<system-reminder>"
)

type message struct {
	Role    string               `json:"role"`
	Content jsonin.TextOr[block] `json:"content"`
	// ClearAt and OutputConfig are for system messages.
	ClearAt      string `json:"clear_at"`
	OutputConfig *struct {
		Effort string `json:"effort"`
	} `json:"output_config"`
}

// conversation turns a request's messages into those of req.
type conversation struct {
	chat.Builder
	wire   *request
	req    *infer.Request
	caller infer.Caller
	tools  *toolbox

	// hinted says that a block since the last finished message asked to be kept for an hour.
	hinted bool
	// inAssistant says that the block being read is the assistant's.
	inAssistant bool
	// toolLoaders has the ids of the calls whose results describe a tool.
	toolLoaders map[string]bool

	// tokens is the length of req's prompt, or zero until it is needed.
	tokens int
	// applied reports the edits that changed the prompt, and clearedTokens is how much shorter they made it.
	applied       []object
	clearedTokens int
}

func (c *conversation) addAll() error {
	if len(c.wire.Messages) == 0 {
		return infer.Invalid("messages", "must be an array of at least one message")
	}
	if err := c.keepTools(); err != nil {
		return err
	}
	if err := c.addSystemPrompt(); err != nil {
		return err
	}
	first, firstBlock, err := c.addSummary()
	if err != nil {
		return err
	}
	lastUser := len(c.wire.Messages) - 1
	for lastUser >= 0 && c.wire.Messages[lastUser].Role != "user" {
		lastUser--
	}
	for i := first; i < len(c.wire.Messages); i++ {
		if err := c.addMessage(i, firstBlock, i < lastUser); err != nil {
			return err
		}
		firstBlock = 0
	}
	c.finishMessage()

	// A last message of the assistant's is the start of its reply.
	messages := c.Messages()
	if n := len(messages) - 1; n > 0 && messages[n].Role == "assistant" && len(messages[n].ToolCalls) == 0 {
		c.req.Prompt.ReplyStart = messages[n].Content
		messages = messages[:n]
	}
	c.req.Prompt.Chat.Messages = messages
	return c.keepWhole()
}

func (c *conversation) addSystemPrompt() error {
	blocks := c.wire.System.List(textBlock)
	texts := make([]string, len(blocks))
	for i := range blocks {
		text, err := c.blockText(&blocks[i], func() string { return fmt.Sprintf("system[%d]", i) })
		if err != nil {
			return err
		}
		if strings.HasPrefix(text, billingLine) {
			_, text, _ = strings.Cut(text, "\n")
			text = strings.TrimLeft(text, "\r\n")
		}
		texts[i] = text
	}
	if text := chat.Paragraphs(texts...); text != "" {
		c.Add(chat.Message{Role: "system", Content: text})
	}
	c.finishMessage()
	return nil
}

// blockText returns the text of a block that must have some, and notes its cache hint.
func (c *conversation) blockText(b *block, at place) (string, error) {
	text, known, err := c.text(b, at)
	if err != nil {
		return "", err
	}
	if !known {
		return "", unknownBlock(b, at)
	}
	return text, c.noteHint(b.CacheControl, at)
}

func messagePlace(i int) place {
	return func() string { return fmt.Sprintf("messages[%d]", i) }
}

// addMessage adds a message, from its block firstBlock on. superseded says that a user's message comes later.
func (c *conversation) addMessage(i, firstBlock int, superseded bool) error {
	m, at := &c.wire.Messages[i], messagePlace(i)
	blocks := m.Content.List(textBlock)
	if m.Role != "user" && m.Role != "assistant" && m.Role != "system" {
		return infer.Invalid(at.field("role"), "must be user, assistant or system, got %.40q", m.Role)
	}
	if m.ClearAt != "" && (m.Role != "system" || m.ClearAt != "never" && m.ClearAt != "next_user_message") {
		return infer.Invalid(at.field("clear_at"), "must be never or next_user_message, on a system message")
	}
	if firstBlock > 0 && firstBlock == len(blocks) { // it ends with its compaction block
		return nil
	}
	if m.Role == "assistant" { // which stays open, since the next message may go on with it
		return c.addAssistant(blocks, firstBlock, at)
	}
	c.finishMessage()
	err := c.addUser(m.Role, blocks, firstBlock, at, superseded && m.ClearAt == "next_user_message")
	c.finishMessage()
	return err
}

// addUser adds a user's or a system message, with its tool results first. If its only other text is system
// reminders, they join the last result, or the template would take them for a new question.
// cleared leaves out its text blocks.
func (c *conversation) addUser(role string, blocks []block, firstBlock int, parent place, cleared bool) error {
	var texts []string
	results, reminders := 0, true
	for i := firstBlock; i < len(blocks); i++ {
		b, at := &blocks[i], parent.item("content", i)
		if cleared && b.Type == "text" || b.Type == "compaction" { // any that addSummary has left is a failed one
			continue
		}
		if b.Type == "tool_result" {
			if err := c.addResult(b, at); err != nil {
				return err
			}
			results++
			continue
		}
		text, err := c.blockText(b, at)
		if err != nil {
			return err
		}
		texts = append(texts, text)
		reminders = reminders && strings.HasPrefix(strings.TrimSpace(text), reminderTag)
	}
	if results > 0 && reminders {
		role = "system"
	}
	// An empty message is still a turn of the user's, and a conversation needs one message.
	if text := chat.Paragraphs(texts...); text != "" || results == 0 && (role == "user" || len(c.wire.Messages) == 1) {
		c.Add(chat.Message{Role: role, Content: text})
	}
	return nil
}

func (c *conversation) addResult(result *block, parent place) error {
	blocks := result.Content.List(textBlock)
	texts := make([]string, len(blocks))
	for i := range blocks {
		b, at := &blocks[i], parent.item("content", i)
		text, known, err := c.text(b, at)
		if err != nil {
			return err
		}
		if b.Type == "" { // which is a result that is sent as a JSON object
			return infer.Invalid(at.field("type"), "is required; send JSON as a string")
		}
		if !known { // a client cannot help what a tool returns, and a refusal would end its conversation
			text = infer.Omitted(b.Type)
		}
		if err := c.noteHint(b.CacheControl, at); err != nil {
			return err
		}
		if b.Type == "tool_reference" {
			if c.toolLoaders == nil {
				c.toolLoaders = map[string]bool{}
			}
			c.toolLoaders[result.ToolUseID] = true
		}
		texts[i] = text
	}
	text := chat.Paragraphs(texts...)
	if result.IsError {
		text = "Error: " + text
	}
	c.Add(chat.Message{Role: "tool", ToolCallID: result.ToolUseID, Content: text})
	return c.noteHint(result.CacheControl, parent)
}

func (c *conversation) addAssistant(blocks []block, firstBlock int, parent place) error {
	c.Say("") // a turn, even if it is empty
	c.inAssistant = true
	defer func() { c.inAssistant = false }()
	for i := firstBlock; i < len(blocks); i++ {
		b, at := &blocks[i], parent.item("content", i)
		switch {
		case b.Type == "thinking":
			c.Think(b.reasoning())
		case b.Type == "tool_use" && b.Name == "":
			return infer.Invalid(at.field("name"), "is required")
		case b.Type == "tool_use":
			c.Call(chat.ToolCall{ID: b.ID, Name: member{orZero(b.Toolset), b.Name}.fullName(), Arguments: arguments(b.Input)})
		case !isServersOwn(b.Type):
			text, err := c.blockText(b, at)
			if err != nil {
				return err
			}
			c.Say(text)
		}
		if err := c.noteHint(b.CacheControl, at); err != nil {
			return err
		}
	}
	return nil
}

// isServersOwn reports whether only Anthropic's own servers write or read a type of block. That includes
// a failed compaction, which is the only kind that addSummary leaves.
func isServersOwn(kind string) bool {
	switch kind {
	case "redacted_thinking", "fallback", "mcp_tool_listing", "compaction":
		return true
	}
	return strings.HasSuffix(kind, "_tool_use") || strings.HasSuffix(kind, "_tool_result")
}

// arguments undoes infer.Object, so that a broken call is rendered as the model wrote it.
func arguments(input json.RawMessage) json.RawMessage {
	const name, head = "INVALID_JSON", 64
	if !bytes.Contains(input[:min(len(input), head)], []byte(name)) {
		return input
	}
	var wrapper map[string]json.RawMessage
	if json.Unmarshal(input, &wrapper) != nil || len(wrapper) != 1 || !bytes.HasPrefix(wrapper[name], []byte(`"`)) {
		return input
	}
	if jsonin.CheckArguments("input", wrapper[name]) != nil {
		return input // as a string, its text is never parsed
	}
	return wrapper[name]
}

// setEffort lets the last system message that names an effort override the request's.
func (c *conversation) setEffort() {
	for _, m := range c.wire.Messages {
		if m.OutputConfig == nil || m.OutputConfig.Effort == "" {
			continue
		}
		c.req.Prompt.Chat.Effort = m.OutputConfig.Effort
		if c.req.Extra != nil {
			c.req.Extra["reasoning_effort"], _ = json.Marshal(m.OutputConfig.Effort) // strings always encode
		}
	}
}
