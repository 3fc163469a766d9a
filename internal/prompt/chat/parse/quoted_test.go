package parse

import (
	"strings"
	"testing"
)

const (
	callEnd    = "\n</parameter>\n</function>\n</tool_call>"
	callStart  = "<tool_call>\n<function=ls>\n<parameter=dir>\n"
	jsonSample = `<tool_call>{"name": "ls", "arguments": {"dir": "a"}}</tool_call>`
	listSample = `<|tool_call|>[{"name": "ls", "arguments": {"dir": "a"}}]`
)

var sample = call("ls", "dir", "a")

// quotations are texts that an argument must keep whole.
var quotations = []string{
	"First:\n" + sample + "\nthen\n" + call("ls", "dir", "b") + "\nThat is all.",
	sample,
	sample + "\n" + sample,
	call("save", "path", "a", "body", "Inner:\n"+sample+"\n"+sample) + "\nafter",
	call("ls") + "\n" + call("ls"),
	"<function=ls>\n<parameter=dir>\na\n</parameter>\n</function>\n<function=ls>\n</function>",
	"<parameter=a>\n1\n</parameter>\n<parameter=b>\n2\n</parameter>",
	"Write\n<parameter=path>\na\n</parameter>\nfor the path.",
	"A call ends in" + callEnd + "\nand nothing else.",
	"a" + callEnd + "\n" + sample + "\nb",
	"a" + callEnd,
	"It starts with\n" + callStart + "and goes on.",
	"Tags: <tool_call>, <function=x>, <parameter=y>, </parameter>, </function> and </tool_call>.",
	"a</parameter>\n<parameter=body>\nb",
	"<think>\na\n</think>\n" + jsonSample + "\n" + listSample + `; {"name": "ls", "parameters": {}}`,
	"```\n" + sample,
}

func TestCallsQuotedInARawArgumentStayText(t *testing.T) {
	for _, text := range quotations {
		body := `"body": ` + quote(text)
		check(t, []replyCase{
			{parameters, call("save", "body", text) + "∎", "@save({" + body + "})"},
			{hermes, call("save", "path", "p", "body", text) + "\n∎", `@save({"path": "p", ` + body + "})"},
			{parameters, call("save", "body", text, "path", "p") + "∎", "@save({" + body + `, "path": "p"})`},
		})
		// The start of a call with no end is the one quotation that hides a later call.
		if !strings.Contains(text, "It starts with") {
			check(t, []replyCase{{parameters, call("save", "body", text) + "\n" + call("ls") + "∎", "@save({" + body + "})@ls({})"}})
		}
	}
}

func TestCallsQuotedInAJSONArgumentStayText(t *testing.T) {
	for _, text := range quotations {
		arguments := `{"body": ` + quote(text) + `}`
		for _, format := range Formats {
			writer := format
			if format == Qwen3Coder {
				writer = Hermes // whose calls it also reads
			}
			written := writer.Write([]WrittenCall{{`"save"`, arguments}, {`"ls"`, `{}`}}, func(text string) string { return text })
			check(t, []replyCase{{Options{Thinks: true, Format: format}, written + "∎", "@save(" + arguments + ")@ls({})"}})
		}
	}
}

func TestAReplyThatEndsInsideAQuotationMakesNoOtherCall(t *testing.T) {
	text := sample + "\n" + sample + "\nmore"
	begun := "<tool_call>\n<function=save>\n<parameter=body>\n" + text
	check(t, []replyCase{
		{parameters, begun, `@save({"body": ` + strings.TrimSuffix(quote(text), `"`)},
		{parameters, begun + "∎", `@save({"body": ` + quote(text) + "})"},
	})
}

func TestBrokenArgumentsHideTheCallsThatTheyQuote(t *testing.T) {
	for o, reply := range map[*Options]string{
		&hermes:     `<tool_call>{"name": "save", "arguments": {"body": "5" tall ` + jsonSample + " and " + jsonSample + `"}}</tool_call>∎`,
		&parameters: `<tool_call>{"name": "save", "arguments": {"body": "x = "}" then ` + sample + `"}}</tool_call>∎`,
		&granite:    `<|tool_call|>[{"name": "save", "arguments": {"body": "5" tall ` + listSample + " and " + listSample + `"}}]∎`,
	} {
		if got := spell(t, *o, reply); strings.Count(got, "@") != 1 {
			t.Errorf("%q gives %q", reply, got)
		}
	}
	check(t, []replyCase{
		{hermes, `<tool_call>{"name": "ls", "arguments": {"a": b}}</tool_call>` + jsonSample, `@ls({"a": b})@ls({"dir": "a"})`},
		{hermes, `<tool_call>{"name": "ls", "arguments": {"a": "x = "}" y"}}∎`, `@ls({"a": "x = "}" y"}}`},
	})
}

// staysText is a reply in which only the call that is added at its end counts.
func staysText(o Options, text string) replyCase {
	made := call("ls")
	if o.Format == Granite {
		made = `<|tool_call|>[{"name": "ls"}]`
	}
	return replyCase{o, text + "\n" + made + "∎", text + "@ls({})"}
}

