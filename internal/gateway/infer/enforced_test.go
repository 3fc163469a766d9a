package infer_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

// scriptedModel is a real node, with real masks, whose model says what a test tells it to.
type scriptedModel struct {
	*teststack.Stack
	t       *testing.T
	service *infer.Service
}

const scriptedContext = 2048

func startNodes(t *testing.T) *teststack.Stack {
	return teststack.Start(t, teststack.Options{Context: scriptedContext})
}

// modelOn takes the name of one of package chat's templates, or none for ChatML.
func modelOn(t *testing.T, stack *teststack.Stack, template string, o chat.Options) scriptedModel {
	if template != "" {
		o.Path = "../../prompt/chat/testdata/" + template + ".jinja"
	}
	model, err := gateway.LoadModel(gateway.ModelConfig{Dir: t.TempDir(), Name: "org/tiny", Vocab: 300, Dummy: true, Chat: o, Override: `{"temperature": 0}`})
	if err != nil {
		t.Fatal(err)
	}
	return scriptedModel{stack, t, infer.NewService(model, stack.Pool, prometheus.NewRegistry())}
}

// outcome has a reply's text as it is, its reasoning in «», and each call as @name(arguments).
type outcome struct {
	reply string
	last  infer.Event
	// legs has what each prompt after the first added to that one.
	legs []string
	err  error
}

// run gives the model one text for each prompt that the request leads to.
func (m scriptedModel) run(req infer.Request, says ...string) (out outcome) {
	m.t.Helper()
	return m.runAfter(nil, req, says...)
}

// runAfter is run for a later turn. history follows the user's first message.
func (m scriptedModel) runAfter(history []chat.Message, req infer.Request, says ...string) (out outcome) {
	m.t.Helper()
	before := len(m.Prompts())
	m.Script(func(string) string { return says[min(len(m.Prompts())-before, len(says))-1] })
	if req.Prompt.Text == "" {
		req.Prompt.Chat = &chat.Request{Messages: append([]chat.Message{{Role: "user", Content: "hi"}}, history...)}
		req.Prompt.Chat.Default(chat.EnableThinking, true)
		for _, tool := range req.Tools.All {
			req.Prompt.Chat.Tools = append(req.Prompt.Chat.Tools, tool.JSON())
		}
	}
	job, err := m.service.Prepare(m.t.Context(), &req)
	if err != nil {
		return outcome{err: err}
	}
	var all []infer.Event
	for event := range job.Start(m.t.Context()) {
		if event.Err != nil {
			m.t.Fatal(event.Err)
		}
		all = append(all, event)
		out.last = event
	}
	for _, block := range infer.Collect(all) {
		around := map[parse.Kind][2]string{parse.Reasoning: {"«", "»"}, parse.Call: {"@" + block.Name + "(", ")"}}[block.Kind]
		out.reply += around[0] + block.Text() + around[1]
	}
	prompts := m.Prompts()[before:]
	for _, prompt := range prompts[1:] {
		out.legs = append(out.legs, strings.TrimPrefix(prompt, prompts[0]))
	}
	return out
}

// expect checks the reply, and the text after which the model was asked to go on, if it was.
func (m scriptedModel) expect(got outcome, reply string, legs ...string) outcome {
	m.t.Helper()
	if got.err != nil || !got.last.Last || got.reply != reply || strings.Join(got.legs, "¦") != strings.Join(legs, "¦") {
		m.t.Errorf("got %q after %q (%v), want %q after %q", got.reply, got.legs, got.err, reply, legs)
	}
	return got
}

func (m scriptedModel) expectRefusal(req infer.Request, message string) {
	m.t.Helper()
	if err := m.run(req, "").err; err == nil || infer.AsError(err).Status != 400 || !strings.Contains(err.Error(), message) {
		m.t.Errorf("got %v, want a 400 with %q", err, message)
	}
}

var (
	pay = infer.Tool{Name: "pay", Schema: []byte(`{"type":"object","properties":{"n":{"enum":[5]},"to":{"type":"string"}},"required":["n"]}`)}
	ls  = infer.Tool{Name: "ls"}
)

// family is how one kind of model writes a call of pay, with N for its amount, and a call of ls.
type family struct {
	template string
	options  chat.Options
	pay, ls  string
	// arguments are those of pay, as the client gets them. answer comes before a text.
	arguments, answer string
}

func (f family) paying(amount string) string { return strings.Replace(f.pay, "N", amount, 1) }

const spacedArguments = `{"n": 5, "to": "a\"b"}`

