package chat

import (
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
)

// writeGemmaTurn writes a turn as Gemma 4 does, with the results of its calls inside it. If a
// reply comes next and the turn ends with a result, it leaves the turn open and returns true.
func writeGemmaTurn(out *strings.Builder, turn []Message, style turnStyle, replyNext bool) (open bool) {
	gemma := parse.Gemma4
	var (
		thought    = style.mark(gemma.ThoughtOpen)
		thoughtEnd = style.mark(gemma.ThoughtClose)
		call       = style.mark(gemma.Calls.Layout.Before)
		callEnd    = style.mark(gemma.Calls.Layout.After)
		result     = style.mark(parse.GemmaResultOpen + "response:")
		resultEnd  = style.mark("<tool_response|>")
		quote      = style.mark(parse.GemmaQuote)
	)
	out.WriteString(style.mark(gemma.TurnStart))
	names := resultNames(turn)
	afterResult := false
	for i, m := range turn {
		if m.Role == "tool" {
			write(out, result, names[i], "{value:", quote, m.text(), quote, "}", resultEnd)
			afterResult = true
			continue
		}
		if m.generated != "" {
			out.WriteString(m.generated)
			afterResult = false
			continue
		}
		// Even without reasoning, the reply keeps what its own prompt ended with.
		if m.Reasoning != "" || afterResult && style.thinking {
			write(out, thought, validUTF8(m.Reasoning), thoughtEnd)
		} else if i == 0 {
			out.WriteString(style.lead)
		}
		out.WriteString(m.text())
		for _, c := range m.ToolCalls {
			args, _ := arguments(c.Arguments) // the APIs have read them as JSON
			write(out, call, validUTF8(c.Name))
			writeGemmaValue(out, asObject(args), quote)
			out.WriteString(callEnd)
		}
		afterResult = false
	}
	open = replyNext && afterResult
	if !open {
		out.WriteString(style.mark(gemma.TurnEnd))
	} else if style.thinking {
		out.WriteString(thought)
	}
	return open
}

// writeGemmaValue writes a JSON value in Gemma 4's notation. Keys keep their order.
func writeGemmaValue(out *strings.Builder, v jinja.Value, quote string) {
	switch {
	case v.IsString():
		write(out, quote, v.AsString(), quote)
	case v.IsList():
		out.WriteString("[")
		for i, item := range v.AsList().Items {
			if i > 0 {
				out.WriteString(",")
			}
			writeGemmaValue(out, item, quote)
		}
		out.WriteString("]")
	case v.IsDict():
		out.WriteString("{")
		for i, key := range v.AsDict().Keys {
			if i > 0 {
				out.WriteString(",")
			}
			write(out, key, ":")
			writeGemmaValue(out, v.AsDict().Data[key], quote)
		}
		out.WriteString("}")
	default:
		out.WriteString(render.ToJSON(v))
	}
}
