package external_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/node/external"
	"github.com/terrace-kv/terrace/kvstore/miss"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	messagesAPI, responsesAPI = "/v1/messages", "/v1/responses"
	png                       = "data:image/png;base64,AAAA"
)

// greetings has a body for each API, without its opening brace.
var greetings = map[string]string{chat: hello[1:], messagesAPI: hello[1:], responsesAPI: `"input": "hi"}`}

// startVLLM has an engine whose connector tells of each request, so that none waits for that.
func startVLLM(t *testing.T) *stack {
	s := start(t, external.VLLM, "decode")
	s.engines[0].does(func(c *call) {
		s.tell(c, &pb.Started{MissReason: miss.Cold}, false)
		c.say("ok", 0)
	})
	return s
}

func TestTheEnginesOwnFieldsReachItInEveryAPI(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	const schema = `{"type": "object", "properties": {}, "additionalProperties": false}`
	for path, own := range map[string]string{
		chat:         `"reasoning_effort": "xhigh", "tools": [{"type": "function", "function": {"name": "run", "strict": true, "parameters": ` + schema + `}}]`,
		messagesAPI:  `"thinking": {"type": "adaptive"}, "output_config": {"effort": "xhigh"}, "tools": [{"name": "run", "strict": true, "input_schema": ` + schema + `}]`,
		responsesAPI: `"reasoning": {"effort": "xhigh"}, "tools": [{"type": "function", "name": "run", "strict": true, "parameters": ` + schema + `}]`,
	} {
		s.expect(path, `{"priority": 3, "regex": "o.", "min_tokens": 2, "min_p": 0.5, "rid": "mine", "unheard_of": 1, `+own+", "+greetings[path], "200 ")
		got := e.last()
		has(t, got, `"thinking":true`, `"min_p":0.5,"min_tokens":2,`, `"priority":3,"reasoning_effort":"xhigh","regex":"o."`, `"strict":true`)
		if got["rid"] != nil || got["unheard_of"] != nil || got["thinking"] != nil {
			t.Errorf("%s: the engine got %v", path, got)
		}
		for _, name := range []string{"kv_transfer_params", "bootstrap_host", "input_ids", "custom_logit_processor", "return_hidden_states", "bad_words"} {
			s.expect(path, `{"`+name+`": "x", `+greetings[path], "400 ", name)
		}
		s.expect(path, `{"bootstrap_host": null, "return_token_ids": false, "vllm_xargs": {}, "include_reasoning": true, `+greetings[path], "200 ")
	}
	s.expect(chat, `{"response_format": {"type": "structural_tag", "format": {"type": "any_text"}}, `+hello[1:], "200 ")
	has(t, e.last(), `"response_format":{"format":{"type":"any_text"},"type":"structural_tag"}`)

	s = startVLLM(t)
	s.expect(chat, `{"structured_outputs": {"regex": "o."}, `+hello[1:], "200 ")
	has(t, s.engines[0].last(), `"structured_outputs":{"regex":"o."}`)
	s.expect(chat, `{"stop_regex": "o.", `+hello[1:], "400 ", "stop_regex is not a field of vllm's chat completions")
}

func TestAnAdapterHasItsOwnCache(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	s.expect(chat, `{"model": "gpt-5", `+hello[1:], "200 ")
	if got := e.last(); got["lora_path"] != nil || got["cache_salt"] != nil {
		t.Errorf("the engine got %v", got)
	}
	salts := map[any]bool{}
	for _, naming := range []string{`"lora_path": "sql"`, `"model": "sql"`, `"model": "ours:sql"`} {
		s.expect(responsesAPI, "{"+naming+", "+greetings[responsesAPI], "200 ")
		has(t, e.last(), `"lora_path":"sql"`, `"model":"theirs"`)
		salts[e.last()["cache_salt"]] = true
	}
	s.expect(chat, `{"extra_key": "sql", `+hello[1:], "200 ")
	salts[e.last()["cache_salt"]] = true
	if len(salts) != 2 || salts[nil] || e.last()["extra_key"] != nil {
		t.Errorf("got the salts %v", salts)
	}
	has(t, s.ask("key-a", chat, `{"model": "sql", `+hello[1:]), "200 ")
	if salts[e.last()["cache_salt"]] {
		t.Error("two tenants share an adapter's salt")
	}
	s.expect(chat, `{"lora_path": "adapters/other", `+hello[1:], "400 ", "no LoRA adapter named")
	s.expect(chat, `{"model": "ours:typo", `+hello[1:], "400 ", "no LoRA adapter named")
	s.expect(chat, `{"lora_path": ["sql"], `+hello[1:], "400 ", "lora_path must be")

	s = startVLLM(t)
	s.expect(chat, `{"lora_path": "sql", `+hello[1:], "200 ")
	if got := s.engines[0].last(); got["model"] != "sql" || got["lora_path"] != nil {
		t.Errorf("vLLM got %v", got)
	}
}