var families = map[string]family{
	"hermes": {
		pay: "<tool_call>\n{\"name\": \"pay\", \"arguments\": {\"n\": N, \"to\": \"a\\\"b\"}}\n</tool_call>",
		ls:  "<tool_call>\n{\"name\": \"ls\", \"arguments\": {}}\n</tool_call>", arguments: spacedArguments,
	},
	"granite": {
		template: "list",
		pay:      `<tool_call>[{"arguments": {"n": N, "to": "a\"b"}, "name": "pay"}]`,
		ls:       `<|tool_call|>[{"name": "ls", "arguments": {}}]`, arguments: spacedArguments,
	},
	"llama3_json": {
		template: "list", options: chat.Options{Calls: parse.Llama},
		pay: `{"name": "pay", "parameters": {"n": N, "to": "a\"b"}}`, ls: `{"name": "ls", "parameters": {}}`, arguments: spacedArguments,
	},
	"qwen3_coder": {
		template: "parameters", options: chat.Options{Thinks: new(false)},
		pay: "<tool_call>\n<function=pay>\n<parameter=n>\nN\n</parameter>\n<parameter=to>\na\"b\n</parameter>\n</function>\n</tool_call>",
		ls:  "<tool_call>\n<function=ls>\n</function>\n</tool_call>", arguments: spacedArguments,
	},
	"gemma4": {
		template: "channels",
		pay:      `<|tool_call>call:pay{n:N,to:<|"|>a"b<|"|>}<tool_call|>`, ls: "<|tool_call>call:ls{}<tool_call|>", arguments: spacedArguments,
	},
	"gpt-oss": {
		template:  "harmony",
		pay:       `<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"n":N,"to":"a\"b"}`,
		ls:        "<|channel|>commentary to=functions.ls <|constrain|>json<|message|>{}",
		arguments: `{"n":5,"to":"a\"b"}`, answer: "<|channel|>final<|message|>",
	},
}

func TestToolChoiceAndStrictToolsAreEnforcedInEachModelsOwnFormat(t *testing.T) {
	strictPay, ifPossible := pay, pay
	strictPay.Strict = true
	ifPossible.StrictIfPossible = true
	both := []infer.Tool{ls, pay}
	stack := startNodes(t)
	for name, f := range families {
		t.Run(name, func(t *testing.T) {
			m := modelOn(t, stack, f.template, f.options)
			paid := "@pay(" + f.arguments + ")"
			choosing := func(tools infer.Tools, says ...string) outcome { return m.run(infer.Request{Tools: tools}, says...) }

			// The mask turns the model's 7 into the only amount allowed.
			m.expect(choosing(infer.Tools{All: both, Required: true}, f.paying("7")), paid)
			m.expect(choosing(infer.Tools{All: both, Required: true, Only: []string{"pay"}}, f.paying("7")), paid)
			m.expect(choosing(infer.Tools{All: []infer.Tool{strictPay}}, f.paying("5")), paid)
			m.expect(choosing(infer.Tools{All: []infer.Tool{strictPay}}, f.paying("7")), paid, "")
			m.expect(choosing(infer.Tools{All: []infer.Tool{ifPossible}}, f.paying("7")), paid, "")

			m.expect(choosing(infer.Tools{All: both, Only: []string{"pay"}}, f.ls, f.paying("5")), paid, "")
			m.expect(choosing(infer.Tools{All: both, Only: []string{"pay"}}, f.answer+"No."), "No.")

			got := m.expect(choosing(infer.Tools{All: both, Barred: true}, f.ls, "A summary."), "A summary.", f.answer)
			if got.last.Finish != infer.StopToken {
				t.Errorf("a barred call finished with %v", got.last.Finish)
			}
		})
	}
}

func TestABarredCallNeverComesBack(t *testing.T) {
	m := modelOn(t, startNodes(t), "thinking", chat.Options{})
	call := families["hermes"].ls
	barred := infer.Request{Tools: infer.Tools{All: []infer.Tool{ls}, Barred: true}}
	m.expect(m.run(barred, "Looking.\n"+call, "Done."), "Looking.\nDone.", "Looking.\n")
	m.expect(m.run(barred, "a "+call), "a a a a", "a ", "a a ", "a a a ")
	m.expect(m.run(barred, "<think>\nHm.\n"+call, "Done."), "«Hm.»Done.", "<think>\nHm.\n</think>\n\n")
	quoted := "It ran:\n```\n" + call + "\n```"
	m.expect(m.run(barred, quoted), quoted)

	barred.Format = &infer.Format{Syntax: infer.OneOf, Choices: []string{"yes"}}
	m.expect(m.run(barred, "<think>a</think>\n\n"+call), "«a»yes")
}

