package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool/route"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestParametersReachTheNode(t *testing.T) {
	s, n := single(t, says("a"))
	s.post(textPath, `{"prompt":[1,2],"temperature":0.5,"top_p":0.25,"top_k":4e1,"min_p":0.125,"presence_penalty":-1,
		"frequency_penalty":2,"repetition_penalty":1.5,"logit_bias":{"7":-100},"seed":-9007199254740993,"logprobs":0,
		"stop_token_ids":[9],"cache_salt":"s","max_tokens":1e30,"n":1,"response_format":{"type":"text"}}`)
	want := &pb.Start{
		Prompt:    &pb.Prompt{Input: &pb.Prompt_Tokens{Tokens: &pb.TokenIds{Ids: []int32{1, 2}}}, CacheSalt: "s"},
		MaxTokens: testContext - 2, StopTokens: []int32{eos, 9},
		Sampling: &pb.Sampling{
			Temperature:       0.5,
			TopP:              0.25,
			TopK:              40,
			MinP:              0.125,
			PresencePenalty:   -1,
			FrequencyPenalty:  2,
			RepetitionPenalty: 1.5,
			LogitBias:         map[int32]float32{7: -100},
			Seed:              1<<64 - 9007199254740993,
			TopLogprobs:       new(uint32(0)),
		},
	}
	want.Prompt.Marks = route.NewPrompt("", "s", []int32{1, 2}).Marks()
	if got := <-n.starts; !proto.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}

	s.post(textPath, `{"prompt":"x","ignore_eos":true,"top_k":-1,"top_p":1,"seed":null}`)
	s.post(chatPath, `{`+hello+`,"top_p":0,"temperature":1e-40}`)
	s.post(chatPath, `{`+hello+`,"max_tokens":9,"max_completion_tokens":5}`)
	a, b, c := <-n.starts, <-n.starts, <-n.starts
	if a.MaxTokens != 16 || len(a.StopTokens) != 0 || !proto.Equal(a.Sampling, &pb.Sampling{Temperature: 1, Seed: a.Sampling.Seed}) {
		t.Errorf("completion defaults: %v", a)
	}
	if int(b.MaxTokens) != testContext-len(b.Prompt.GetTokens().Ids) || b.Sampling.TopK != 1 || b.Sampling.Temperature != 0 {
		t.Errorf("chat defaults: %v", b)
	}
	if c.MaxTokens != 5 || a.Sampling.Seed == b.Sampling.Seed {
		t.Errorf("max_tokens %d, seeds %d and %d", c.MaxTokens, a.Sampling.Seed, b.Sampling.Seed)
	}
}

func TestConversationReachesTheTemplate(t *testing.T) {
	n := &node{decode: says("a"), context: 4096}
	s := setup{decode: []*node{n}}.up(t)
	const tool = `{"type":"function","function":{"name":"ls","parameters":{"z":1,"a":2}}}`
	s.post(chatPath, `{"tools":[`+tool+`],"tool_choice":"auto","messages":[
		{"role":"developer","content":[{"type":"text","text":"be "},{"type":"text","text":"brief"}]},
		{"role":"user","content":"list"},
		{"role":"assistant","content":null,"reasoning_content":"hm","tool_calls":[
			{"id":"1","type":"function","function":{"name":"ls","arguments":"{\"z\":1,\"a\":2}"}},
			{"id":"2","type":"function","function":{"name":"ls","arguments":""}},
			{"id":"3","type":"function","function":{"name":"ls","arguments":"{\"cut"}}]},
		{"role":"tool","tool_call_id":"1","content":"a.go"}]}`).expect("choices.0.message.content", `"a"`)
	want, err := s.model.Template.Prompt(t.Context(), chat.Request{Tools: []json.RawMessage{[]byte(tool)}, Messages: []chat.Message{
		{Role: "system", Content: "be brief"},
		{Role: "user", Content: "list"},
		{Role: "assistant", Reasoning: "hm", ToolCalls: []chat.ToolCall{
			{ID: "1", Name: "ls", Arguments: []byte(`{"z":1,"a":2}`)},
			{ID: "2", Name: "ls", Arguments: []byte(`{}`)},
			{ID: "3", Name: "ls", Arguments: []byte(`"{\"cut"`)},
		}},
		{Role: "tool", ToolCallID: "1", Content: "a.go"},
	}}, "")
	if err != nil {
		t.Fatal(err)
	}
	if got := (<-n.starts).Prompt.GetTokens().Ids; !slices.Equal(got, want.IDs) {
		t.Errorf("got %q\nwant %q", s.model.Tokenizer.Decode(got), s.model.Tokenizer.Decode(want.IDs))
	}
}

