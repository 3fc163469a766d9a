// Package chat turns a conversation into token ids with the model's chat
// template. Only text that the template wrote yields control tokens.
package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// Message is one turn of a conversation.
type Message struct {
	Role, Content, Reasoning, Name, ToolCallID string
	ToolCalls                                  []ToolCall

	// joins marks a user message that was converted from another role. The user messages
	// after it are merged into it.
	joins bool
	// marked says that Content is this package's own, and may have marked control tokens.
	marked bool
	// spelledCalls says that Content ends with the calls that the message had.
	spelledCalls bool
	// generated is the marked text of a reply that is remembered as the model wrote it.
	generated string
}

// text returns the content, in which a caller's bytes cannot pass for a mark.
func (m Message) text() string {
	if m.marked {
		return m.Content
	}
	return validUTF8(m.Content)
}

// setMarked replaces the content with one made only of valid UTF-8 and of marked text.
func (m *Message) setMarked(content string) {
	m.Content = content
	m.marked = true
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
	Tools    []json.RawMessage          // in OpenAI's form
	Kwargs   map[string]json.RawMessage // further template variables
	// Effort is the reasoning effort in its API's words, or empty. Only gpt-oss has degrees of it.
	Effort string
	// Only requests with the same Tenant and Salt share the work of tokenising, or a date.
	Tenant, Salt string
	// SortTools lists the tools by name, and sorts the sets in their schemas.
	SortTools bool
	// Prefixes asks how many tokens the tools and so many leading messages take. A negative count stands for the whole prompt.
	Prefixes []int
	// Date is what the template gets for the present. If it is zero, Prompt chooses.
	Date time.Time
	// PrintedDate is for the caller to keep Prompt.Date in, so that requests can be compared.
	PrintedDate string

	// inlineReasoning puts reasoning into the content, and objectArguments forces arguments
	// to be objects. Prompt sets them for templates that need it.
	inlineReasoning, objectArguments bool
	// orderTools puts the tools' keys in order.
	orderTools bool
	// printed, unless it is nil, collects what the template makes of Date.
	printed *strings.Builder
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

// SetEffort takes the reasoning effort as it was decoded from JSON, where nil stands for none given.
func (r *Request) SetEffort(effort any) {
	if effort != nil {
		r.Effort = fmt.Sprint(effort)
	}
}

// Template is a model's chat template. It is safe for concurrent use.
type Template struct {
	// Thinks says that replies may start with reasoning, and Calls how they call tools.
	Thinks bool
	Calls  *parse.Format
	// Protocol is nil unless control tokens frame the whole of a reply.
	Protocol *parse.Protocol

	traits           traits
	plain, withTools *render.Template // most models use one for both
	guard            *tokenizer.Guard
	named            map[string]string // bos_token and the like, marked
	tags             thinkTags
	// afterThought is the white space between a reply's reasoning and the rest.
	afterThought string
	// dates is nil unless the template reads the clock.
	dates *dates
	// replies is nil unless replies are remembered.
	replies *replies
}

// render returns the prompt, with the template's own control tokens marked.
func (t *Template) render(ctx context.Context, r Request) (string, error) {
	vars, err := t.variables(r)
	if err != nil {
		return "", err
	}
	template := t.plain
	if len(r.Tools) > 0 {
		template = t.withTools
	}
	text, err := template.Render(ctx, vars)
	if err != nil {
		return "", fmt.Errorf("chat template: %s", tokenizer.Unmark(err.Error()))
	}
	if text == "" {
		return "", errors.New("chat template: the prompt is empty")
	}
	return text, nil
}
