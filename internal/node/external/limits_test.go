package external_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/node/external"
)

const lsAndCat = `{"tools": [{"type": "function", "function": {"name": "ls"}}, {"type": "function", "function": {"name": "cat"}}], `

func TestLimitsReachEachEngineInItsOwnWords(t *testing.T) {
	sglang, vllm := start(t, external.SGLang, "decode"), startVLLM(t)
	for field, want := range map[string][2]string{
		`"guided_regex": "o."`:                             {`"regex":"o."`, `"structured_outputs":{"regex":"o."}`},
		`"structured_outputs": {"choice": ["a.", "ok"]}`:   {`"regex":"(a\\.|ok)"`, `"structured_outputs":{"choice":["a.","ok"]}`},
		`"ebnf": "root ::= x"`:                             {`"ebnf":"root ::= x"`, `"structured_outputs":{"grammar":"root ::= x"}`},
		`"guided_json": {"type": "integer"}`:               {`"schema":{"type":"integer"}`, `"schema":{"type":"integer"}`},
		`"no_stop_trim": true`:                             {`"no_stop_trim":true`, `"include_stop_str_in_output":true`},
		`"thinking_token_budget": 9`:                       {`"custom_params":{"thinking_budget":9}`, `"thinking_token_budget":9`},
		`"custom_params": {"thinking_budget": 9}`:          {`"custom_params":{"thinking_budget":9}`, `"thinking_token_budget":9`},
		`"guided_grammar": "start: x"`:                     {"", `"grammar":"start: x"`},
		`"allowed_token_ids": [1]`:                         {"", `"allowed_token_ids":[1]`},
		`"truncate_prompt_tokens": 5`:                      {"", `"truncate_prompt_tokens":5`},
		`"structured_outputs": {"whitespace_pattern": ""}`: {"", `"whitespace_pattern":""`},
		`"prompt_logprobs": 1`:                             {},
	} {
		for i, s := range []*stack{sglang, vllm} {
			for path, greeting := range greetings {
				if want[i] == "" {
					s.expect(path, "{"+field+", "+greeting, "400 ", strings.Split(field, `"`)[1])
					continue
				}
				s.expect(path, "{"+field+", "+greeting, "200 ")
				has(t, s.engines[0].last(), want[i])
			}
		}
	}
	vllm.expect(chat, lsAndCat+`"tool_choice": "none", `+hello[1:], "200 ")
	has(t, vllm.engines[0].last(), `"tool_choice":"none"`, `"name":"ls"`, `"name":"cat"`)
}

func TestBarredCallsLeaveAllToolsInTheEnginesPrompt(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	const callsCat = `"delta": {"tool_calls": [{"index": 0, "function": {"name": "cat"}}]}, "finish_reason": "tool_calls"`
	for choice, secondTools := range map[string]string{
		`"none"`: "<nil>",
		`{"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "ls"}}]}}`: "[map[function:map[name:ls] type:function]]",
	} {
		body := lsAndCat + `"tool_choice": ` + choice + ", " + hello[1:]
		e.does(func(c *call) {
			c.delta(`"delta": {"content": "Summary."}`)
			c.delta(callsCat)
			c.end(0)
		})
		s.expect(chat, body, `"content":"Summary.","refusal":null}`, `"finish_reason":"stop"`)
		has(t, e.last(), `"name":"ls"`, `"name":"cat"`)
		if len(e.seen()) != 1 || e.last()["tool_choice"] != nil {
			t.Errorf("the engine got %v", e.seen())
		}

		// A model that starts with such a call answers again, without that tool.
		e.does(func(c *call) {
			if !strings.Contains(fmt.Sprint(c.fields["tools"]), "cat") {
				c.say("ok", 0)
				return
			}
			c.delta(`"delta": {"reasoning_content": "Hm."}`)
			c.delta(callsCat)
			c.end(0)
		})
		s.expect(chat, body, `"content":"ok","refusal":null}`)
		if got := fmt.Sprint(e.last()["tools"]); got != secondTools {
			t.Errorf("the second try had the tools %s", got)
		}
	}
}

