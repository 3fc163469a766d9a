package apitest_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestToolsThatArriveLaterKeepThePrefix(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say("<tool_call>\n{\"name\": \"lint\", \"arguments\": {}}\n</tool_call>")
	const find, lint = `{"name": "find", "input_schema": {}}`, `{"name": "lint", "description": "Checks code.", "defer_loading": true, "input_schema": {}}`
	before := s.Render(messagesPath, `"tools": [`+find+`, {"type": "web_search_20250305", "name": "web_search"}]`, hello[messagesPath])
	s.Post(messagesPath, `"tools": [`+lint+`,`+find+`]`, `"messages": [{"role": "user", "content": "hi"},
		{"role": "assistant", "content": [{"type": "redacted_thinking"}, {"type": "tool_use", "id": "1", "name": "find", "input": {"z": 1, "a": 2}}]},
		{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "lint"}, {"type": "image"}]},
			{"type": "text", "text": "<system-reminder>Hurry.</system-reminder>"}]}]`).Expect("content.0.name", "lint")
	testapi.ExpectIn(t, s.Prompt(), before+"<tool_call>\n"+`{"name": "find", "arguments": {"z": 1, "a": 2}}`, "Checks code.",
		"[image omitted: this model reads only text, so you cannot see it]\n\n<system-reminder>Hurry.</system-reminder>\n</tool_response>")

	added := func(name string) string {
		return `{"type": "additional_tools", "tools": [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "` + name + `"}]}]}`
	}
	input := `"input": [` + added("find") + `, {"role": "developer", "content": "Rules."}, {"id": "%s", "role": "user", "content": "hi"}%s]`
	before = s.Render(responsesPath, fmt.Sprintf(input, "a", ""))
	s.Post(responsesPath, fmt.Sprintf(input, "b", `, {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, `+added("lint"))).
		Expect("output.0.type", "custom_tool_call", "output.0.namespace", "")
	testapi.ExpectIn(t, s.Prompt(), before+"<think>\nHm.\n</think>", `"name": "find"`, `"name": "lint"`)
}

func TestCodexFindsToolsAndTalksToItsAgents(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const tools, reply = `"tools": [{"type": "tool_search", "execution": "client"}]`, "<tool_call>\n{\"name\": \"tool_search\", \"arguments\": {\"query\": \"git\"}}\n</tool_call>"
	const task = `{"type": "agent_message", "content": [{"type": "input_text", "text": "Task:"}, {"type": "encrypted_content", "encrypted_content": "Log."}]}`
	s.Say(reply)
	call := s.Post(responsesPath, tools, `"input": [`+task+`]`, streaming).Last().
		Expect("response.output.0.type", "tool_search_call", "response.output.0.arguments.query", "git").At("response.output.0")
	before := s.Prompt()
	testapi.ExpectIn(t, s.Render(responsesPath, tools, `"input": [`+task+`,`+call+`,
		{"type": "tool_search_output", "execution": "client", "tools": [{"type": "function", "name": "git"}]}]`),
		"Task:\n\nLog.", before+reply+"<|im_end|>\n<|im_start|>tool\n<tool_response>\nYou can now call")
}

func TestSearchResultsAreText(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	found := func(text string) string {
		return `{"type": "search_result", "source": "wiki", "content": [{"type": "text", "text": "` + text + `"}]}`
	}
	testapi.ExpectIn(t, s.Render(messagesPath, `"tools": [{"type": "tool_search_tool_regex_1"}, {"name": "lint", "defer_loading": true}]`,
		`"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [`+found("One.")+`]}, `+found("Two.")+`]}]`),
		"wiki\n\nOne.", "wiki\n\nTwo.", `"name": "lint"`)
}

func TestALastAssistantMessageStartsTheReply(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	if got := s.Render(messagesPath, `"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "{\"a\":"}]`); !strings.HasSuffix(got, generation+`{"a":`) {
		t.Errorf("got %q", got)
	}
}