func TestBadRequests(t *testing.T) {
	s, n := single(t, says("a"))
	message := func(m string) string { return `{"messages":[{"role":"user","content":"hi"},` + m + `]}` }
	inChat := func(field string) string { return `{` + hello + `,` + field + `}` }
	inText := func(field string) string { return `{"prompt":"x",` + field + `}` }
	for _, c := range []struct{ body, param, message string }{
		{``, "", "malformed JSON at byte 0"},
		{`{"prompt": x}`, "", "malformed JSON at byte 12"},
		{`{"prompt":"x"} {}`, "", "malformed JSON at byte 16"},
		{`[]`, "", "expected a JSON object, got an array"},
		{inText(`"x":` + strings.Repeat("[", 200)), "", "nests more than 128"},
		{inText(`"x":[` + strings.Repeat("{},", 1<<20)), "", "objects and arrays"},
		{`null`, "prompt", "must be a string or an array"},
		{`{"prompt":""}`, "prompt", "must not be empty"},
		{`{"prompt":[]}`, "prompt", "must not be empty"},
		{`{"prompt":["a",7]}`, "prompt", "must be a string or an array"},
		{`{"prompt":[1,null]}`, "prompt", "item 1"},
		{`{"prompt":[1,300]}`, "prompt", "token id 300, which is outside the vocabulary (0 to 299)"},
		{`{"prompt":[-1]}`, "prompt", "outside the vocabulary"},
		{`{"prompt":[4294967297]}`, "prompt", "outside the vocabulary"},
		{inText(`"temperature":"hot"`), "temperature", "has a string where a number is expected"},
		{inText(`"temperature":-1`), "temperature", "between 0 and 2, got -1"},
		{inText(`"temperature":1e999`), "temperature", "out of range"},
		{inText(`"repetition_penalty":1e39`), "repetition_penalty", "between"},
		{inText(`"repetition_penalty":0`), "repetition_penalty", "between"},
		{inText(`"top_p":1.5`), "top_p", "between 0 and 1"},
		{inText(`"min_p":-0.1`), "min_p", "between 0 and 1"},
		{inText(`"presence_penalty":3`), "presence_penalty", "between -2 and 2"},
		{inText(`"frequency_penalty":-3`), "frequency_penalty", "between -2 and 2"},
		{inText(`"top_k":-2`), "top_k", "at least -1"},
		{inChat(`"max_tokens":0`), "max_tokens", "at least 1"},
		{inText(`"max_tokens":1.5`), "max_tokens", "whole number"},
		{inText(`"seed":"7"`), "seed", "whole number"},
		{inText(`"seed":18446744073709551616`), "seed", "64 bits"},
		{inText(`"stream":"yes"`), "stream", "true or false"},
		{inText(`"stream_options":{"include_usage":1}`), "stream_options.include_usage", "true or false"},
		{inText(`"stop":[1]`), "stop", "array of strings"},
		{inText(`"stop":""`), "stop", "1 to 4096 bytes"},
		{inText(`"stop":["a"` + strings.Repeat(`,"a"`, 256) + `]`), "stop", "limit is 256"},
		{inText(`"stop_token_ids":[300]`), "stop_token_ids", "outside the vocabulary"},
		{inText(`"logit_bias":{"x":1}`), "logit_bias", "not a token id"},
		{inText(`"logit_bias":{"300":1}`), "logit_bias", "outside the vocabulary"},
		{inText(`"logit_bias":{"1":101}`), "logit_bias", "between -100 and 100"},
		{inText(`"cache_salt":"` + strings.Repeat("s", 1025) + `"`), "cache_salt", "limit is 1024"},
		{inText(`"logprobs":21`), "logprobs", "at most 20"},
		{inText(`"best_of":2`), "best_of", "the same as n"},
		{inText(`"suffix":"x"`), "suffix", "not supported"},
		{inChat(`"n":17,"stream":true`), "n", "at most 16"},
		{inChat(`"top_logprobs":2`), "top_logprobs", "needs logprobs"},
		{inChat(`"response_format":{"type":"xml"}`), "response_format", `not "xml"`},
		{inChat(`"response_format":{"type":"json_schema"}`), "response_format", "needs a schema"},
		{inChat(`"response_format":{"type":"json_schema","json_schema":{"schema":{"$ref":"#/no"}}}`), "response_format", "cannot be enforced"},
		{inChat(`"response_format":{"type":"json_schema","json_schema":{"schema":{"a":"` + strings.Repeat("x", 1<<20) + `"}}}`), "response_format", "limit is 1048576"},
		{inChat(`"tools":[` + strings.Repeat(`{"function":{"name":"a"}},`, 1024) + `{"function":{"name":"a"}}]`), "tools", "limit is 1024"},
		{inChat(`"tools":[{"function":{"name":"a>"}}]`), "tools", "need names"},
		{inChat(`"tools":[{"function":{"name":"a","parameters":[]}}]`), "tools", "not a JSON object"},
		{inChat(`"tools":[{"function":{"name":"a"}}],"tool_choice":{"function":{"name":"b"}}`), "tool_choice", `"b", which is not in tools`},
		{inChat(`"tool_choice":"required"`), "tool_choice", "no tools"},
		{inChat(`"tool_choice":{"type":"function"}`), "tool_choice", "must be"},
		{inChat(`"tools":[7]`), "tools[0]", "must be an object"},
		{inChat(`"functions":[{}]`), "functions[0]", "must be an object"},
		{inChat(`"modalities":["audio"]`), "modalities", "not supported"},
		{`{"messages":[]}`, "messages", "at least one"},
		{`{"messages":"hi"}`, "messages", "has a string where an array is expected"},
		{message(`{"role":"robot"}`), "messages[1].role", `got "robot"`},
		{message(`{"role":"user","content":7}`), "messages[1].content", "must be a string"},
		{message(`{"role":"user","content":["hi"]}`), "messages[1].content[0]", "must be an object"},
		{message(`{"role":"assistant","tool_calls":[{}]}`), "messages[1].tool_calls[0].function.name", "required"},
	} {
		path, param := textPath, "null"
		if strings.Contains(c.body, "messages") {
			path = chatPath
		}
		if c.param != "" {
			param = strconv.Quote(c.param)
		}
		s.post(path, c.body).expectError(http.StatusBadRequest, c.message).
			expect("error.param", param).expect("error.type", `"invalid_request_error"`)
	}
	if len(n.starts) > 0 {
		t.Errorf("a bad request reached the node: %v", <-n.starts)
	}
}

