package chat

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Template variables that a request may set.
const (
	// EnableThinking switches reasoning on or off, in the models that can do both.
	EnableThinking = "enable_thinking"
	// preserveThinking keeps the reasoning of earlier turns, unless it is false.
	preserveThinking = "preserve_thinking"
	// addGenerationPrompt opens a reply at the prompt's end, unless it is false.
	addGenerationPrompt = "add_generation_prompt"
)

// preserving is how each family of templates is told to keep reasoning.
var preserving = map[string]json.RawMessage{
	preserveThinking: []byte("true"), "clear_thinking": []byte("false"), "truncate_history_thinking": []byte("false"),
}

// Prompt is a rendered conversation.
type Prompt struct {
	IDs []int32
	// Thinking says that it ends inside reasoning, and MayThink that the model is
	// free to begin some.
	Thinking, MayThink bool
	// AfterThought is what the model puts after the tag that closes its reasoning.
	AfterThought string
	// PrefixTokens has the length of each of Request.Prefixes, to within the template's text around a message.
	PrefixTokens []int
	// Date is the date or time as the template printed it, if it did.
	Date string

	slot replySlot
}

// Last returns the prompt cut to its last n tokens.
func (p Prompt) Last(n int) Prompt {
	dropped := len(p.IDs) - n
	if dropped <= 0 {
		return p
	}
	p.IDs = slices.Clone(p.IDs[dropped:]) // so that the rest is freed
	for i, tokens := range p.PrefixTokens {
		p.PrefixTokens[i] = max(tokens-dropped, 0)
	}
	return p
}

// Prompt renders a conversation so that each turn extends the last, in a form that
// the template takes, and adds the start of the reply if there is one. An error is
// the request's fault, unless ctx has ended.
func (t *Template) Prompt(ctx context.Context, r Request, replyStart string) (Prompt, error) {
	if t.Protocol != nil && t.traits.toolsVariable == "" && len(r.Tools) > 0 {
		return Prompt{}, errors.New("the chat template does not list tools")
	}
	answering := replyStart != ""
	r.Kwargs = t.kwargs(r, answering)
	places := places(r)
	if t.dates != nil && r.Date.IsZero() {
		r.Date = t.dates.of(r, places)
	}
	r.printed = new(strings.Builder)
	sent := r.Messages
	remembers := t.replies != nil && string(r.Kwargs[preserveThinking]) != "false"
	if remembers {
		r.Messages = t.replies.recall(r, places)
	}
	text, p, err := t.promptText(ctx, r, answering)
	if errors.Is(err, errStandIns) {
		r.Messages = sent
		text, p, err = t.promptText(ctx, r, answering)
	}
	if err != nil {
		return Prompt{}, err
	}
	start := validUTF8(replyStart)
	p.Date = r.printed.String()
	if remembers && string(r.Kwargs[addGenerationPrompt]) != "false" {
		// The copy lets go of the prompt's text.
		p.slot = replySlot{open: true, tenant: r.Tenant, place: places[len(sent)], lead: strings.Clone(p.slot.lead + start), start: start}
	}
	p.IDs, err = t.guard.EncodeReusing(ctx, r.Tenant, r.Salt, text+start)
	if err == nil && len(r.Prefixes) > 0 {
		p.PrefixTokens = t.prefixTokens(ctx, r, answering, text, p.IDs)
	}
	return p, err
}

// kwargs returns a request's template variables, with Terrace's defaults.
func (t *Template) kwargs(r Request, answering bool) map[string]json.RawMessage {
	kwargs := map[string]json.RawMessage{}
	if t.KeepsReasoning(r) {
		maps.Copy(kwargs, preserving)
	}
	maps.Copy(kwargs, r.Kwargs)
	if answering {
		delete(kwargs, addGenerationPrompt) // a reply that goes on has been opened
	}
	return kwargs
}

// promptText returns a prompt's marked text, and what that says of the reply. answering
// says that the start of an answer follows it.
func (t *Template) promptText(ctx context.Context, r Request, answering bool) (string, Prompt, error) {
	r.orderTools = true
	if t.Protocol != nil {
		r.Messages = t.arrange(r)
		return t.protocolPrompt(ctx, r, answering)
	}
	return t.templatePrompt(ctx, r, answering)
}

