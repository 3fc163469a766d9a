// Package turntest checks that each turn of a conversation hits the cache through the last reply.
package turntest

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

type object = map[string]any

// sharedTemplates is the folder of the templates that package chat is tested with.
const sharedTemplates = "../../internal/prompt/chat/testdata/"

var controlToken = regexp.MustCompile(`<\|[\w"]+\|?>|<\w+\|>|</?(think|tool_call)>|<\w+_of_turn>|<｜[^<>]+｜>`)

// start runs a stack with the first of some templates. The tags of them all are special tokens.
func start(t *testing.T, o teststack.Options, paths ...string) *teststack.Stack {
	for _, path := range paths {
		o.Special = append(o.Special, controlToken.FindAllString(string(must(os.ReadFile(path))), -1)...)
	}
	for _, protocol := range parse.Protocols {
		if slices.Contains(o.Special, protocol.Channel) {
			o.Special = slices.Concat(o.Special, protocol.Controls, protocol.Stops, []string{"<tool_response|>"})
		}
	}
	o.Chat.Path = paths[0]
	return teststack.Start(t, o)
}

// use gives an idle stack another template, which is much quicker than starting a new one.
func use(s *teststack.Stack, o chat.Options) {
	s.Model.Template = must(chat.Load("", s.Model.Tokenizer, o))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func send(t *testing.T, s *teststack.Stack, route string, body any) (status int, text string) {
	t.Helper()
	r := must(http.Post(s.URL+route, "application/json", strings.NewReader(string(must(json.Marshal(body))))))
	defer func() { _ = r.Body.Close() }()
	return r.StatusCode, string(must(io.ReadAll(r.Body)))
}

func post(t *testing.T, s *teststack.Stack, route string, body any) string {
	t.Helper()
	status, text := send(t, s, route, body)
	if status != http.StatusOK {
		t.Fatalf("%s: %d %s\nfor %s", route, status, text, must(json.Marshal(body)))
	}
	return text
}

func decode[T any](text string) (v T) {
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		panic(err.Error() + ": " + text)
	}
	return v
}

var cachedField = regexp.MustCompile(`"(?:cached_tokens|cache_read_input_tokens)":(\d+)`)

// cachedTokens reads the usage of a response or a stream, in any API.
func cachedTokens(response string) int {
	all := cachedField.FindAllStringSubmatch(response, -1)
	return decode[int](all[len(all)-1][1])
}

func message(role, text string) object { return object{"role": role, "content": text} }
