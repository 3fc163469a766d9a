package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"

	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
)

// Every string of a request passes through validUTF8 or render.FromJSON, which make
// it valid UTF-8. That is what keeps it from holding a mark.

func validUTF8(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\ufffd")
}

func text(s string) jinja.Value { return jinja.NewString(validUTF8(s)) }

// variables returns what transformers' apply_chat_template gives a template.
func (t *Template) variables(r Request) (map[string]jinja.Value, error) {
	if len(r.Messages) == 0 {
		return nil, errors.New("messages is empty")
	}
	vars := map[string]jinja.Value{
		addGenerationPrompt: jinja.NewBool(true), "documents": jinja.None(), "tools": jinja.None(),
	}
	for name, token := range t.named {
		vars[name] = jinja.NewString(token)
	}
	if !r.Date.IsZero() {
		vars[render.ClockName] = render.StoppedClock(r.Date, r.printed)
	}
	var err error
	for name, raw := range r.Kwargs {
		if name == "messages" || name == "tools" {
			return nil, fmt.Errorf("chat_template_kwargs cannot set %q", name)
		}
		vars[name], err = render.FromJSON(raw)
		if err != nil {
			return nil, fmt.Errorf("chat_template_kwargs %q: %w", name, err)
		}
	}
	if len(r.Tools) > 0 {
		tools, err := list("tools", r.Tools, tool)
		if err != nil {
			return nil, err
		}
		if r.orderTools {
			toolOrder{lists: r.SortTools}.tools(tools.AsList().Items)
		}
		vars[cmp.Or(t.traits.toolsVariable, "tools")] = tools
	}
	vars["messages"], err = list("messages", r.Messages, func(m Message) (jinja.Value, error) { return t.message(r, m) })
	return vars, err
}

func list[T any](name string, items []T, convert func(T) (jinja.Value, error)) (jinja.Value, error) {
	values := make([]jinja.Value, len(items))
	for i, item := range items {
		var err error
		values[i], err = convert(item)
		if err != nil {
			return jinja.Value{}, fmt.Errorf("%s[%d]: %w", name, i, err)
		}
	}
	return jinja.NewList(values), nil
}

func tool(raw json.RawMessage) (jinja.Value, error) {
	v, err := render.FromJSON(raw)
	if err == nil && !v.IsDict() {
		err = errors.New("a tool must be a JSON object")
	}
	return v, err
}

// setIfAny leaves an empty field out, as templates test whether it is defined.
func setIfAny(d *jinja.Dict, key, value string) {
	if value != "" {
		d.Set(key, text(value))
	}
}

func (t *Template) message(r Request, m Message) (jinja.Value, error) {
	v := jinja.NewDict()
	d, content := v.AsDict(), m.text()
	switch {
	case r.inlineReasoning && m.Reasoning != "":
		content = t.thought(m.Reasoning) + content
		m.Reasoning = ""
	case m.spelledCalls && t.wantsThoughtBeforeCall():
		content = t.thought("") + content
	}
	setIfAny(d, "thinking", m.Reasoning) // transformers passes it under both names
	d.Set("role", text(m.Role))
	d.Set("content", jinja.NewString(content))
	setIfAny(d, "reasoning_content", m.Reasoning)
	setIfAny(d, "name", m.Name)
	setIfAny(d, "tool_call_id", m.ToolCallID)
	if len(m.ToolCalls) == 0 {
		return v, nil
	}
	calls, err := list("tool_calls", m.ToolCalls, r.toolCall)
	d.Set("tool_calls", calls)
	return v, err
}

// wantsThoughtBeforeCall is true for SmolLM3. After a call that has no thought before it, that
// model mostly calls again and gives no answer.
func (t *Template) wantsThoughtBeforeCall() bool {
	return t.traits.spelledCalls != nil && t.traits.emptyThoughts
}

func (r Request) toolCall(c ToolCall) (jinja.Value, error) {
	args, err := arguments(c.Arguments)
	if err != nil {
		return jinja.Value{}, fmt.Errorf("arguments: %w", err)
	}
	if r.objectArguments {
		args = asObject(args)
	}
	function := jinja.NewDict()
	function.AsDict().Set("name", text(c.Name))
	function.AsDict().Set("arguments", args)
	call := jinja.NewDict()
	setIfAny(call.AsDict(), "id", c.ID)
	call.AsDict().Set("type", text("function"))
	call.AsDict().Set("function", function)
	return call, nil
}

// asObject wraps arguments that are not an object in one.
func asObject(args jinja.Value) jinja.Value {
	if args.IsDict() {
		return args
	}
	wrapped := jinja.NewDict()
	wrapped.AsDict().Set("arguments", args)
	return wrapped
}

func arguments(raw json.RawMessage) (jinja.Value, error) {
	if len(raw) == 0 {
		return jinja.NewDict(), nil
	}
	v, err := render.FromJSON(raw)
	switch {
	case err != nil:
		return v, err
	case v.IsNone(), v.IsString() && v.AsString() == "":
		return jinja.NewDict(), nil
	case v.IsString():
		if inner, err := render.FromJSON([]byte(v.AsString())); err == nil && inner.IsDict() {
			return inner, nil
		}
	}
	return v, nil
}
