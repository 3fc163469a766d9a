package apitest_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const chatContent = "choices.0.message.content"

func TestMediaAnywhereInAChatBecomesAPlaceholder(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	for _, role := range []string{"system", "user", "assistant", "tool"} {
		prompt := s.Render(chatPath, `"messages": [{"role": "`+role+`", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
			{"type": "input_audio"}, {"type": "file"}, {"type": "video_url"}]}, {"role": "user", "content": "Go on."}]`)
		testapi.ExpectIn(t, prompt, infer.Omitted("image"), infer.Omitted("audio"), infer.Omitted("file"), infer.Omitted("video"), "cannot see", "Go on.")
	}
}

func TestAChatWithToolChoiceNoneKeepsItsToolsCachedAndCallsNone(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say("<tool_call>\n{\"name\": \"ls\", \"arguments\": {}}\n</tool_call>")
	before := s.Render(chatPath, hello[chatPath], lsTool[chatPath])
	for _, choice := range []string{`"none"`, `{"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}`} {
		a := s.Post(chatPath, hello[chatPath], lsTool[chatPath], `"max_tokens": 80, "tool_choice": `+choice)
		a.Expect("choices.0.message.role", "assistant", "choices.0.message.tool_calls", "", "terrace.miss_reason", "none")
		if !strings.HasPrefix(s.Prompt(), before) {
			t.Errorf("the prompt became %q", s.Prompt())
		}
	}
}

func TestTheEnginesConstraintsHoldInEveryAPI(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say("maybe")
	texts := map[string]string{chatPath: chatContent, messagesPath: "content.0.text", responsesPath: "output.0.content.0.text"}
	for path, text := range texts {
		for field, want := range map[string]string{
			`"regex": "no"`: "no", `"guided_regex": "no"`: "no", `"structured_outputs": {"regex": "no"}`: "no",
			`"guided_choice": ["yes", "may"]`: "may", `"structured_outputs": {"choice": ["yes", "may"]}`: "may",
			`"ebnf": "root ::= \"no\""`: "no", `"guided_grammar": "start: \"no\""`: "no",
			`"guided_json": {"const": 7}`: "7", `"json_schema": "{\"const\": 7}"`: "7", `"structured_outputs": {"json": {"const": 7}}`: "7",
			`"stop": "yb", "include_stop_str_in_output": true`: "mayb",
		} {
			s.Post(path, hello[path], field).Expect(text, want)
		}
		for _, field := range []string{
			`"lora_path": "sql"`, `"bad_words": ["a"]`, `"guided_choice": []`, `"regex": "a", "ebnf": "root ::= \"a\""`,
			`"priority": 1.5`, `"priority": "high"`, `"priority": 9223372036854775808`,
		} {
			name := strings.Split(field, `"`)[1]
			if a := s.Post(path, hello[path], field); a.Status != http.StatusBadRequest || !strings.Contains(a.At("error.message"), name) {
				t.Errorf("%s in %s: got %d %s", field, path, a.Status, a.Body)
			}
		}
		s.Post(path, hello[path], `"lora_path": null, "bad_words": [ ], "use_beam_search": false, "n": 1.0, "priority": 1`).Expect(text, "maybe")
		for _, priority := range []string{"null", "-2.0", "-9223372036854775808"} {
			s.Post(path, hello[path], `"priority": `+priority).Expect(text, "maybe")
		}
	}
	s.Post(chatPath, hello[chatPath], `"response_format": {"type": "json_object", "schema": {"const": 7}}`).Expect(chatContent, "7")
}

func TestAChatCanContinueItsLastMessageOrOpenNoReply(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const begun = `"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "Once"%s}]%s`
	for fields, end := range map[string]string{
		fmt.Sprintf(begun, "", `, "continue_final_message": true, "add_generation_prompt": false`): generation + "Once",
		fmt.Sprintf(begun, `, "prefix": true`, ""):                                                 generation + "Once",
		fmt.Sprintf(begun, "", `, "add_generation_prompt": false`):                                 "Once<|im_end|>\n",
		hello[chatPath] + `, "truncate_prompt_tokens": 4`:                                          "ant\n",
	} {
		if got := s.Render(chatPath, fields); !strings.HasSuffix(got, end) || end == "ant\n" && got != end {
			t.Errorf("%s gives %q", fields, got)
		}
	}
	s.Post(chatPath, hello[chatPath], `"continue_final_message": true`).Expect("error.param", "continue_final_message")
}

