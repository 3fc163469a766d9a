// Package chat turns a conversation into token ids with the model's chat
// template. Only text that the template wrote yields control tokens.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/terrace-kv/terrace/internal/chat/parse"
	"github.com/terrace-kv/terrace/internal/chat/render"
	"github.com/terrace-kv/terrace/internal/tokenizer"
)

// Message is one turn of a conversation.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string
	ToolCalls                                  []ToolCall

	// joins marks a user's message that stands for another role, and takes in those after it.
	joins bool
}

// ToolCall is a call that an assistant message made.
type ToolCall struct {
	ID, Name string
	// Arguments is a JSON object, or a JSON string that holds one. Any other
	// string reaches the template as a string.
	Arguments json.RawMessage
}

// Request is what a template renders.
type Request struct {
	Messages []Message
	Tools    []json.RawMessage          // in OpenAI's form; key order is kept
	Kwargs   map[string]json.RawMessage // further template variables
	// Scope names who may reuse the work of tokenising it.
	Scope string

	// These say what the template needs done for it.
	inlineReasoning, objectArguments bool
}

// Default sets a template variable, unless the client has.
func (r *Request) Default(name string, value bool) {
	if r.Kwargs == nil {
		r.Kwargs = map[string]json.RawMessage{}
	}
	if r.Kwargs[name] == nil {
		r.Kwargs[name] = strconv.AppendBool(nil, value)
	}
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	// Thinks says that replies may start with reasoning, and Calls how they call tools.
	Thinks bool
	Calls  parse.Form

	traits           traits
	plain, withTools *render.Template // most models use one for both
	guard            *tokenizer.Guard
	named            map[string]string // bos_token and the like, marked
}

// render returns the prompt, with the template's own control tokens marked.
func (t *Template) render(r Request) (string, error) {
	vars, err := variables(r, t.named)
	if err != nil {
		return "", err
	}
	template := t.plain
	if len(r.Tools) > 0 {
		template = t.withTools
	}
	text, err := template.Render(vars)
	if err != nil {
		return "", fmt.Errorf("chat template: %s", tokenizer.Unmark(err.Error()))
	}
	if text == "" {
		return "", errors.New("chat template: the prompt is empty")
	}
	return text, nil
}
