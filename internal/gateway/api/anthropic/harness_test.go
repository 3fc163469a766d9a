package anthropic_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const (
	route      = testapi.MessagesPath
	countRoute = route + "/count_tokens"
	pageSize   = 16
	twoTools   = `"tools":[{"name":"ls","input_schema":{"type":"object"}},{"name":"cat","input_schema":{"type":"object"}}]`
)

var hello = messages(user(`"hi"`))

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

func start(t *testing.T) testapi.Stack { return testapi.Start(t, teststack.Options{}) }

func list(items ...string) string     { return "[" + strings.Join(items, ",") + "]" }
func messages(items ...string) string { return `"messages":` + list(items...) }
func user(content string) string      { return `{"role":"user","content":` + content + `}` }
func assistant(content string) string { return `{"role":"assistant","content":` + content + `}` }
func system(content string) string    { return `{"role":"system","content":` + content + `}` }
func text(words string) string        { return fmt.Sprintf(`{"type":"text","text":%q}`, words) }

func callOf(name, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", name, arguments)
}

func parse(t *testing.T, fields ...string) *infer.Request {
	t.Helper()
	req, _, err := anthropic.Parse([]byte("{"+strings.Join(fields, ",")+"}"), infer.Caller{Model: new(infer.Model)})
	if err != nil {
		t.Fatal(err)
	}
	return req
}

// sender returns the message that answers a request.
type sender func(fields ...string) testapi.Answer

// bothWays runs a test with whole responses, and with streams that are put together as clients do.
func bothWays(t *testing.T, o teststack.Options, test func(t *testing.T, s testapi.Stack, send sender)) {
	for _, streamed := range []bool{false, true} {
		t.Run(fmt.Sprint("streamed=", streamed), func(t *testing.T) {
			s := testapi.Start(t, o)
			test(t, s, func(fields ...string) testapi.Answer {
				t.Helper()
				answer := s.Post(route, append(fields, fmt.Sprint(`"stream":`, streamed))...)
				if answer.Status != http.StatusOK {
					t.Fatalf("got %d %s", answer.Status, answer.Body)
				}
				if streamed {
					return accumulate(t, answer)
				}
				return answer
			})
		})
	}
}

// accumulate joins a stream's events, and checks that each block is opened and closed in turn.
func accumulate(t *testing.T, stream testapi.Answer) testapi.Answer {
	t.Helper()
	type object = map[string]any
	var message, open object
	content := []object{}
	for _, data := range stream.Events() {
		var event struct {
			Type                  string
			Index                 int
			Message, Delta, Usage object
			Block                 object `json:"content_block"`
			Edits                 any    `json:"context_management"`
		}
		if err := json.Unmarshal([]byte(data.Body), &event); err != nil {
			t.Fatal(err)
		}
		if strings.HasPrefix(event.Type, "content_block") && (event.Index != len(content) || (open == nil) != (event.Block != nil)) {
			t.Fatalf("%s is out of turn in %s", data.Body, stream.Body)
		}
		switch event.Type {
		case "message_start":
			message = event.Message
		case "content_block_start":
			open = event.Block
		case "content_block_delta":
			for _, name := range []string{"text", "thinking", "signature", "partial_json", "content"} {
				if more, ok := event.Delta[name].(string); ok {
					sofar, _ := open[name].(string)
					open[name] = sofar + more
				}
			}
		case "content_block_stop":
			if input, ok := open["partial_json"].(string); ok {
				open["input"] = json.RawMessage(input)
				delete(open, "partial_json")
			}
			content = append(content, open)
			open = nil
		case "message_delta":
			message["stop_reason"] = event.Delta["stop_reason"]
			message["usage"] = event.Usage
			message["context_management"] = event.Edits
		}
	}
	stream.Last().Expect("type", "message_stop")
	message["content"] = content
	body, err := json.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	return testapi.Parse(t, string(body))
}

// sentBack returns a reply as a message of the next request, with the order of its keys.
func sentBack(t *testing.T, reply testapi.Answer) string {
	t.Helper()
	var message struct{ Content json.RawMessage }
	if err := json.Unmarshal([]byte(reply.Body), &message); err != nil {
		t.Fatal(err)
	}
	return assistant(string(message.Content))
}

func promptTokens(a testapi.Answer) int {
	return a.Number("usage.input_tokens") + a.Number("usage.cache_read_input_tokens") + a.Number("usage.cache_creation_input_tokens")
}

// expectHit checks that a request found all whole pages of so many tokens.
func expectHit(t *testing.T, a testapi.Answer, tokens int) {
	t.Helper()
	if cached := a.Number("usage.cache_read_input_tokens"); cached < tokens-pageSize {
		t.Errorf("%d of %d tokens were cached", cached, tokens)
	}
}

func expectNotIn(t *testing.T, prompt string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(prompt, part) {
			t.Errorf("%q is in\n%s", part, prompt)
		}
	}
}

func expectRefusal(t *testing.T, a testapi.Answer, words string) {
	t.Helper()
	if a.Status != http.StatusBadRequest || !strings.Contains(a.At("error.message"), words) {
		t.Errorf("got %d %s, want a 400 with %q", a.Status, a.Body, words)
	}
}