func TestAnEngineWarmsAPromptAndTellsAFullContext(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	e.does(func(c *call) {
		c.delta(`"text": "ok", "finish_reason": "length"`)
		c.end(0)
	})
	s.expect("/v1/completions", `{"prompt": ["a", "b"], "max_tokens": 0}`, `"index":1,"text":""`, `"length"`, `"completion_tokens":0`)
	has(t, e.last(), `"max_tokens":1`)
	s.expect("/v1/completions", `{"prompt": "a", "echo": true, "logprobs": 1}`, "400 ", "echo")
	s.expect(messagesAPI, `{"max_tokens": 2, `+hello[1:], `"stop_reason":"max_tokens"`)
	s.expect(messagesAPI, `{"max_tokens": 5000, `+hello[1:], `"stop_reason":"model_context_window_exceeded"`)
}

const thinksBriefly = `{"max_tokens": 500, "thinking": {"type": "enabled", "budget_tokens": 9}, `

func TestTheGatewayKeepsABudgetThatSGLangIgnores(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	thinkFor := func(tokens int) {
		e.does(func(c *call) {
			if strings.Contains(fmt.Sprint(c.fields["chat_template_kwargs"]), "enable_thinking:false") {
				c.delta(`"delta": {"reasoning_content": "Again."}`)
				c.say("Quick.", 768)
				return
			}
			for c.tokens < tokens {
				c.delta(`"delta": {"reasoning_content": "m"}`)
			}
			c.say("Slow.", 0)
		})
	}
	// Each piece is two tokens, and an engine may be 64 over.
	stopped := strings.Repeat("m", 37)
	thinkFor(200)
	s.expect(messagesAPI, thinksBriefly+hello[1:], "200 ", `"thinking":"`+stopped+`"`, `"text":"Quick."`, `"stop_reason":"end_turn"`)
	has(t, e.last(), `"enable_thinking":false`, `"thinking":false`, `"max_tokens":426`)
	for _, tools := range []string{"{", lsAndCat + `"tool_choice": "none", `} {
		s.expect(chat, tools+`"thinking_budget": 9, `+hello[1:],
			`"content":"Quick."`, `"reasoning_content":"`+stopped+`"`, `"completion_tokens":78`, `"cached_tokens":0`, `"reasoning_tokens":76`)
	}

	thinkFor(12)
	s.expect(messagesAPI, thinksBriefly+hello[1:], "200 ", `"text":"Slow."`)
	if len(e.seen()) != 1 {
		t.Errorf("an engine that kept the budget got %v", e.seen())
	}
}

func TestVLLMsRefusalsOfABudgetAndOfALongPromptWithImages(t *testing.T) {
	s := startVLLM(t)
	e := s.engines[0]
	e.does(func(c *call) {
		if c.fields["thinking_token_budget"] != nil {
			c.event(`{"error": {"code": 400, "message": "thinking_token_budget is set but reasoning_config is not configured."}}`)
			return
		}
		c.say("ok", 0)
	})
	s.expect(messagesAPI, thinksBriefly+hello[1:], "200 ", `"text":"ok"`)

	e.count.Store(contextLength + 1)
	e.does(func(c *call) {
		if !strings.Contains(fmt.Sprint(c.fields["messages"]), "image_url") {
			c.say("blind", 0)
			return
		}
		c.w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprint(c.w, `{"message": "The prompt is longer than the maximum model length of 2000. For image inputs, it depends on their number."}`)
	})
	s.expect(chat, `{"messages": [{"role": "user", "content": [`+imagePart+`]}]}`, "400 ", "context_length_exceeded")
}

const imagePart = `{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}`

func TestAnImageInTheStartOfAReplyIsOmitted(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	s.expect(chat, `{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "prefix": true, "content": [`+imagePart+`]}]}`, "200 ")
	has(t, s.engines[0].last(), `"continue_final_message":true`, "[image omitted")
}

func TestTheOrderOfAToolsKeysDoesNotReachTheEngine(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	var sent []string
	for _, function := range []string{
		`"name": "ls", "parameters": {"type": "object", "properties": {"path": {"type": "string", "description": "Where"}}}`,
		`"parameters": {"properties": {"path": {"description": "Where", "type": "string"}}, "type": "object"}, "name": "ls"`,
	} {
		s.expect(chat, `{"tools": [{"type": "function", "function": {`+function+`}}], `+hello[1:], "200 ")
		var body struct{ Tools json.RawMessage }
		if err := json.Unmarshal(*s.engines[0].lastBody.Load(), &body); err != nil {
			t.Fatal(err)
		}
		sent = append(sent, string(body.Tools))
	}
	has(t, sent[0], `"Where"`)
	if sent[0] != sent[1] {
		t.Errorf("the engine got %s and then %s", sent[0], sent[1])
	}
}
