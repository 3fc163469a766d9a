// Package chat turns a conversation into token ids with the model's chat
// template. Only text that the template wrote yields control tokens.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/terrace-kv/terrace/internal/chat/render"
	"github.com/terrace-kv/terrace/internal/tokenizer"
)

// Message is one turn of a conversation.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string
	ToolCalls                                  []ToolCall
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
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	plain, withTools *render.Template // most models use one for both
	guard            *tokenizer.Guard
	named            map[string]string // bos_token and the like, marked
}

// Encode renders r with the generation prompt and returns its token ids. An
// error is the request's fault.
func (t *Template) Encode(r Request) ([]int32, error) {
	text, err := t.render(r)
	if err != nil {
		return nil, err
	}
	return t.guard.Encode(text), nil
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