func TestContextLimit(t *testing.T) {
	s, _ := single(t, says("ab"))
	prompt := func(n int) string { return `{"prompt":"` + strings.Repeat("x", n) + `"}` }
	s.post(textPath, prompt(testContext-1)).expect("choices.0.text", `"a"`)
	s.post(textPath, prompt(testContext)).expectError(http.StatusBadRequest, "is 512 tokens, and the prompt has 512 tokens").
		expect("error.code", `"context_length_exceeded"`)
	s.post(textPath, prompt(1<<20)).expectError(http.StatusBadRequest, "about 1048576 tokens")
	s.post(chatPath, `{"messages":[{"role":"user","content":"`+strings.Repeat("é", 1<<19)+`"}]}`).
		expectError(http.StatusBadRequest, "about 1048576 tokens").expect("error.param", `"messages"`)
}

func TestBodyLimit(t *testing.T) {
	const limit = 16 << 10
	s := setup{decode: []*node{{decode: says("a")}}, gateway: gateway.Config{MaxBodyBytes: limit}}.up(t)
	body := fmt.Sprintf("%*s", limit, `{"prompt":"x"}`)
	s.post(textPath, body).expect("choices.0.text", `"a"`)
	s.post(textPath, body+" ").expectError(http.StatusRequestEntityTooLarge, "16 KiB")
	chunked := io.MultiReader(strings.NewReader(body + " "))
	s.read(s.open(t.Context(), http.MethodPost, textPath, chunked)).expectError(http.StatusRequestEntityTooLarge, "16 KiB")
}