func TestEachFormOfCallIsParsedAndCanBeRequired(t *testing.T) {
	const tools = `"tools": [{"name": "go", "input_schema": {"$defs": {"n": {"type": "integer"}}, "required": ["city", "days"], "properties": {
		"city": {"enum": ["Oslo"]}, "note": {"type": "string"}, "days": {"$ref": "#/$defs/n"}}}}]`
	const arguments = `{"city": "%s", "days": 3, "note": "7"}`
	for name, c := range map[string]struct {
		chat.Options
		reply string
	}{
		"thinking": {reply: "<think>\nHm.\n</think>\n\n<tool_call>\n{\"name\": \"go\", \"arguments\": " + arguments + "}\n</tool_call>"},
		"headers":  {chat.Options{Calls: parse.Llama}, `{"name": "go", "parameters": ` + arguments + "}"},
		"parameters": {reply: "Hm.\n</think>\n\n<tool_call>\n<function=go>\n<parameter=city>\n%s\n</parameter>\n<parameter=days>\n3\n</parameter>\n" +
			"<parameter=note>\n7\n</parameter>\n</function>\n</tool_call>"},
	} {
		t.Run(name, func(t *testing.T) {
			s := testapi.WithTemplate(t, name, c.Options)
			call := "content.1"
			if name == "headers" {
				call = "content.0"
			}
			for choice, city := range map[string]string{`{"type": "auto"}`: "Rome", `{"type": "tool", "name": "go"}`: "Oslo"} {
				s.Say(fmt.Sprintf(c.reply, "Rome"))
				a := s.Post(messagesPath, hello[messagesPath], tools, `"thinking": {"type": "adaptive"}`, `"tool_choice": `+choice).
					Expect("stop_reason", "tool_use", call+".input", `{"city":"`+city+`","days":3,"note":"7"}`)
				if name != "headers" {
					a.Expect("content.0.thinking", "Hm.")
				}
			}
		})
	}
}

func TestThinkingFollowsEachAPIsSwitch(t *testing.T) {
	s := testapi.WithTemplate(t, "thinking", chat.Options{})
	for _, c := range []struct {
		path, field string
		on          bool
	}{
		{messagesPath, `"thinking": null`, false}, {messagesPath, `"thinking": {"type": "disabled"}`, false}, {messagesPath, `"thinking": {"type": "enabled"}`, true},
		{chatPath, `"reasoning_effort": null`, true}, {chatPath, `"reasoning_effort": "none"`, false},
		{chatPath, `"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": false}`, false},
		{responsesPath, `"reasoning": {"effort": "low"}`, true}, {responsesPath, `"reasoning": {"effort": "none"}`, false},
	} {
		if got := s.Render(c.path, hello[c.path], c.field); strings.HasSuffix(got, generation) != c.on {
			t.Errorf("%s gives %q", c.field, got)
		}
	}
}

func TestAModelThatStopsInsideItsReasoningIsMadeToAnswer(t *testing.T) {
	s := testapi.WithTemplate(t, "dated", chat.Options{})
	thought := "<think>\nIt is 17."
	s.Script(func(prompt string) string {
		if strings.HasSuffix(prompt, thought+"\n</think>") {
			return "\n17 degrees."
		}
		return thought
	})
	const text, reasoning = "choices.0.message.content", "choices.0.message.reasoning_content"
	s.Post(chatPath, hello[chatPath], lsTool[chatPath]).Expect(reasoning, "It is 17.", text, "17 degrees.", "choices.0.finish_reason", "stop",
		"usage.completion_tokens", fmt.Sprint(len(thought+"\n</think>\n17 degrees.")+1))

	// These end where the model stops: no tools, logprobs, no room for more, and the client's own stop token.
	s.Post(chatPath, hello[chatPath]).Expect(reasoning, "It is 17.", text, "")
	s.Post(chatPath, hello[chatPath], lsTool[chatPath], `"logprobs": true`).Expect(reasoning, "It is 17.", text, "")
	s.Post(chatPath, hello[chatPath], lsTool[chatPath], fmt.Sprint(`"max_tokens": `, len(thought+"\n</think>"))).Expect(reasoning, "It is 17.", text, "")
	s.Post(chatPath, hello[chatPath], lsTool[chatPath], `"stop_token_ids": [55]`).Expect(reasoning, "It is 1", text, "")

	thought = "<think>\nI will look.\n<tool_call>\n{\"name\": \"ls\"}\n</tool_call>"
	s.Post(chatPath, hello[chatPath], lsTool[chatPath]).Expect("choices.0.message.tool_calls.0.function.name", "ls")
}