var quotedInAnswers = []replyCase{
	staysText(parameters, "So:\n```xml\n"+sample+"\n```"),
	staysText(hermes, "So: ```\r\n"+jsonSample+"\r\n``` \r\nDone."),
	staysText(hermes, "~~~\n```\n"+jsonSample+"\n~~~"),
	staysText(hermes, "````\n```\n"+jsonSample+"\n```\n"+jsonSample+"\n````"),
	staysText(hermes, "```md\n```json\n{}\n```\n"+jsonSample+"\n```"),
	staysText(hermes, "1. So:\n   ```\n   "+jsonSample+"```"),
	staysText(hermes, "Write `"+jsonSample+"` or ```"+jsonSample+"```."),
	staysText(parameters, "Write `"+sample+"`."),
	staysText(hermes, "Type ``` to open a fence."),
	staysText(hermes, "```\na\n``` Now to run it."),
	staysText(hermes, "> "+jsonSample),
	staysText(granite, "```\n"+listSample+"\n```"),
	staysText(parameters, "Use `<tool_call>` and <function=ls> for that. It`s ~~~ easy."),
	staysText(parameters, "<function=unknown>\n<parameter=a>\n"+sample+"\n</parameter>\n</function>"),
	staysText(hermes, "<tool_call>{'name': 'save', 'arguments': {'body': '"+jsonSample+"'}}</tool_call>"),
	{hermes, "```\na\n```" + jsonSample, "```\na\n```" + `@ls({"dir": "a"})`},
	{llama, "```\n" + `{"name": "ls", "parameters": {}}`, "```\n" + `{"name": "ls", "parameters": {}}`},
	{Options{Format: Llama, Constrained: true}, `{"name": "ls"}`, `{"name": "ls"}`},
}

func TestCallsQuotedInTheAnswerStayText(t *testing.T) { check(t, quotedInAnswers) }

// staysReasoning is a reply whose reasoning has all of text.
func staysReasoning(text string) replyCase {
	return replyCase{thinking, text + "\n</think>\n\nb∎", "«" + text + "»b"}
}

var quotedInReasoning = []replyCase{
	staysReasoning("a\n" + sample + "\nor\n" + jsonSample),
	staysReasoning("a\n" + call("save", "body", "</think>\n"+sample)),
	staysReasoning("Try " + `<tool_call>{"name": "save", "arguments": {"body": "</think>"}}</tool_call> next`),
	staysReasoning("It ends at `</think>`, or \"</think>\".\n" + sample),
	staysReasoning("```\n</think>\n" + sample + "\n```"),
	staysReasoning("```\nnever closed"),
	staysReasoning("a\n" + callStart + "no, wait"),
	staysReasoning("a\n" + `<tool_call>{"name": "ls", "arguments": {"a": "no, wait`),
	{thinking, "a\n" + callStart + "no\n</think>\n" + call("ls") + "∎", "«a\n" + callStart + "no»@ls({})"},
	{thinking, "a\n" + call("save", "body", "</think>\n"+sample) + "∎", `«a»@save({"body": ` + quote("</think>\n"+sample) + "})"},
	{thinking, "a\n" + sample + "\nwould be wrong.∎", "«a\n" + sample + "\nwould be wrong.»"},
	{thinking, "a\n```\n" + sample + "∎", "«a\n```\n" + sample + "»"},
	{thinking, "a\n" + sample + "\nNo:\n" + call("ls") + "\n" + call("ls") + "∎", "«a\n" + sample + "\nNo:»@ls({})@ls({})"},
	{Options{Thinks: true, Thinking: true, Constrained: true}, `a "</think>"</think>"∎`, `«a "»"</think>"`},
}

func TestCallsQuotedInReasoningStayReasoning(t *testing.T) { check(t, quotedInReasoning) }

func TestReasoningThatGoesOnAfterADraftIsStillOpen(t *testing.T) {
	p := New(thinking)
	defer p.Close(false)
	p.Write("a\n" + sample + "\n")
	if p.OnlyThought() {
		t.Error("it is open, though it ends on a call")
	}
	p.Write("No.")
	if !p.OnlyThought() {
		t.Error("it is not open")
	}
}

func TestPythonLiteralsFitTheirSchema(t *testing.T) {
	check(t, []replyCase{
		{parameters, call("save", "tags", `['east', "it's", 'a\'b\n\d', (1,),]`, "options", "{'deep': True, 'None': None}"),
			`@save({"tags": ["east", "it's", "a'b\n\\d", [1]], "options": {"deep": true, "None": null}})`},
		{parameters, call("save", "body", "['a']", "tags", "['a"), `@save({"body": "['a']", "tags": "['a"})`},
	})
}

// BenchmarkQuotations shows that the time for a byte does not grow with the reply.
func BenchmarkQuotations(b *testing.B) {
	for name, c := range map[string]struct{ start, unit string }{
		"calls":   {"</think>", sample},
		"samples": {"</think>" + callStart, sample},
		"ends":    {"</think>" + callStart, callEnd},
		"starts":  {"", callStart + "</think>"},
		"drafts":  {"", jsonSample + " `</think> "},
		"blanks":  {"</think>`", "  \n"},
	} {
		for size, bytes := range map[string]int{"64K": 64 << 10, "1M": 1 << 20} {
			reply := c.start + strings.Repeat(c.unit, bytes/len(c.unit))
			b.Run(name+"/"+size, func(b *testing.B) {
				b.SetBytes(int64(len(reply)))
				for b.Loop() {
					p := New(thinking)
					for i := 0; i < len(reply); i += 4 {
						p.Write(reply[i:min(i+4, len(reply))])
					}
					p.Close(true)
				}
			})
		}
	}
}
