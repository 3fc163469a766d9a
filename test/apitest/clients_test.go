package apitest_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestBillingHeadersAndCacheControlChangeNoToken(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const cached = `, "cache_control": {"type": "ephemeral"}`
	text := func(text, more string) string { return `{"type": "text", "text": "` + text + `"` + more + `}` }
	ask := func(system, question, result string) string {
		return s.Render(messagesPath, `"system": `+system, `"messages": [{"role": "user", "content": `+question+`},
			{"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "ls", "input": {}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": `+result+`}]}]`)
	}
	want := ask(`"Rules."`, `"Why?"`, `"a.go"`)
	for _, got := range []string{
		ask(`[`+text("x-anthropic-billing-header: cc_version=1.a;", "")+`,`+text("Rules.", cached)+`]`, `[`+text("Why?", "")+`]`, `"a.go"`),
		ask(`[`+text("x-anthropic-billing-header: cc_version=1.b;", "")+`,`+text("Rules.", "")+`]`, `[`+text("Why?", cached)+`]`, `[`+text("a.go", cached)+`]`),
		ask(`"x-anthropic-billing-header: c;\nRules."`, `"Why?"`, `"a.go"`),
	} {
		if got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestSystemMessagesStayInPlace(t *testing.T) {
	testapi.EachAPI(t, func(t *testing.T, path string) {
		s := testapi.Start(t, teststack.Options{})
		field := "messages"
		if path == responsesPath {
			field = "input"
		}
		var before, messages string
		for turn := range 3 {
			messages += fmt.Sprintf(`{"role": "user", "content": "Question %d, which fills a page."}, {"role": "system", "content": "Reminder %d."}`, turn, turn)
			a := s.Post(path, `"`+field+`": [`+messages+`]`)
			testapi.ExpectIn(t, s.Prompt(), fmt.Sprintf("%d, which fills a page.\n\nReminder %d.<|im_end|>\n%s", turn, turn, generation))
			if cached := a.Number("terrace.cached.device"); !strings.HasPrefix(s.Prompt(), before) || cached < int(testapi.TokensOf(before)) {
				t.Errorf("%d tokens were cached of\n%s\nafter\n%s", cached, s.Prompt(), before)
			}
			before = s.Prompt()
			messages = messages + `, {"role": "assistant", "content": "ok"}, {"role": "system", "content": "After."},`
		}
		testapi.ExpectIn(t, before, "<|im_start|>user\nAfter.\n\nQuestion 2")
	})
}

func TestNestedAndCustomToolsAreCallable(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const tools = `"tools": [{"type": "web_search"}, {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"}},
		{"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log", "parameters": {"type": "object"}}]}]`
	const reply = "<tool_call>\n{\"name\": \"git.log\", \"arguments\": {}}\n</tool_call>\n<tool_call>\n{\"name\": \"patch\", \"arguments\": {\"input\": \"a\\n<b>\"}}\n</tool_call>"
	s.Say(reply)
	a := s.Post(responsesPath, hello[responsesPath], tools, streaming)
	done := a.Last().Expect("type", "response.completed",
		"response.output.0.type", "function_call", "response.output.0.namespace", "git", "response.output.0.name", "log",
		"response.output.1.type", "custom_tool_call", "response.output.1.input", "a\n<b>", "response.output.1.namespace", "")
	testapi.ExpectIn(t, a.Body, `response.custom_tool_call_input.delta`)
	before := s.Prompt()
	testapi.ExpectIn(t, before, `"git.log"`, "start: /.+/s")
	if strings.Contains(before, "web_search") {
		t.Error("a hosted tool was offered")
	}
	testapi.ExpectIn(t, s.Render(responsesPath, tools, `"input": [{"role": "user", "content": "hi"}, {"type": "web_search_call"},`+
		done.At("response.output.0")+`,`+done.At("response.output.1")+`, {"type": "custom_tool_call_output", "call_id": "1",
		"output": [{"type": "input_text", "text": "Patched."}, {"type": "input_image", "image_url": "x"}]}]`),
		before+reply+"<|im_end|>", "Patched.\n\n[image omitted")
}

func TestManyToolsWithLongStringsCanBeRequired(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	var tools []string
	for i := range 60 {
		tools = append(tools, fmt.Sprintf(`{"name": "t%d", "input_schema": {"type": "object", "required": ["id", "text"], "properties": {
			"id": {"type": "string", "pattern": "^[a-z]{2,900}-%d$"}, "text": {"type": "string", "maxLength": 65536}}}}`, i, i))
	}
	s.Say("<tool_call>\n{\"name\": \"t42\", \"arguments\": {\"id\": \"ab-41\", \"text\": \"x\"}}\n</tool_call>")
	a := s.Post(messagesPath, hello[messagesPath], `"tools": [`+strings.Join(tools, ",")+`]`, `"tool_choice": {"type": "any"}`)
	a.Expect("stop_reason", "tool_use", "content.0.name", "t42", "content.0.input", `{"id":"ab-42","text":"x"}`)
}

func TestStreamedCallsHaveTheirOwnIndexes(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(testapi.Thoughtful)
	calls := map[string][]testapi.Answer{}
	for _, event := range s.Post(chatPath, hello[chatPath], lsTool[chatPath], streaming).Events() {
		if call := testapi.Parse(t, event.At("choices.0.delta.tool_calls.0")); call.Body != "" {
			calls[call.At("index")] = append(calls[call.At("index")], call)
		}
	}
	for index, want := range map[string][2]string{"0": {"ls", testapi.FirstArguments}, "1": {"cat", "{}"}} {
		deltas := calls[index]
		deltas[0].Expect("function.name", want[0], "type", "function")
		if gather(deltas, "function.arguments") != want[1] ||
			gather(deltas[1:], "function.name")+gather(deltas[1:], "id") != "" || len(deltas) < 3 {
			t.Errorf("call %s came as %v", index, deltas)
		}
	}
	if len(calls) != 2 || calls["0"][0].At("id") == calls["1"][0].At("id") {
		t.Errorf("got %v", calls)
	}
}

func TestUsageOnAHitAddsUpToThePrompt(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	request := []string{`"system": "` + strings.Repeat("Rules. ", 100) + `"`, hello[messagesPath], lsTool[messagesPath]}
	count := s.Post(messagesPath+"/count_tokens", request...).Number("input_tokens")
	s.Post(messagesPath, request...).Expect("usage.input_tokens", fmt.Sprint(count), "terrace.prefill_node", "prefill-0")
	events := s.Post(messagesPath, append(request, streaming)...).Events()
	for path, event := range map[string]testapi.Answer{"message.usage": events[0], "usage": events[len(events)-2]} {
		read := event.Number(path + ".cache_read_input_tokens")
		if read != count-1 || read+event.Number(path+".input_tokens")+event.Number(path+".cache_creation_input_tokens") != count {
			t.Errorf("%s, for %d tokens", event.Body, count)
		}
	}
	if count != int(testapi.TokensOf(s.Prompt())) {
		t.Errorf("counted %d of %d tokens", count, testapi.TokensOf(s.Prompt()))
	}
}

func TestContextOverflowUsesEachAPIsError(t *testing.T) {
	testapi.EachAPI(t, func(t *testing.T, path string) {
		s := testapi.Start(t, teststack.Options{Context: 100})
		long := strings.Replace(hello[path], "hi", strings.Repeat("x", 81), 1)
		a := s.Post(path, long, streaming)
		if path == messagesPath {
			a.Expect("type", "error", "error.type", "invalid_request_error", "error.message", "prompt is too long: 100 tokens > 99 maximum")
			s.Post(path+"/count_tokens", long).Expect("input_tokens", "100")
		} else {
			a.Expect("error.code", "context_length_exceeded")
		}
		// A limit on the reply that does not fit is only lowered.
		if fits := s.Post(path, strings.Replace(long, "x", "", 1), `"max_tokens": 128000, "max_output_tokens": 128000`); a.Status != http.StatusBadRequest || fits.Status != http.StatusOK {
			t.Errorf("got %d, and %d for one token less", a.Status, fits.Status)
		}
	})
}

// stalled returns the start of a stream whose first token waits, and then ends it.
func stalled(t *testing.T, path string, end func(testapi.Stack)) (start, all testapi.Answer) {
	s := testapi.Start(t, teststack.Options{Gateway: gateway.Config{KeepAlive: time.Millisecond}})
	resume := make(chan struct{})
	s.Script(func(string) string {
		<-resume
		return "ok"
	})
	body := bufio.NewReader(s.Open(path, hello[path], streaming).Body)
	start = testapi.Parse(t, "")
	for strings.Count(start.Body, "\n\n") < 4 {
		line, err := body.ReadString('\n')
		start.Body += line
		if err != nil {
			t.Fatal(err)
		}
	}
	end(s)
	close(resume)
	rest, _ := io.ReadAll(body)
	return start, testapi.Parse(t, start.Body+string(rest))
}

func TestALongWaitSendsEachAPIsKeepAliveEvents(t *testing.T) {
	testapi.EachAPI(t, func(t *testing.T, path string) {
		start, all := stalled(t, path, func(testapi.Stack) {})
		want := map[string]string{chatPath: ": keep-alive\n", messagesPath: "event: ping\n", responsesPath: "event: response.in_progress\n"}[path]
		if strings.Count(start.Body, want) < 3 || all.Last().At("terrace.computed") == "" {
			t.Errorf("got %s", all.Body)
		}
		if path == responsesPath {
			start.Events()[0].Expect("type", "response.created")
		}
	})
}

// deltaPaths is where each API's events have text.
var deltaPaths = map[string]string{chatPath: "choices.0.delta.content", messagesPath: "delta.text", responsesPath: "delta"}

func TestEveryEventIsWholeCharacters(t *testing.T) {
	testapi.EachAPI(t, func(t *testing.T, path string) {
		s := testapi.Start(t, teststack.Options{})
		s.Say("🙂é")
		if got := gather(s.Post(path, hello[path], streaming).Events(), deltaPaths[path]); got != "🙂é" {
			t.Errorf("got %q", got)
		}
		if got := gather(s.Post(path, hello[path], streaming, `"max_tokens": 5, "max_output_tokens": 5`).Events(), deltaPaths[path]); got != "🙂\ufffd" {
			t.Errorf("half a character came as %q", got)
		}
	})
	s := testapi.Start(t, teststack.Options{})
	s.Post(chatPath, hello[chatPath], `"max_tokens": 2, "logit_bias": {"169": 100, "111": -100, "107": -100, "257": -100}`).Expect("choices.0.message.content", "\ufffd\ufffd")
}

// Each API's stream, with its events as words, wherever the reply is cut.
var wellFormed = map[string]*regexp.Regexp{
	messagesPath: regexp.MustCompile(`^message_start (content_block_start (content_block_delta )*content_block_stop )*message_delta message_stop $`),
	responsesPath: regexp.MustCompile(`^created in_progress (output_item.added (` +
		`content_part.added (reasoning_text.delta )+reasoning_text.done content_part.done ` +
		`reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done|` +
		`content_part.added (output_text.delta )+output_text.done content_part.done|` +
		`(function_call_arguments.delta )*function_call_arguments.done) output_item.done )*(completed|incomplete) $`),
	chatPath: regexp.MustCompile(`^ +$`),
}

func TestStreamsAreWellFormedHoweverTheyEnd(t *testing.T) {
	testapi.EachAPI(t, func(t *testing.T, path string) {
		s := testapi.Start(t, teststack.Options{})
		s.Say(testapi.Thoughtful)
		for limit := 1; limit <= len(testapi.Thoughtful)+3; limit += 4 {
			request := []string{hello[path], lsTool[path], fmt.Sprintf(`"max_tokens": %d, "max_output_tokens": %d`, limit, limit)}
			a := s.Post(path, append(request, streaming)...)
			words := ""
			for _, event := range a.Events() {
				words += strings.TrimPrefix(event.At("type"), "response.") + " "
			}
			if !wellFormed[path].MatchString(words) || a.Last().At("terrace") == "" || s.Post(path, request...).At("terrace") == "" {
				t.Fatalf("after %d tokens: %s", limit, a.Body)
			}
		}
		_, failed := stalled(t, path, func(s testapi.Stack) { s.Pool.Close() })
		failed.Last().Expect(map[string][]string{
			chatPath: {"error.code", "unavailable"}, messagesPath: {"error.type", "overloaded_error"},
			responsesPath: {"type", "response.failed", "response.error.code", "server_error"},
		}[path]...)
	})
}