func TestARejectedCallInAListIsWrittenAgainInThatList(t *testing.T) {
	m := modelOn(t, startNodes(t), "list", chat.Options{})
	const start = `<|tool_call|>[{"name": "ls", "arguments": {}}, `
	req := infer.Request{Tools: infer.Tools{All: []infer.Tool{ls, pay}, Only: []string{"ls"}}}
	m.expect(m.run(req, start+`{"name": "pay", "arguments": {}}]`, `{"name": "ls", "arguments": {}}]`), "@ls({})@ls({})", start)
}

// A qwen3_coder call ends only with its reply, so by then the model may have written another.
func TestACallThatTheClientDidNotGetIsNotInTheNextPrompt(t *testing.T) {
	stack, f := startNodes(t), families["qwen3_coder"]
	history := []chat.Message{
		{Role: "assistant", Reasoning: "a", ToolCalls: []chat.ToolCall{{Name: "pay", Arguments: []byte(f.arguments)}}},
		{Role: "tool", Content: "paid"},
	}
	for _, only := range [][]string{nil, {"pay"}} {
		m := modelOn(t, stack, f.template, chat.Options{})
		req := infer.Request{Tools: infer.Tools{All: []infer.Tool{ls, pay}, Only: only, Single: true}}
		m.expect(m.run(req, "a\n</think>\n\n"+f.paying("5")+"\n"+f.ls), "«a»@pay("+f.arguments+")")
		m.runAfter(history, req, "a</think>")
		if prompts := m.Prompts(); strings.Contains(prompts[len(prompts)-1], f.ls) {
			t.Errorf("with only %q allowed, the next prompt is %q", only, prompts[len(prompts)-1])
		}
	}
}

func TestACustomToolsInputIsHeldToItsGrammar(t *testing.T) {
	m := modelOn(t, startNodes(t), "parameters", chat.Options{})
	call := func(input string) string {
		return "<tool_call>\n<function=patch>\n<parameter=input>\n" + input + "\n</parameter>\n</function>\n</tool_call>"
	}
	tools := func(source string) infer.Request {
		input := &infer.Format{Field: "tools[0].format", Syntax: infer.Lark, Source: source}
		return infer.Request{Tools: infer.Tools{All: []infer.Tool{{Name: "patch", Input: input}}}}
	}
	req := tools("start: (\"+\" /\\d/ LF)+\n%import common.LF")
	const want = `«a»@patch({"input": "+1\n+2\n"})`
	m.expect(m.run(req, "a</think>"+call("+1\n+2\n")), want)
	m.expect(m.run(req, "a</think>"+call("-1\n+2\n"), call("-1\n+2\n")), want, "a</think>")
	m.expectRefusal(tools("start: X"), `tools[0].format has a grammar for "patch" that cannot be enforced: line 1: "X" is not defined`)

	loose := infer.Tool{Name: "patch", Schema: []byte(`{"properties":{"input":{"pattern":"(a)\\1"}}}`), StrictIfPossible: true}
	m.expect(m.run(infer.Request{Tools: infer.Tools{All: []infer.Tool{loose}}}, "</think>"+call("b")), `@patch({"input": "b"})`)
}

func TestAFormatInAnySyntaxIsEnforced(t *testing.T) {
	m := modelOn(t, startNodes(t), "thinking", chat.Options{})
	for _, format := range []*infer.Format{
		{Syntax: infer.Regex, Source: ` a(1|22)`},
		{Syntax: infer.OneOf, Choices: []string{" a1", " a22"}},
		{Syntax: infer.EBNF, Source: `root ::= " a" ("1" | "22")`},
		{Syntax: infer.Lark, Source: `start: " a" ("1" | "22")`},
	} {
		m.expect(m.run(infer.Request{Format: format, Prompt: infer.Prompt{Text: "x"}}, " b2345"), " a22")
		m.expect(m.run(infer.Request{Format: format}, "<think>Hm.</think>\n\n b2345"), "«Hm.» a22")
	}
	// The format holds after the reasoning, although it would allow the reasoning too.
	m.expect(m.run(infer.Request{Format: &infer.Format{Syntax: infer.Regex, Source: `(?s).{20}|!`}}, "<think>a</think>\n\n12"), "«a»12"+strings.Repeat(`"`, 18))
	m.expectRefusal(infer.Request{Format: &infer.Format{Field: "regex", Syntax: infer.Regex, Source: `(a)\1`}}, "regex cannot be enforced: it has")

	begun := infer.Request{Format: &infer.Format{Field: "format", Schema: []byte(`{"const":{"a":1}}`)}, Prompt: infer.Prompt{ReplyStart: `{"a"`}}
	m.expect(m.run(begun, ": 2}"), ": 1}")
	begun.Prompt.ReplyStart = "Sure"
	m.expectRefusal(begun, "format cannot be enforced: the start of the reply does not fit it")
}