// templatePrompt is promptText for a template that writes the model's turns itself.
func (t *Template) templatePrompt(ctx context.Context, r Request, answering bool) (string, Prompt, error) {
	sent := r.Messages
	r.Messages = t.arrange(r)
	if t.traits.toolsVariable == "" {
		r.Tools = nil
	}
	r.inlineReasoning = t.KeepsReasoning(r) && !t.traits.keepsReasoning
	r.objectArguments = !t.traits.textArguments
	text, err := t.render(ctx, r)
	if err != nil {
		return "", Prompt{}, err
	}
	if t.KeepsReasoning(r) {
		text = t.repeatEmptyThought(text)
	}
	if r.inlineReasoning || t.traits.emptyThoughts {
		text = t.markThoughts(text)
	}
	text, err = t.replay(text, sent)
	if err != nil {
		return "", Prompt{}, err
	}

	before, lead := t.cutLead(text)
	closed := strings.Contains(lead, t.tags.close)
	p := Prompt{Thinking: t.Thinks && !closed && strings.Contains(lead, t.tags.open), AfterThought: t.afterThought}
	switch {
	case !answering:
		p.MayThink = t.traits.choosesThinking && !closed && string(r.Kwargs[EnableThinking]) != "false"
	case p.Thinking:
		text += "\n" + t.tags.close + t.afterThought
		p.Thinking = false
	case !closed && t.traits.finalThought:
		text += t.emptyThought()
	}
	p.slot.lead = text[len(before):]
	return text, p, nil
}

// KeepsReasoning reports whether the prompt will hold the reasoning of earlier turns.
func (t *Template) KeepsReasoning(r Request) bool {
	return (t.Thinks || t.traits.keepsReasoning) && string(r.Kwargs[preserveThinking]) != "false"
}

// arrange leaves only a leading system message. A later one joins the user's turn or
// the tool result next to it: templates refuse it, or hoist it and break the prefix.
func (t *Template) arrange(r Request) []Message {
	messages := inCallOrder(r.Messages)
	if t.Protocol == nil {
		standInReplies(messages)
	}
	messages = merge(messages, func(first, m Message) bool { return m.Role == "system" && first.Role != "assistant" })
	for i := 1; i < len(messages); i++ {
		if messages[i].Role == "system" {
			messages[i].Role, messages[i].joins = "user", true
		}
	}
	if t.traits.spelledCalls != nil {
		t.spellCalls(messages)
	} else if !t.traits.parallelCalls {
		messages = oneCallATurn(messages)
	}
	if !t.traits.results {
		t.spellResults(messages)
	}
	if t.traits.toolsVariable == "" {
		messages = t.spellTools(messages, OrderTools(r.Tools, r.SortTools))
	}
	if !t.traits.system && len(messages) > 0 && messages[0].Role == "system" {
		messages[0].Role, messages[0].joins = "user", true
	}
	return merge(messages, func(first, m Message) bool {
		return m.Role == first.Role && (first.joins || t.traits.alternates && m.Role != "tool" && len(first.ToolCalls)+len(m.ToolCalls) == 0)
	})
}

// inCallOrder returns a copy whose tool results come in the order of their calls,
// since few templates show ids.
func inCallOrder(messages []Message) []Message {
	messages = slices.Clone(messages)
	for i, m := range messages {
		if len(m.ToolCalls) < 2 {
			continue
		}
		order, end := map[string]int{}, i+1
		for n, call := range m.ToolCalls {
			order[call.ID] = n - len(m.ToolCalls) // results of no known call come last
		}
		for end < len(messages) && messages[end].Role == "tool" {
			end++
		}
		slices.SortStableFunc(messages[i+1:end], func(a, b Message) int { return order[a.ToolCallID] - order[b.ToolCallID] })
	}
	return messages
}

// merge returns a copy in which each run of messages that belong together is replaced by
// its first message, with the text of them all.
func merge(messages []Message, belongs func(first, m Message) bool) []Message {
	merged := make([]Message, 0, len(messages))
	for len(messages) > 0 {
		first, n := messages[0], 1
		for ; n < len(messages) && belongs(first, messages[n]); n++ {
		}
		if n > 1 {
			texts := make([]string, n)
			for i, m := range messages[:n] {
				texts[i] = m.text()
			}
			first.setMarked(Paragraphs(texts...))
		}
		merged = append(merged, first)
		messages = messages[n:]
	}
	return merged
}

// Paragraphs joins the texts that are not empty with blank lines.
func Paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" }), "\n\n")
}

// oneCallATurn gives each call a turn of its own, followed by the next result.
func oneCallATurn(messages []Message) (out []Message) {
	for len(messages) > 0 {
		m := messages[0]
		for messages = messages[1:]; len(m.ToolCalls) > 1; m = (Message{Role: m.Role, ToolCalls: m.ToolCalls[1:]}) {
			turn := m
			turn.ToolCalls = m.ToolCalls[:1]
			out = append(out, turn)
			if len(messages) > 0 && messages[0].Role == "tool" {
				out = append(out, messages[0])
				messages = messages[1:]
			}
		}
		out = append(out, m)
	}
	return out
}
