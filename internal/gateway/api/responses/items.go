package responses

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// item is one element of a request's input, or of a stored conversation. It never changes once
// it is decoded, since stored conversations share it.
type item struct {
	Type string `json:"type,omitempty"`
	// ID differs between requests, so it is never rendered.
	ID     string `json:"id,omitempty"`
	Status string `json:"status,omitempty"`

	Role      string  `json:"role,omitempty"`
	Content   content `json:"content,omitzero"`
	Summary   content `json:"summary,omitzero"`
	Encrypted string  `json:"encrypted_content,omitempty"`

	CallID    string `json:"call_id,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Execution string `json:"execution,omitempty"`
	// A call has its arguments in one of these, by its type.
	Arguments json.RawMessage `json:"arguments,omitempty"`
	Input     string          `json:"input,omitempty"`
	Action    json.RawMessage `json:"action,omitempty"`
	Actions   json.RawMessage `json:"actions,omitempty"`
	Operation json.RawMessage `json:"operation,omitempty"`

	Output content           `json:"output,omitzero"`
	Tools  []json.RawMessage `json:"tools,omitempty"`

	// These are a configuration_update's. Other items may use the names for anything.
	Reasoning json.RawMessage `json:"reasoning,omitempty"`
	Text      json.RawMessage `json:"text,omitempty"`

	// generated says that the item is the output of a response.
	generated bool
}

// kind returns the item's type, which a message and a reference may leave out.
func (it *item) kind() string {
	switch {
	case it.Type != "":
		return it.Type
	case it.ID != "" && it.Role == "":
		return "item_reference"
	}
	return "message"
}

// conversation gathers a request's input.
type conversation struct {
	chat.Builder
	caller infer.Caller
	// head has the tools that items declared before the conversation had begun, and later the others.
	head, later []tool
	begun       bool
	// offered has every tool, by the model's name for it, once the request's tools are set.
	offered map[string]tool

	// effort and format start as the request's, and items may update them.
	effort        any
	effortUpdated bool
	format        textFormat
	formatField   string

	// breakpoints[:placed] know their messages. The others wait for the end of theirs.
	breakpoints []breakpoint
	placed      int
	// copiedBytes counts the messages' text that they do not share with the items.
	copiedBytes int
}

func (c *conversation) addItems(past, input []*item) error {
	items := slices.Concat(past, input)
	replaced := findReplaced(items)
	for i, it := range items {
		if replaced.covers(i, it) {
			continue
		}
		path := "previous_response_id"
		if i >= len(past) {
			path = fmt.Sprintf("input[%d]", i-len(past))
		}
		if it.Type == "compaction_trigger" && i == len(items)-1 {
			break // it asks for a summary, and is no part of the conversation
		}
		if err := c.addItem(it, path); err != nil {
			return err
		}
	}
	return nil
}

func (c *conversation) addItem(it *item, path string) error {
	var err error
	switch kind := it.kind(); kind {
	case "message":
		return c.addMessage(it.Role, it.Content, path)
	case "agent_message":
		return c.addMessage("user", it.Content, path)
	case "additional_tools", "tool_search_output":
		return c.addTools(it, path)
	case "configuration_update":
		return c.updateConfiguration(it, path)
	case "compaction":
		err = c.addCompaction(it, path)
	case "compaction_trigger":
		if path != "previous_response_id" {
			err = infer.Invalid(path, "is a compaction_trigger, which must be the last item")
		}
	case "reasoning":
		c.addReasoning(it)
	case "function_call", "custom_tool_call":
		err = c.addCall(it, path)
	case "tool_search_call":
		if it.Execution == "client" {
			c.Call(chat.ToolCall{ID: it.CallID, Name: searchTool, Arguments: it.Arguments})
		}
	case "apply_patch_call", "shell_call", "local_shell_call", "computer_call":
		err = c.addClientCall(it, path)
	case "function_call_output", "custom_tool_call_output",
		"apply_patch_call_output", "shell_call_output", "local_shell_call_output", "computer_call_output":
		err = c.addResult(it, path)
	default:
		// The calls of hosted tools are skipped with those tools.
		if !strings.HasSuffix(kind, "_call") {
			err = infer.Invalid(path, "has type %.40q, which is not supported", kind)
		}
	}
	c.begun = true
	return err
}

// addWhole adds a message that is not the assistant's.
func (c *conversation) addWhole(m chat.Message) {
	c.Add(m)
	for ; c.placed < len(c.breakpoints); c.placed++ {
		c.breakpoints[c.placed].messages = len(c.Messages())
	}
}

func (c *conversation) addMessage(role string, content content, path string) error {
	switch role {
	case "system", "developer":
		c.addWhole(chat.Message{Role: "system", Content: c.joinWithImages(content)})
		return nil
	case "user":
		c.addWhole(chat.Message{Role: "user", Content: c.joinWithImages(content)})
	case "assistant":
		c.Say(c.joinText(content))
	default:
		return infer.Invalid(path+".role", "must be system, developer, user or assistant, got %.40q", role)
	}
	c.begun = true
	return nil
}

func (c *conversation) addCall(it *item, path string) error {
	if it.Name == "" {
		return infer.Invalid(path+".name", "is required")
	}
	arguments := it.Arguments
	if it.Type == "custom_tool_call" {
		arguments, _ = json.Marshal(map[string]string{"input": it.Input}) // strings always encode
	} else if err := jsonin.CheckArguments(path+".arguments", arguments); err != nil {
		return err
	}
	c.Call(chat.ToolCall{ID: it.CallID, Name: modelName(c.caller, it.Namespace, it.Name), Arguments: arguments})
	return nil
}

func (c *conversation) addResult(it *item, path string) error {
	// A result that is sent as a JSON object would otherwise become a placeholder.
	if slices.ContainsFunc(it.Output.Parts, func(p part) bool { return p.Type == "" && p.Text == "" && p.Outcome == nil }) {
		return infer.Invalid(path+".output", "must be a string, or a list of parts that each have a type; send JSON as a string")
	}
	m := chat.Message{Role: "tool", ToolCallID: it.CallID, Content: c.joinWithImages(it.Output)}
	switch {
	case it.Type == "apply_patch_call_output" && it.Status == "failed":
		m.Content = chat.Paragraphs("The patch failed.", m.Content)
	case it.Type == "apply_patch_call_output":
		m.Content = cmp.Or(m.Content, "The patch was applied.")
	case it.Type == "local_shell_call_output":
		m.ToolCallID = cmp.Or(it.CallID, it.ID) // OpenAI's SDKs put the call's id there
	case it.CallID == "" && it.Name != "":
		m.Name = modelName(c.caller, it.Namespace, it.Name)
	}
	c.addWhole(m)
	return nil
}

// addTools describes tools in their place once the conversation has begun, so that
// the prompt before them stays the same.
func (c *conversation) addTools(it *item, path string) error {
	list, err := readTools(c.caller, path+".tools", it.Tools)
	tools := list.tools
	if err := cmp.Or(err, infer.AtMost("tools", len(c.head)+len(c.later)+len(tools), maxDefinitions)); err != nil {
		return err
	}
	if !c.begun {
		c.head = append(c.head, tools...)
		return nil
	}
	lines := []string{"You can now call these tools:"}
	for _, t := range tools {
		lines = append(lines, chat.Spell(t.JSON()))
	}
	m := chat.Message{Role: "system", Content: "No more tools were found."}
	c.later = append(c.later, tools...)
	if len(tools) > 0 {
		m.Content = strings.Join(lines, "\n")
	}
	if it.Execution == "client" {
		m.Role = "tool"
		m.ToolCallID = it.CallID
	}
	if m.Role == "tool" || len(tools) > 0 {
		c.copiedBytes += len(m.Content)
		c.addWhole(m)
	}
	return nil
}

// updateConfiguration replaces the request's effort or format.
func (c *conversation) updateConfiguration(it *item, path string) error {
	var reasoning struct {
		Effort string `json:"effort"`
	}
	var text struct {
		Format *textFormat `json:"format"`
	}
	if !jsonin.Absent(it.Reasoning) {
		if err := jsonin.Decode(it.Reasoning, &reasoning); err != nil {
			return infer.Invalid(path+".reasoning", "is wrong: %v", err)
		}
	}
	if !jsonin.Absent(it.Text) {
		if err := jsonin.Decode(it.Text, &text); err != nil {
			return infer.Invalid(path+".text", "is wrong: %v", err)
		}
	}
	if reasoning.Effort != "" {
		c.effort = reasoning.Effort
		c.effortUpdated = true
	}
	if text.Format != nil {
		c.format = *text.Format
		c.formatField = path + ".text.format"
		if note := c.format.note(); note != "" {
			c.addWhole(chat.Message{Role: "system", Content: note})
		}
	}
	return nil
}