func TestReasoningIsClosedAtItsBudget(t *testing.T) {
	within := func(tokens int) infer.Request { return infer.Request{Params: infer.Params{ThinkingBudget: &tokens}} }
	stack := startNodes(t)
	for template, c := range map[string]struct{ open, close string }{
		"thinking":   {"<think>", "\n</think>\n\n"},
		"parameters": {"", "\n</think>\n\n"},
		"channels":   {"<|channel>thought\n", "<channel|>"},
		"harmony":    {"<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"},
	} {
		t.Run(template, func(t *testing.T) {
			m := modelOn(t, stack, template, chat.Options{})
			thought := c.open + "abcé and on and on"
			got := m.expect(m.run(within(3), thought, "Yes."), "«abc»Yes.", c.open+"abc"+c.close)
			if usage := got.last.Usage; usage.Reasoning != 3 || usage.Completion != len(c.open+"abc"+c.close+"Yes.")+1 {
				t.Errorf("the usage is %+v", usage)
			}
			m.expect(m.run(within(4), thought, "Yes."), "«abc»Yes.", c.open+"abc"+c.close) // which is half of a character
			m.expect(m.run(within(40), c.open+"abc"+c.close+"Yes."), "«abc»Yes.")
			if got := m.run(within(0), thought, "Yes."); got.reply != "Yes." {
				t.Errorf("with no budget the reply is %q", got.reply)
			}

			formatted := within(3)
			formatted.Format = &infer.Format{Syntax: infer.OneOf, Choices: []string{"No."}}
			if got := m.run(formatted, thought, "Yes."); got.reply != "«abc»No." {
				t.Errorf("under a format the reply is %q", got.reply)
			}
			short := within(3)
			short.Params.MaxTokens = len(c.open) + 5
			if got := m.expect(m.run(short, thought), "«abc»"); got.last.Finish != infer.Length {
				t.Errorf("with no room for an answer it finished with %v", got.last.Finish)
			}
		})
	}
}

func TestACallMayFollowReasoningThatItsBudgetClosed(t *testing.T) {
	m := modelOn(t, startNodes(t), "harmony", chat.Options{})
	const thought, next = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
	req := infer.Request{Params: infer.Params{ThinkingBudget: new(1)}, Tools: infer.Tools{All: []infer.Tool{ls}}}
	m.expect(m.run(req, thought+"abc", families["gpt-oss"].ls), "«a»@ls({})", thought+"a"+next)
	m.expect(m.run(req, thought+"abc", thought+"def", "Yes."), "«a»Yes.", thought+"a"+next, thought+"a"+next+thought+next+families["gpt-oss"].answer)
}

func TestStopStringsWaitForMinTokensAndCanBeKept(t *testing.T) {
	m := modelOn(t, startNodes(t), "", chat.Options{})
	with := func(params infer.Params, says string) outcome { return m.run(infer.Request{Params: params}, says) }
	stop := []string{"aa"}
	m.expect(with(infer.Params{Stop: stop}, "1aa2aa3"), "1")
	m.expect(with(infer.Params{Stop: stop, MinTokens: 3}, "1aa2aa3"), "1aa2")
	m.expect(with(infer.Params{Stop: stop, KeepStop: true}, "1aa2"), "1aa")
	m.expect(with(infer.Params{StopTokenIDs: []int32{'a'}, KeepStop: true}, "1aa2"), "1a")

	if token := with(infer.Params{MaxTokens: 1, TopLogprobs: new(1)}, "x").last.Logprobs[0]; token.ID != 'x' || token.Top[0].ID != 'x' {
		t.Errorf("the token is %+v", token)
	}
}

func TestAReplyThatFillsTheContextSaysSo(t *testing.T) {
	m := modelOn(t, startNodes(t), "", chat.Options{})
	prompt := infer.Prompt{Text: strings.Repeat("a", scriptedContext-3)}
	for limit, full := range map[int]bool{0: true, 2: false, 3: false, 4: true} {
		last := m.run(infer.Request{Prompt: prompt, Params: infer.Params{MaxTokens: limit}}, "abcdef").last
		if last.Finish != infer.Length || last.ContextFull != full {
			t.Errorf("with a limit of %d, the finish is %v and ContextFull %t", limit, last.Finish, last.ContextFull)
		}
	}
}