// withImage has each API's body with an image between two texts, and with one in a tool's result.
func withImage(url string) (asked, result map[string]string) {
	source := `{"type": "url", "url": "` + url + `"}`
	if data, ok := strings.CutPrefix(url, "data:image/png;base64,"); ok {
		source = `{"type": "base64", "media_type": "image/png", "data": "` + data + `"}`
	}
	between := func(image string) string {
		return `[{"type": "text", "text": "a"}, ` + image + `, {"type": "text", "text": "b"}]`
	}
	chatParts := between(`{"type": "image_url", "image_url": {"url": "` + url + `"}}`)
	blocks := between(`{"type": "image", "source": ` + source + `}`)
	items := between(`{"type": "input_image", "image_url": "` + url + `", "detail": "auto"}`)
	asked = map[string]string{
		chat:         `{"messages": [{"role": "user", "content": ` + chatParts + `}]}`,
		messagesAPI:  `{"messages": [{"role": "user", "content": ` + blocks + `}]}`,
		responsesAPI: `{"input": [{"role": "user", "content": ` + items + `}]}`,
	}
	result = map[string]string{
		chat:         `{"messages": [{"role": "tool", "tool_call_id": "t", "content": ` + chatParts + `}]}`,
		messagesAPI:  `{"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": ` + blocks + `}]}]}`,
		responsesAPI: `{"input": [{"type": "function_call_output", "call_id": "t", "output": ` + items + `}]}`,
	}
	return asked, result
}

func TestImagesReachTheEngineInTheirPlace(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	const parts = `"content":[{"text":"a","type":"text"},{"image_url":{"url":"` + png + `"},"type":"image_url"},{"text":"b","type":"text"}]`
	asked, result := withImage(png)
	for path := range asked {
		s.expect(path, asked[path], "200 ")
		has(t, e.last(), parts+`,"role":"user"`)
		s.expect(path, result[path], "200 ")
		has(t, e.last(), parts+`,"role":"tool"`)
	}
	s.expect(chat, strings.Replace(asked[chat], `"url":`, `"detail": "low", "max_dynamic_patch": 6, "url":`, 1), "200 ")
	has(t, e.last(), `{"detail":"low","max_dynamic_patch":6,"url":`)
	_, id, _ := strings.Cut(s.ask("plain", responsesAPI, asked[responsesAPI]), `"id":"`)
	id, _, _ = strings.Cut(id, `"`)
	s.expect(responsesAPI, `{"input": "And?", "previous_response_id": "`+id+`"}`, "200 ")
	has(t, e.last(), parts, "And?")

	for _, url := range []string{"https://images.invalid/a.png", "file:///a.png", "a.png", png + "/../a.png", ""} {
		asked, result := withImage(url)
		for path := range asked {
			s.expect(path, asked[path], "200 ")
			has(t, e.last(), `"content":"a`, "[image omitted: links and files are not fetched")
			s.expect(path, result[path], "200 ")
			has(t, e.last(), `"content":"a`, "[image omitted")
		}
	}

	e.does(func(c *call) {
		if !strings.Contains(fmt.Sprint(c.fields), png) {
			c.say("blind", 0)
			return
		}
		c.w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprint(c.w, `{"message": "Model only supports text input; received unsupported content type 'image_url'."}`)
	})
	for path := range asked {
		s.expect(path, asked[path], "200 ", "blind")
		has(t, e.last(), "[image omitted: this model reads only text")
	}
	s.expect(messagesAPI, result[messagesAPI], "200 ", "blind")
	has(t, e.last(), `"content":"a\n\n[image omitted: this model reads only text, so you cannot see it]\n\nb"`)

	for _, refusal := range []string{"Image count 5 exceeds limit 4 per request.", "Error while loading data AAAA: truncated"} {
		e.does(func(c *call) {
			if strings.Contains(fmt.Sprint(c.fields), png) {
				c.w.WriteHeader(http.StatusBadRequest)
				_, _ = fmt.Fprintf(c.w, `{"message": %q}`, refusal)
				return
			}
			c.say("blind", 0)
		})
		s.expect(messagesAPI, asked[messagesAPI], "200 ", "blind")
		s.expect(messagesAPI, result[messagesAPI], "200 ", "blind")
		has(t, e.last(), "[image omitted: the engine refused")
	}
}

