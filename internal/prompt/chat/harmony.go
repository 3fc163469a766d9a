package chat

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
)

// reasoningEffort is the variable in which gpt-oss's template takes the effort.
const reasoningEffort = "reasoning_effort"

// harmonyEfforts has the nearest of gpt-oss's three efforts for each that the APIs know.
var harmonyEfforts = map[string]string{
	"none": "low", "minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high",
}

// prepareHarmony gives the template the request's effort, unless the client has set that variable.
func prepareHarmony(r *Request) error {
	effort := r.Effort
	if effort == "" && string(r.Kwargs[EnableThinking]) == "false" {
		effort = "none" // the model always reasons, so this is the least that it can do
	}
	if effort == "" || r.Kwargs[reasoningEffort] != nil {
		return nil
	}
	nearest, known := harmonyEfforts[effort]
	if !known {
		return fmt.Errorf("the reasoning effort must be none, minimal, low, medium, high, xhigh or max, not %.40q", effort)
	}
	r.Kwargs[reasoningEffort] = json.RawMessage(strconv.Quote(nearest))
	return nil
}

// writeHarmonyTurn writes a turn as gpt-oss does. None of its messages has more than one call.
func writeHarmonyTurn(out *strings.Builder, turn []Message, style turnStyle) {
	harmony := parse.Harmony
	layout := harmony.Calls.Layout
	var (
		thought    = style.mark(harmony.TurnStart + harmony.ThoughtOpen)
		answer     = style.mark(harmony.TurnStart + harmony.AnswerStart)
		preamble   = style.mark(harmony.TurnStart + "<|channel|>commentary<|message|>")
		end        = style.mark(harmony.TurnEnd)
		call       = style.mark(harmony.TurnStart + layout.Before)
		callBody   = style.mark(layout.AfterName)
		callEnd    = style.mark("<|call|>")
		result     = style.mark("<|start|>functions.")
		resultBody = style.mark(" to=assistant<|channel|>commentary<|message|>")
	)
	names := resultNames(turn)
	for i, m := range turn {
		if m.Role == "tool" {
			write(out, result, names[i], resultBody, m.text(), end)
			continue
		}
		if m.generated != "" {
			closing := end
			if len(m.ToolCalls) > 0 {
				closing = callEnd
			}
			write(out, style.mark(harmony.TurnStart), m.generated, closing)
			continue
		}
		if m.Reasoning != "" {
			write(out, thought, validUTF8(m.Reasoning), end)
		}
		if len(m.ToolCalls) == 0 {
			write(out, answer, m.text(), end)
		} else if m.Content != "" {
			write(out, preamble, m.text(), end)
		}
		for _, c := range m.ToolCalls {
			write(out, call, validUTF8(c.Name), callBody, harmonyArguments(c.Arguments), callEnd)
		}
	}
}

// speaksOnlyAsAssistant reports whether each message that a reply begins is the assistant's own.
func speaksOnlyAsAssistant(reply string, mark func(string) string) bool {
	return strings.Count(reply, mark("<|start|>")) == strings.Count(reply, mark(parse.Harmony.TurnStart))
}

// harmonyArguments returns arguments as the model wrote them. A string is its own text, and
// an object gets the model's usual spacing, which is none.
func harmonyArguments(raw json.RawMessage) string {
	value, err := render.FromJSON(raw)
	switch {
	case err != nil, value.IsNone(), value.IsString() && value.AsString() == "":
		return "{}" // the APIs have read them as JSON, so an error means that there are none
	case value.IsString():
		return value.AsString()
	}
	return render.ToCompactJSON(value)
}

func write(out *strings.Builder, texts ...string) {
	for _, text := range texts {
		out.WriteString(text)
	}
}
