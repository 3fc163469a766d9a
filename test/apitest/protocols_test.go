package apitest_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
)

// protocol has a family's template, and the pieces of its replies.
type protocol struct {
	template string
	// thought has the reasoning "Hm.", and preamble the text "Looking.".
	thought, preamble string
	// call calls ls with {"path":"a"}. forced is a call of it up to its arguments, and then after them.
	call   string
	forced [2]string
	// answer comes before the text of an answer.
	answer string
}

var protocols = []protocol{
	{
		template: "harmony",
		thought:  "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant",
		preamble: "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant",
		call:     `<|channel|>commentary to=functions.ls <|constrain|>json<|message|>{"path":"a"}`,
		forced:   [2]string{"<|channel|>commentary to=functions.ls <|constrain|>json<|message|>", ""},
		answer:   "<|channel|>final<|message|>",
	},
	{
		template: "channels",
		thought:  "<|channel>thought\nHm.<channel|>",
		preamble: "Looking.",
		call:     `<|tool_call>call:ls{path:<|"|>a<|"|>}<tool_call|>`,
		forced:   [2]string{"<|tool_call>call:ls", "<tool_call|>"},
	},
}

var thinkingOn = map[string]string{
	chatPath:      `"reasoning_effort": "high"`,
	messagesPath:  `"thinking": {"type": "adaptive"}`,
	responsesPath: `"reasoning": {"effort": "high"}`,
}

func eachProtocol(t *testing.T, test func(t *testing.T, s testapi.Stack, p protocol)) {
	for _, p := range protocols {
		t.Run(p.template, func(t *testing.T) { test(t, testapi.WithTemplate(t, p.template, chat.Options{}), p) })
	}
}

// withResult returns the conversation that sends a reply back with the result of its call.
func withResult(path string, a testapi.Answer) string {
	const question = `{"role": "user", "content": "hi"}, `
	switch path {
	case chatPath:
		id := a.At("choices.0.message.tool_calls.0.id")
		return `"messages": [` + question + a.At("choices.0.message") + `, {"role": "tool", "tool_call_id": "` + id + `", "content": "a.go"}]`
	case messagesPath:
		return `"messages": [` + question + `{"role": "assistant", "content": ` + a.At("content") + `},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "` + a.At("content.2.id") + `", "content": "a.go"}]}]`
	}
	items := strings.Trim(a.At("output"), "[]")
	return `"input": [` + question + items + `, {"type": "function_call_output", "call_id": "` + a.At("output.2.call_id") + `", "output": "a.go"}]`
}

func TestTheTurnAfterAProtocolsCallHitsThroughIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s testapi.Stack, p protocol) {
		for path, want := range map[string][]string{
			chatPath: {
				"choices.0.message.reasoning_content", "Hm.", "choices.0.message.content", "Looking.",
				"choices.0.message.tool_calls.0.function.name", "ls", "choices.0.finish_reason", "tool_calls",
			},
			messagesPath:  {"content.0.thinking", "Hm.", "content.1.text", "Looking.", "content.2.input", `{"path":"a"}`, "stop_reason", "tool_use"},
			responsesPath: {"output.0.content.0.text", "Hm.", "output.1.content.0.text", "Looking.", "output.2.name", "ls"},
		} {
			salt := `"cache_salt": "` + path + `"`
			reply := p.thought + p.preamble + p.call
			s.Say(reply)
			first := s.Post(path, hello[path], lsTool[path], thinkingOn[path], salt).Expect(want...)
			generated := s.Prompt() + reply

			second := s.Post(path, withResult(path, first), lsTool[path], thinkingOn[path], salt)
			if cached := second.Number("terrace.cached.device"); !strings.HasPrefix(s.Prompt(), generated) || cached < len(generated)/16*16 {
				t.Errorf("%s: %d tokens were cached of\n%s\nafter\n%s", path, cached, s.Prompt(), generated)
			}
			testapi.ExpectIn(t, s.Prompt(), "a.go")
		}
	})
}

