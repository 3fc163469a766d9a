package anthropic

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// This file has the edits of context_management that clear old parts of a conversation.

// The types of edits.
const (
	clearThinkingEdit = "clear_thinking_20251015"
	clearToolUsesEdit = "clear_tool_uses_20250919"
	compactEdit       = "compact_20260112"
)

const (
	// maxEdits bounds the work of a request, since each edit may have the prompt counted.
	maxEdits      = 8
	clearedResult = "[This result was cleared to save room.]"
)

type contextManagement struct {
	Edits []edit `json:"edits"`
}

type edit struct {
	Type    string  `json:"type"`
	Trigger *amount `json:"trigger"`
	// Keep is an amount, or "all".
	Keep         jsonin.TextOr[amount] `json:"keep"`
	ClearAtLeast *amount               `json:"clear_at_least"`
	ExcludeTools []string              `json:"exclude_tools"`
	// ClearInputs is a boolean, or a list of tools' names.
	ClearInputs  any    `json:"clear_tool_inputs"`
	Instructions string `json:"instructions"`
	Pause        bool   `json:"pause_after_compaction"`
}

// amount is a number with its unit.
type amount struct {
	Unit  string   `json:"type"`
	Value *float64 `json:"value"`
}

// in returns the amount, which must be in this unit and at least low, or else fallback if a is nil.
func (a *amount) in(unit, param string, low, fallback int) (int, error) {
	if a == nil {
		return fallback, nil
	}
	if a.Unit != unit || a.Value == nil {
		return 0, infer.Invalid(param, "must have the type %s and a value", unit)
	}
	value, err := jsonin.Integer(param+".value", a.Value, low)
	return orZero(value), err
}

// kept returns the edit's keep, or nil if it has none.
func (e edit) kept() *amount {
	if given := e.Keep.List(func(unit string) amount { return amount{Unit: unit} }); len(given) > 0 {
		return &given[0]
	}
	return nil
}

func editPlace(i int) place {
	return func() string { return fmt.Sprintf("context_management.edits[%d]", i) }
}