func TestCustomToolsAndLegacyFunctionsAreCalledInTheirOwnForms(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const reply = "<tool_call>\n{\"name\": \"sh\", \"arguments\": {\"input\": \"echo \\\"<a>\\\"\"}}\n</tool_call>"
	s.Say(reply)
	for tools, c := range map[string]struct{ path, want, finish, result string }{
		`"tools": [{"type": "custom", "custom": {"name": "sh"}}]`: {"tool_calls.0.custom.input", `echo "<a>"`, "tool_calls", "tool"},
		`"functions": [{"name": "sh"}]`:                           {"function_call.arguments", `{"input": "echo \"<a>\""}`, "function_call", "function"},
	} {
		stream := s.Post(chatPath, hello[chatPath], tools, streaming)
		stream.Last().Expect("choices.0.finish_reason", c.finish)
		if got := gather(stream.Events(), "choices.0.delta."+c.path); got != c.want {
			t.Errorf("%s streams %q", tools, got)
		}
		message := s.Post(chatPath, hello[chatPath], tools).Expect("choices.0.message."+c.path, c.want, "choices.0.finish_reason", c.finish).At("choices.0.message")
		before := s.Prompt()
		next := s.Render(chatPath, tools, `"messages": [{"role": "user", "content": "hi"}, `+message+`, {"role": "`+c.result+`", "content": "a"}]`)
		testapi.ExpectIn(t, next, before+reply)
	}
}

func TestSeveralPromptsAreEchoedWithLogprobsAsLMEvalReadsThem(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const path = "/v1/completions"
	a := s.Post(path, `"prompt": [[97, 98], [99, 100, 34]], "echo": true, "logprobs": 1, "max_tokens": 1, "temperature": 0, "seed": 1234`)
	a.Expect("choices.0.text", "abo", "choices.1.index", "1", "choices.1.logprobs.tokens", `["c","d","\"","o"]`, "choices.1.logprobs.text_offset", "[0,1,2,3]",
		"choices.1.logprobs.token_logprobs", "[null,-60,-30,"+a.At("choices.1.logprobs.token_logprobs.3")+"]",
		"choices.1.logprobs.top_logprobs.1.d", "-60", "usage.prompt_tokens", "5", "usage.completion_tokens", "2")

	const scored = `"prompt": ["ab", "cd"], "echo": true, "logprobs": 0, "max_tokens": 0`
	s.Post(path, scored).Expect("choices.1.text", "cd", "choices.1.logprobs.token_logprobs", "[null,-60]", "choices.1.finish_reason", "length", "usage.completion_tokens", "0")
	if got := gather(s.Post(path, scored, streaming).Events(), "choices.0.logprobs.token_logprobs"); got != "[null,-60]null[null,-60]null" && got != "[null,-60][null,-60]" {
		t.Errorf("the stream has %s", got)
	}
	s.Post(path, `"prompt": "abc", "echo": true, "truncate_prompt_tokens": 2`).Expect("choices.0.text", "bcok")
}

func TestPromptLogprobsAndTokenIDsHaveVLLMsShape(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Post("/v1/completions", `"prompt": "a}", "prompt_logprobs": 1, "return_token_ids": true`).Expect(
		"choices.0.prompt_logprobs.1.125.logprob", "-30", "choices.0.prompt_logprobs.1.125.decoded_token", "}", "choices.0.prompt_logprobs.1.257.rank", "1",
		"choices.0.prompt_token_ids", "[97,125]", "choices.0.token_ids", "[111,107,257]", "choices.0.logprobs.tokens", "")
	ids := s.Post("/tokenize", hello[chatPath]).At("tokens")
	s.Post(chatPath, hello[chatPath], `"prompt_logprobs": 0, "return_token_ids": true, "logprobs": true, "return_tokens_as_token_ids": true`).Expect(
		"prompt_token_ids", ids, "prompt_logprobs.1.117.decoded_token", "u", "choices.0.logprobs.content.0.token", "token_id:111")
}