func TestChoicesDifferButRepeatUnderASeed(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	request := []string{hello[chatPath], `"n": 2, "seed": 1, "temperature": 1, "max_tokens": 30, "logit_bias": {"97": 100, "98": 100}`}
	a := s.Post(chatPath, request...)
	s.Post(chatPath, request...).Expect("choices", a.At("choices"))
	if a.At("choices.0.message") == a.At("choices.1.message") {
		t.Errorf("got %s", a.Body)
	}
}

func TestTokenRoutes(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Post("/tokenize", `"prompt": "é<|im_end|>"`).Expect("count", "3", "tokens", "[195,169,257]", "max_model_len", "16384")
	s.Post("/tokenize", `"prompt": ""`).Expect("tokens", "[]")
	s.Post("/detokenize", `"tokens": [195, 169, 257]`).Expect("prompt", "é<|im_end|>")
	prompt := s.Render(chatPath, hello[chatPath], lsTool[chatPath])
	s.Post("/detokenize", `"tokens": `+s.Post("/tokenize", hello[chatPath], lsTool[chatPath]).At("tokens")).Expect("prompt", prompt)
	s.Post("/tokenize", hello[chatPath], `"add_generation_prompt": false`).Expect("count", "10")
}

func TestRefusalsNameTheField(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	for _, c := range [][3]string{
		{messagesPath, `"messages": []`, "messages must be"},
		{messagesPath, `"messages": [{"role": "tool"}]`, "messages[0].role"},
		{messagesPath, `"messages": [{"role": "user", "content": 7}]`, "content has a number"},
		{messagesPath, hello[messagesPath] + `, "stop_sequences": [""]`, "stop_sequences strings"},
		{messagesPath, hello[messagesPath] + `, "tool_choice": {"type": "tool", "name": "x"}`, "not in tools"},
		{messagesPath, hello[messagesPath] + `, "tools": [{}]`, "tools[0].name"},
		{messagesPath, `"messages": [{"role": "user"}, {"role": "assistant", "content": "{"}], "tool_choice": {"type": "any"}, ` + lsTool[messagesPath], "has begun"},
		{responsesPath, `"instructions": "x"`, "input must be"},
		{responsesPath, `"input": [{"type": "unheard_of"}]`, "input[0] has type"},
		{responsesPath, hello[responsesPath] + `, "background": true`, "background is not supported"},
		{responsesPath, hello[responsesPath] + `, "tools": [{"type": "function", "function": {"name": "x"}}]`, "needs a name"},
		{responsesPath, hello[responsesPath] + `, "tool_choice": ["x"]`, "tool_choice must be"},
		{responsesPath, `"tools": [{"type": "namespace", "name": "` + strings.Repeat("n", 300) + `", "tools": [{"type": "custom"}]}]`, "names of 256 bytes"},
		{"/tokenize", `"model": "x"`, "prompt or messages"},
		{"/detokenize", `"tokens": [300]`, "outside the vocabulary"},
	} {
		if a := s.Post(c[0], c[1]); a.Status != http.StatusBadRequest || !strings.Contains(a.At("error.message"), c[2]) {
			t.Errorf("%s: got %d %s", c[1], a.Status, a.Body)
		}
	}
}

// TERRACE_TEST_REQUESTS is a folder of bodies, such as those recorded from a client.
func TestRecordedBodiesAreServed(t *testing.T) {
	dir := os.Getenv("TERRACE_TEST_REQUESTS")
	if dir == "" {
		t.Skip("needs a folder of messages-*.json and responses-*.json")
	}
	s := testapi.Start(t, teststack.Options{Context: 1 << 18})
	before := ""
	files, _ := filepath.Glob(filepath.Join(dir, "*-*.json"))
	for _, file := range files {
		body, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		api, name, _ := strings.Cut(filepath.Base(file), "-")
		text := strings.TrimSpace(string(body))
		prompt := s.Render("/v1/"+api, text[1:len(text)-1])
		t.Logf("%s:\n%s", file, prompt)
		if strings.HasPrefix(name, "turn") && !strings.HasPrefix(prompt, before) {
			t.Errorf("%s does not extend the turn before it", file)
		}
		before = prompt
	}
	if len(files) == 0 {
		t.Error("there are none")
	}
}
