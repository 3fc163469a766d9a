package anthropic

import (
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// This file has the blocks that bring or take a tool in mid-conversation. Each becomes text in its place.

// toolChange is a tool_addition or tool_removal block.
type toolChange struct {
	Type string      `json:"type"`
	Tool *toolTarget `json:"tool"`
}

type toolTarget struct {
	Type string `json:"type"`
	Name string `json:"name,omitempty"`
	// Definition stays raw, since a compaction block repeats it.
	Definition json.RawMessage `json:"definition,omitempty"`
}

// load returns the text of a tool_reference block.
func (box *toolbox) load(name string) string {
	t := box.byName[name]
	if t != nil && t.removed {
		return removalText(name)
	}
	if !box.awaitsLoading(name) {
		return reminderText(name)
	}
	box.changes = append(box.changes, toolChange{Type: "tool_addition", Tool: &toolTarget{Type: "tool_reference", Name: name}})
	return box.describe(t)
}

// awaitsLoading reports whether a tool_reference block would describe the tool.
func (box *toolbox) awaitsLoading(name string) bool {
	t := box.byName[name]
	return t != nil && t.deferred && !t.removed
}

func reminderText(name string) string { return "You can call the tool " + name + "." }

func removalText(name string) string { return "You can no longer call the tool " + name + "." }

func (box *toolbox) describe(t *offeredTool) string {
	t.deferred = false
	// A template says how to write a call only if it has a tool to list.
	if len(box.listed) == 0 {
		box.listed = append(box.listed, t.JSON())
	}
	return "You can now call this tool:\n" + chat.Spell(t.JSON())
}

// change applies an addition or a removal, and returns its text.
func (box *toolbox) change(change toolChange, at place) (string, error) {
	adds := change.Type == "tool_addition"
	if !adds && change.Type != "tool_removal" {
		return "", infer.Invalid(at.field("type"), "must be tool_addition or tool_removal, not %.40q", change.Type)
	}
	box.changes = append(box.changes, change)
	target := orZero(change.Tool)
	if adds && target.Type == "tool_definition" {
		return box.addDefinition(target.Definition, func() string { return at.field("tool.definition") })
	}
	if target.Type != "tool_reference" {
		return "", infer.Invalid(at.field("tool.type"), "is %.40q, which is not supported; name a tool with a tool_reference", target.Type)
	}
	t := box.byName[target.Name]
	if t == nil && box.skipped[target.Name] {
		return "", nil
	}
	if t == nil {
		return "", infer.Invalid(at.field("tool.name"), "is %.80q, which neither tools nor an earlier message defines", target.Name)
	}
	t.removed = !adds
	switch {
	case !adds:
		return removalText(t.Name), nil
	case t.deferred:
		return box.describe(t), nil
	}
	return reminderText(t.Name), nil
}

func (box *toolbox) addDefinition(definition json.RawMessage, at place) (string, error) {
	var t tool
	if err := jsonin.Decode(definition, &t); err != nil {
		return "", infer.Invalid(at(), "is not a tool: %v", err)
	}
	defined, err := box.define(&t, at)
	texts := make([]string, len(defined))
	for i, offered := range defined {
		texts[i] = box.describe(offered)
	}
	return chat.Paragraphs(texts...), err
}