func modelDir(t *testing.T, generationConfig string) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(generationConfig), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestDefaults(t *testing.T) {
	const file = "\ufeff{\r\n\"temperature\":0.5,\"top_p\":0.25,\"top_k\":3,\"max_new_tokens\":9,\"eos_token_id\":[5,9999],\"other\":{}}\r\n"
	for _, c := range []struct {
		file, override, request string
		sampling                *pb.Sampling
		maxTokens               uint32
		stops                   []int32
	}{
		{file, "", "", &pb.Sampling{Temperature: 0.5, TopP: 0.25, TopK: 3}, 9, []int32{4, 5, eos}},
		{file, `{"top_k":null,"min_p":0.5,"eos_token_id":6}`, `,"top_p":1,"max_tokens":20`, &pb.Sampling{Temperature: 0.5, MinP: 0.5}, 20, []int32{4, 6, eos}},
		{`{"do_sample":false,"temperature":0.5}`, "", "", &pb.Sampling{}, 16, []int32{4, eos}},
		{`{"do_sample":false}`, "", `,"temperature":2`, &pb.Sampling{Temperature: 2}, 16, []int32{4, eos}},
		{`{"do_sample":false,"top_p":7}`, `{"temperature":2,"top_p":1}`, "", &pb.Sampling{Temperature: 2}, 16, []int32{4, eos}},
	} {
		n := &node{decode: says("a")}
		s := setup{decode: []*node{n}, model: gateway.ModelConfig{Dir: modelDir(t, c.file), Override: c.override, EOS: []int32{4}}}.up(t)
		s.post(textPath, `{"prompt":"x","seed":0`+c.request+`}`)
		if got := <-n.starts; !proto.Equal(got.Sampling, c.sampling) || got.MaxTokens != c.maxTokens || !slices.Equal(got.StopTokens, c.stops) {
			t.Errorf("%q under %q: got %v", c.file, c.override, got)
		}
	}
}

func TestBadModel(t *testing.T) {
	for _, c := range []struct{ file, override, want string }{
		{`{"top_p":`, "", "generation_config.json: malformed JSON at byte 9"},
		{`{"top_p":7}`, "", "generation_config.json: top_p must be between 0 and 1"},
		{`{}`, `{"temp":1}`, `--override-generation-config: unknown key "temp"`},
		{`{}`, `{"temperature":-1}`, "--override-generation-config: temperature must be between"},
		{`{}`, `{"eos_token_id":300}`, "eos_token_id has token id 300"},
		{`{}`, `temperature=1`, "--override-generation-config: malformed JSON"},
		{`{}`, "", "tokenizer.json"},
	} {
		_, err := gateway.LoadModel(gateway.ModelConfig{Dir: modelDir(t, c.file), Vocab: vocab, Override: c.override})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestNoTemplate(t *testing.T) {
	s, _ := single(t, says("a"))
	s.model.Template = nil
	s.post(chatPath, `{`+hello+`}`).expectError(http.StatusBadRequest, "no chat template")
	s.post(textPath, `{"prompt":"x"}`).expect("choices.0.text", `"a"`)
}

func TestOnlyARequestWithToolsNamesTheToolCallToken(t *testing.T) {
	n := &node{decode: says("a"), context: 4096}
	dir := t.TempDir()
	if os.CopyFS(dir, os.DirFS("../prompt/tokenizer/testdata/qwen3")) != nil || os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("hi"), 0o600) != nil {
		t.Fatal("cannot make the model's folder")
	}
	s := setup{decode: []*node{n}, model: gateway.ModelConfig{Dir: dir}}.up(t)
	for body, want := range map[string][]int32{
		hello: nil,
		hello + `,"tools":[{"type":"function","function":{"name":"ls"}}]`: s.model.Tokenizer.Encode("<tool_call>"),
	} {
		s.post(chatPath, "{"+body+"}").expect("object", `"chat.completion"`)
		if got := (<-n.starts).ToolCallTokens; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", body, got, want)
		}
	}
}