func TestRoutingTellsImagesAndAdaptersApart(t *testing.T) {
	s := start(t, external.SGLang, "prefill", "decode")
	for _, e := range s.engines {
		e.does(func(c *call) { c.say("ok", promptTokens) })
	}
	first, _ := withImage(png)
	second, _ := withImage(png + "BBBB")
	// Only a prompt that is new to the router goes to the prefill node.
	for i, step := range []struct {
		body     string
		prefills int
	}{{first[chat], 1}, {first[chat], 1}, {second[chat], 2}, {`{"model": "sql", "min_tokens": 2, ` + second[chat][1:], 3}} {
		s.expect(chat, step.body, "200 ")
		if got := len(s.engines[0].seen()); got != step.prefills {
			t.Fatalf("after step %d there were %d prefills", i, got)
		}
	}
	if got := s.engines[0].last(); got["lora_path"] != "sql" || got["min_tokens"] != nil {
		t.Errorf("the prefill engine got %v", got)
	}
}

func TestLogprobsComeBack(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	const rest = `"finish_reason": "stop", "logprobs": {"content": [` +
		`{"token": "a", "bytes": null, "logprob": -0.5, "top_logprobs": [{"token": "?", "bytes": [195], "logprob": null}]},` +
		`{"token": "é", "bytes": [195, 169], "logprob": -1, "top_logprobs": []}]}`
	e.does(func(c *call) {
		if c.fields["stream"] == false {
			_, _ = fmt.Fprintf(c.w, `{"choices": [{"message": {"content": "aé"}, %s}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}`, rest)
			return
		}
		c.delta(`"delta": {"content": "aé"}, ` + rest)
		c.end(0)
	})
	for _, stream := range []string{`{"stream": false, `, `{"stream": true, `} {
		s.expect(chat, stream+`"logprobs": true, "top_logprobs": 1, `+hello[1:],
			`{"token":"a","logprob":-0.5,"bytes":[97]`, `{"token":"\\xc3","logprob":-9999,"bytes":[195]}`, `{"token":"é","logprob":-1`)
		has(t, e.last(), `"logprobs":true`, strings.ReplaceAll(stream[1:], " ", ""), `"top_logprobs":1`)
		s.expect(responsesAPI, stream+`"include": ["message.output_text.logprobs"], "input": "hi"}`, `{"token":"a","logprob":-0.5,"bytes":[97]`, `"bytes":[195,169]`)
		has(t, e.last(), `"logprobs":true`, `"top_logprobs":0`)
	}
	e.does(func(c *call) {
		c.delta(`"text": "éb", "finish_reason": "stop", "logprobs": {"tokens": ["é", "b"], "token_logprobs": [-1, -2], "top_logprobs": [{"x": -0.5}, null]}`)
		c.end(0)
	})
	s.expect("/v1/completions", `{"prompt": "a", "logprobs": 1}`, `"tokens":["é","b"],"token_logprobs":[-1,-2],"top_logprobs":[{"x":-0.5,"é":-1},{"b":-2}],"text_offset":[0,1]`)
	has(t, e.last(), `"logprobs":1`)
}

func TestANestedToolHasANameThatEveryEngineTakes(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	s.engines[0].does(func(c *call) {
		c.delta(`"delta": {"tool_calls": [{"index": 0, "function": {"name": "git__log"}}]}, "finish_reason": "tool_calls"`)
		c.end(0)
	})
	const tools = `[{"type": "namespace", "name": "git", "tools": [{"type": "function", "name": "log"}]}]`
	s.expect(responsesAPI, `{"input": "hi", "tools": `+tools+`}`, "200 ", `"name":"log","namespace":"git"`)
	has(t, s.engines[0].last(), `"name":"git__log"`)
}

func TestAFormatLeavesTheModelFreeToCallATool(t *testing.T) {
	s := start(t, external.SGLang, "decode")
	e := s.engines[0]
	const body = `{"response_format": {"type": "json_object"}, "tools": [{"type": "function", "function": {"name": "run"}}], "messages": [{"role": "user", "content": "hi"}]}`
	script := func(free func(*call)) {
		e.does(func(c *call) {
			if c.fields["response_format"] != nil {
				c.say("{}", 768)
				return
			}
			c.delta(`"delta": {"reasoning_content": "Hm.", "content": "Prose."}`)
			free(c)
			c.end(0)
		})
	}
	script(func(c *call) {
		c.delta(`"delta": {"tool_calls": [{"index": 0, "function": {"name": "run"}}]}, "finish_reason": "tool_calls"`)
	})
	s.expect(chat, body, `"content":null`, `"Hm."`, `"name":"run"`, `"finish_reason":"tool_calls"`)
	if len(e.seen()) != 1 {
		t.Errorf("the engine got %v", e.seen())
	}
	script(func(c *call) { c.delta(`"finish_reason": "stop"`) })
	s.expect(chat, body, `"content":"{}","refusal":null}`, `"completion_tokens":2`, `"cached_tokens":0`)
}
