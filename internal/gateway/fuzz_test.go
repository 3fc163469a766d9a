package gateway_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const fuzzSchema = `{"type":"object","required":["a"],"properties":{"a":{"enum":["x"]},"b":{"$ref":"#"}}}`

// fuzzRoute wants any body to be served or refused as the client's fault, in valid JSON.
func fuzzRoute(f *testing.F, path string, seeds ...string) {
	n := &node{context: 1 << 14}
	n.decode = func(c *call) error {
		<-n.starts
		c.started(&pb.Started{})
		return c.say("<think>a</think>b<tool_call>{\"name\": \"ls\", \"arguments\": {}}</tool_call>")
	}
	url := setup{decode: []*node{n}}.up(f).url
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		a := (&stack{t: t, url: url}).post(path, body)
		streamed := strings.HasPrefix(a.header.Get("Content-Type"), "text/event-stream")
		if a.status != http.StatusOK && a.status != http.StatusBadRequest || !utf8.ValidString(a.body) || !streamed && !json.Valid([]byte(a.body)) {
			t.Errorf("got %d %q", a.status, a.body)
		}
		if a.status != http.StatusOK && body == seeds[0] {
			t.Errorf("the seed was refused: %s", a.body)
		}
	})
}

func FuzzChat(f *testing.F) {
	fuzzRoute(f, chatPath, `{"n":2,"stream":true,"tool_choice":"required","tools":[{"function":{"name":"ls","parameters":`+fuzzSchema+`}}],"messages":[
		{"role":"user","content":[{"type":"text","text":"a"}]},{"role":"assistant","reasoning":"b","tool_calls":[{"function":{"name":"ls","arguments":"{}"}}]},
		{"role":"tool","content":"c"}]}`,
		`{`+hello+`,"response_format":{"type":"json_schema","json_schema":{"schema":`+fuzzSchema+`}},"stop":["b"],"chat_template_kwargs":{"a":1}}`)
}

func FuzzMessages(f *testing.F) {
	fuzzRoute(f, "/v1/messages", `{"stream":true,"system":[{"type":"text","text":"s"}],"tool_choice":{"type":"any"},
		"tools":[{"name":"ls","defer_loading":true,"input_schema":`+fuzzSchema+`}],"messages":[{"role":"user","content":"a"},
		{"role":"assistant","content":[{"type":"thinking","thinking":"b"},{"type":"tool_use","name":"ls","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","content":[{"type":"tool_reference","tool_name":"ls"}]}]}]}`,
		`{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"c"}],"stop_sequences":["b"]}`,
		`{`+hello+`,"output_config":{"format":{"type":"json_schema","schema":`+fuzzSchema+`}},"thinking":{"type":"adaptive"},"max_tokens":9}`)
}

func FuzzResponses(f *testing.F) {
	fuzzRoute(f, "/v1/responses", `{"stream":true,"instructions":"s","tool_choice":{"type":"custom","name":"ls"},
		"tools":[{"type":"namespace","name":"functions","tools":[{"type":"custom","name":"ls"}]}],"input":[{"role":"user","content":"a"},
		{"type":"reasoning","summary":[]},{"type":"function_call","name":"f","arguments":"{}"},{"type":"function_call_output","output":"b"},
		{"type":"additional_tools","tools":[{"type":"function","name":"f","parameters":`+fuzzSchema+`}]}]}`,
		`{"input":"a","previous_response_id":"","text":{"format":{"type":"json_object"}},"max_output_tokens":9}`)
}