func TestAProtocolsReplyStreams(t *testing.T) {
	eachProtocol(t, func(t *testing.T, s testapi.Stack, p protocol) {
		s.Say(p.thought + p.preamble + p.call)
		for path, deltas := range map[string][]string{
			chatPath:      {"choices.0.delta.reasoning_content", "choices.0.delta.content", "choices.0.delta.tool_calls.0.function.arguments"},
			messagesPath:  {"delta.thinking", "delta.text", "delta.partial_json"},
			responsesPath: {"delta"},
		} {
			events := s.Post(path, hello[path], lsTool[path], thinkingOn[path], streaming).Events()
			// In Responses the summary repeats the reasoning.
			events = slices.DeleteFunc(events, func(e testapi.Answer) bool { return e.At("type") == "response.reasoning_summary_text.delta" })
			var got string
			for _, delta := range deltas {
				got += gather(events, delta)
			}
			if strings.ReplaceAll(got, " ", "") != `Hm.Looking.{"path":"a"}` {
				t.Errorf("%s streamed %q", path, got)
			}
		}
	})
}

func TestAProtocolsJSONIsConstrainedInItsChannel(t *testing.T) {
	const (
		schema = `{"type": "object", "properties": {"path": {"const": "b"}}, "required": ["path"]}`
		tool   = `"tools": [{"name": "ls", "input_schema": ` + schema + `}]`
		strict = `"tools": [{"name": "ls", "strict": true, "input_schema": ` + schema + `}]`
		format = `"output_config": {"format": {"type": "json_schema", "schema": ` + schema + `}}`
		wrong  = `{"path":"a"}`
		right  = `{"path":"b"}`
	)
	eachProtocol(t, func(t *testing.T, s testapi.Stack, p protocol) {
		post := func(fields ...string) testapi.Answer {
			return s.Post(messagesPath, append(fields, hello[messagesPath], thinkingOn[messagesPath])...).Expect("content.0.thinking", "Hm.")
		}
		forced := p.forced[0] + wrong + p.forced[1]
		s.Say(p.thought + p.answer + wrong)
		post(format).Expect("content.1.text", right, "stop_reason", "end_turn")
		post(format, tool).Expect("content.1.text", right, "stop_reason", "end_turn")

		s.Say(p.thought + forced)
		post(format, tool).Expect("content.1.input", right, "stop_reason", "tool_use")
		post(tool, `"tool_choice": {"type": "any"}`).Expect("content.1.input", right, "stop_reason", "tool_use")

		// A strict tool's call is written again from where it began.
		s.Script(func(prompt string) string {
			if strings.HasSuffix(prompt, p.preamble) {
				return forced
			}
			return p.thought + p.preamble + p.call
		})
		post(strict).Expect("content.1.text", "Looking.", "content.2.input", right, "content.3", "", "stop_reason", "tool_use")
	})
}

func TestEachAPISetsHarmonysEffort(t *testing.T) {
	s := testapi.WithTemplate(t, "harmony", chat.Options{})
	for _, c := range []struct{ path, field, want string }{
		{chatPath, `"stream": false`, "medium"},
		{chatPath, `"reasoning_effort": "minimal"`, "low"},
		{chatPath, `"reasoning_effort": "low", "chat_template_kwargs": {"reasoning_effort": "high"}`, "high"},
		{responsesPath, `"reasoning": {"effort": "xhigh"}`, "high"},
		{messagesPath, `"stream": false`, "low"},
		{messagesPath, thinkingOn[messagesPath], "medium"},
		{messagesPath, `"output_config": {"effort": "max"}`, "high"},
	} {
		testapi.ExpectIn(t, s.Render(c.path, hello[c.path], c.field), "effort "+c.want)
	}
	refused := s.Post(chatPath, hello[chatPath], `"reasoning_effort": "some"`)
	if refused.Status != http.StatusBadRequest || !strings.Contains(refused.Body, "reasoning effort must be") {
		t.Errorf("got %d %s", refused.Status, refused.Body)
	}
}