func (c *conversation) applyEdits() error {
	edits := orZero(c.wire.ContextManagement).Edits
	if err := infer.AtMost("context_management.edits", len(edits), maxEdits); err != nil {
		return err
	}
	for i, e := range edits {
		var err error
		switch at := editPlace(i); e.Type {
		case clearThinkingEdit:
			err = c.clearThinking(e, at)
		case clearToolUsesEdit:
			err = c.clearToolUses(e, at)
		case compactEdit: // which comes after all the others
		default:
			err = infer.Invalid(at.field("type"), "must be %s, %s or %s, not %.40q", clearThinkingEdit, clearToolUsesEdit, compactEdit, e.Type)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// editReport returns the response's context_management.
func (c *conversation) editReport() any {
	if c.wire.ContextManagement == nil {
		return nil
	}
	return object{"applied_edits": append([]object{}, c.applied...)}
}

// countTokens returns the length of the prompt as it is now.
func (c *conversation) countTokens() (tokens int, err error) {
	if c.caller.Count == nil {
		return 0, infer.Invalid("context_management", "needs a count of tokens, which this route does not make")
	}
	if c.tokens == 0 {
		c.tokens, err = c.caller.Count(c.req)
	}
	return c.tokens, err
}

// replaceMessages makes an edit and reports it, unless it would save fewer than atLeast tokens.
func (c *conversation) replaceMessages(edited []chat.Message, atLeast int, report object) error {
	before, err := c.countTokens()
	if err != nil {
		return err
	}
	original := c.req.Prompt.Chat.Messages
	c.req.Prompt.Chat.Messages = edited
	after, err := c.caller.Count(c.req)
	if err != nil {
		return err
	}
	saved := max(before-after, 0) // a placeholder may be longer than a result
	if saved < atLeast {
		c.req.Prompt.Chat.Messages = original
		return nil
	}
	c.tokens = after
	c.clearedTokens += before - after
	report["cleared_input_tokens"] = saved
	c.applied = append(c.applied, report)
	return nil
}

// clearThinking leaves the reasoning only of the last turns that have any. A turn is all between two of the user's messages.
func (c *conversation) clearThinking(e edit, at place) error {
	if orZero(e.kept()).Unit == "all" {
		return nil
	}
	keep, err := e.kept().in("thinking_turns", at.field("keep"), 1, 1)
	if err != nil {
		return err
	}
	messages := slices.Clone(c.req.Prompt.Chat.Messages)
	turns, counted := 0, false
	for i, m := range slices.Backward(messages) {
		if m.Role == "user" {
			counted = false
		}
		if m.Reasoning == "" {
			continue
		}
		if !counted {
			turns++
			counted = true
		}
		if turns > keep {
			messages[i].Reasoning = ""
		}
	}
	if turns <= keep {
		return nil
	}
	return c.replaceMessages(messages, 0, object{"type": e.Type, "cleared_thinking_turns": turns - keep})
}

// clearToolUses replaces the results of all but the last calls, once the conversation has passed the edit's trigger.
func (c *conversation) clearToolUses(e edit, at place) error {
	const defaultTrigger, defaultKeep = 100_000, 3
	unit := "input_tokens"
	if orZero(e.Trigger).Unit == "tool_uses" {
		unit = "tool_uses"
	}
	trigger, errTrigger := e.Trigger.in(unit, at.field("trigger"), 0, defaultTrigger)
	keep, errKeep := e.kept().in("tool_uses", at.field("keep"), 0, defaultKeep)
	atLeast, errLeast := e.ClearAtLeast.in("input_tokens", at.field("clear_at_least"), 0, 0)
	clearsInput, errInputs := e.inputsToClear(at)
	if err := cmp.Or(errTrigger, errKeep, errLeast, errInputs); err != nil {
		return err
	}

	messages := slices.Clone(c.req.Prompt.Chat.Messages)
	uses := findToolUses(messages)
	if len(uses) <= keep {
		return nil
	}
	size := len(uses)
	if unit == "input_tokens" {
		var err error
		size, err = c.countTokens()
		if err != nil {
			return err
		}
	}
	if size <= trigger {
		return nil
	}

	excluded := map[string]bool{}
	for _, name := range e.ExcludeTools {
		excluded[name] = true
	}
	cleared := 0
	for _, use := range uses[:len(uses)-keep] {
		// Without the result that describes a tool, the model could not call that tool.
		if excluded[use.call.Name] || c.toolLoaders[use.call.ID] || use.result.Content == clearedResult {
			continue
		}
		use.result.Content = clearedResult
		if clearsInput(use.call.Name) {
			use.call.Arguments = []byte("{}")
		}
		cleared++
	}
	if cleared == 0 {
		return nil
	}
	return c.replaceMessages(messages, atLeast, object{"type": e.Type, "cleared_tool_uses": cleared})
}

// inputsToClear returns a function that says whether a tool's arguments are cleared with its result.
func (e edit) inputsToClear(at place) (func(tool string) bool, error) {
	names := map[string]bool{}
	switch given := e.ClearInputs.(type) {
	case nil, bool:
	case []any:
		for _, name := range given {
			names[fmt.Sprint(name)] = true
		}
	default:
		return nil, infer.Invalid(at.field("clear_tool_inputs"), "must be true, false or a list of names")
	}
	all, _ := e.ClearInputs.(bool)
	return func(tool string) bool { return all || names[tool] }, nil
}

type toolUse struct {
	call   *chat.ToolCall
	result *chat.Message
}

// findToolUses pairs each result with its call. It gives the messages copies of their calls, which may then be changed.
func findToolUses(messages []chat.Message) (uses []toolUse) {
	calls := map[string]*chat.ToolCall{}
	for i := range messages {
		m := &messages[i]
		m.ToolCalls = slices.Clone(m.ToolCalls)
		for j := range m.ToolCalls {
			calls[m.ToolCalls[j].ID] = &m.ToolCalls[j]
		}
		if call := calls[m.ToolCallID]; m.Role == "tool" && call != nil {
			uses = append(uses, toolUse{call, m})
		}
	}
	return uses
}
