package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/internal/testutil/testhub"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// result is what transformers made of one of testdata/requests.json.
type result struct {
	IDs   []int32
	Error string
}

type fixture struct {
	Template, Tokenizer string
	Results             []result
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func readFixture[T any](t testing.TB, path string) (v T) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(path)), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func family(name string) *tokenizer.Tokenizer {
	return must(tokenizer.Load(filepath.Join("../tokenizer/testdata", name)))
}

func (f fixture) load() (*Template, *tokenizer.Tokenizer) {
	tok := family(f.Tokenizer)
	return must(compile(sources{plain: string(must(os.ReadFile(filepath.Join("testdata", f.Template))))}, tok, Options{})), tok
}

func readRequests(t testing.TB, path string) (requests []Request) {
	for _, in := range readFixture[[]struct {
		Request
		Messages []struct {
			Role, Content, Name string
			Reasoning           string `json:"reasoning_content"`
			ToolCallID          string `json:"tool_call_id"`
			ToolCalls           []struct {
				ID       string
				Function ToolCall
			} `json:"tool_calls"`
		}
	}](t, path) {
		r := in.Request
		for _, m := range in.Messages {
			out := Message{
				Role:       m.Role,
				Content:    m.Content,
				Name:       m.Name,
				Reasoning:  m.Reasoning,
				ToolCallID: m.ToolCallID,
			}
			for _, c := range m.ToolCalls {
				out.ToolCalls = append(out.ToolCalls, ToolCall{c.ID, c.Function.Name, c.Function.Arguments})
			}
			r.Messages = append(r.Messages, out)
		}
		requests = append(requests, r)
	}
	return requests
}

// spell returns the text of ids, special tokens included.
func spell(tok *tokenizer.Tokenizer, ids []int32) string {
	var text []byte
	for _, id := range ids {
		text = append(text, tok.TokenBytes(id)...)
	}
	return string(text)
}

func checkResults(t *testing.T, template *Template, tok *tokenizer.Tokenizer, results []result) {
	var wg sync.WaitGroup
	for i, r := range readRequests(t, "testdata/requests.json") {
		wg.Go(func() {
			got, err := template.asGiven(r)
			want := results[i]
			if !slices.Equal(got, want.IDs) || !strings.Contains(fmt.Sprint(err), want.Error) {
				t.Errorf("request %d\n got %q, %v\nwant %q, %s", i, spell(tok, got), err, spell(tok, want.IDs), want.Error)
			}
		})
	}
	wg.Wait()
}

func TestMatchesTransformers(t *testing.T) {
	for _, f := range readFixture[[]fixture](t, "testdata/cases.json") {
		t.Run(f.Tokenizer, func(t *testing.T) {
			template, tok := f.load()
			checkResults(t, template, tok, f.Results)
		})
	}
}

func TestTemplateWithBOMAndCRLF(t *testing.T) {
	for _, f := range readFixture[[]fixture](t, "testdata/cases.json") {
		t.Run(f.Tokenizer, func(t *testing.T) {
			dir, tok := t.TempDir(), family(f.Tokenizer)
			source := "\ufeff" + strings.ReplaceAll(string(must(os.ReadFile(filepath.Join("testdata", f.Template)))), "\n", "\r\n")
			if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(source), 0o600); err != nil {
				t.Fatal(err)
			}
			checkResults(t, must(Load(dir, tok, Options{})), tok, f.Results)
		})
	}
}

func TestRealSmolLM2(t *testing.T) {
	dir := testmodel.Real(t)
	tok := must(tokenizer.Load(dir))
	checkResults(t, must(Load(dir, tok, Options{})), tok, readFixture[[]result](t, "testdata/real.json"))
}

func TestToolModels(t *testing.T) {
	for _, c := range readFixture[[]struct {
		Model    string
		Results  []result
		Replayed result
	}](t, "testdata/tool_models.json") {
		t.Run(c.Model, func(t *testing.T) {
			dir := testhub.Folder(t, c.Model)
			tok := must(tokenizer.Load(dir))
			template := must(Load(dir, tok, Options{}))
			checkResults(t, template, tok, c.Results)

			template.dates.now = func() time.Time { return fixtureDate }
			got := must(template.Prompt(t.Context(), readRequests(t, "testdata/requests.json")[2], "")).IDs
			if !slices.Equal(got, c.Replayed.IDs) {
				t.Errorf("with earlier calls\n got %q\nwant %q", spell(tok, got), spell(tok, c.Replayed.IDs))
			}
		})
	}
}

var hello = []Message{{Role: "user", Content: "hi"}}

func TestLoad(t *testing.T) {
	tok := must(tokenizer.Bytes(256))
	type files = map[string]string
	const named = `{"chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}]}`
	for _, c := range []struct {
		files files
		want  string // without and with tools, or part of the error
	}{
		{files{"chat_template.jinja": "\ufeffJ\r\n", "tokenizer_config.json": named}, "J J"},
		{files{"chat_template.jinja": "J", "additional_chat_templates/tool_use.jinja": "T"}, "J T"},
		{files{"tokenizer_config.json": "\ufeff" + named, "chat_template.json": `{"chat_template": "P"}`}, "D T"},
		{files{"tokenizer_config.json": `{"chat_template": null}`, "chat_template.json": `{"chat_template": "P"}`}, "P P"},
		{files{"tokenizer_config.json": `{"chat_template": [{"name": "rag"}]}`}, `named "default"`},
		{files{"tokenizer_config.json": `{"chat_`}, "tokenizer_config.json: unexpected end"},
		{files{"chat_template.jinja": "\ufeff", "tokenizer_config.json": named}, "D T"},
		{files{"chat_template.jinja": "\xff\xfeJ\x00"}, "chat_template.jinja: the text is not UTF-8"},
		{files{"chat_template.jinja": "{% if"}, "chat_template.jinja: line 1"},
	} {
		dir := t.TempDir()
		for name, text := range c.files {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		template, err := Load(dir, tok, Options{})
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%v: got %v, want %q", c.files, err, c.want)
			}
			continue
		}
		plain := must(template.asGiven(Request{Messages: hello}))
		withTools := must(template.asGiven(Request{Messages: hello, Tools: []json.RawMessage{[]byte("{}")}}))
		if got := tok.Decode(plain) + " " + tok.Decode(withTools); got != c.want {
			t.Errorf("%v: got %q, want %q", c.files, got, c.want)
		}
	}
	if _, err := Load("../tokenizer/testdata/qwen3", tok, Options{}); !errors.Is(err, ErrNoTemplate) {
		t.Errorf("no template: got %v", err)
	}
}

func TestChatMLOnBytes(t *testing.T) {
	const want = "<|im_start|>assistant\n<tool_call>\n" + `{"name": "f", "arguments": %s}` +
		"\n</tool_call><|im_end|>\n<|im_start|>tool\n<tool_response>\nok\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
	for _, size := range []int{256, 300} {
		tok := must(tokenizer.Bytes(size))
		for given, shown := range map[string]string{
			`{"b":1,"a":2}`: `{"b": 1, "a": 2}`, `"{\"b\":1}"`: `{"b": 1}`, `"{oops"`: `"{oops"`, ``: `{}`, `""`: `{}`, `null`: `{}`,
		} {
			ids := must(ChatML(tok, Options{}).asGiven(Request{Messages: []Message{
				{Role: "assistant", ToolCalls: []ToolCall{{Name: "f", Arguments: []byte(given)}}}, {Role: "tool", Content: "ok"},
			}}))
			if got := tok.Decode(ids); got != fmt.Sprintf(want, shown) || (ids[0] == 256) != (size > 256) {
				t.Errorf("size %d, arguments %s: got %q, starting with id %d", size, given, got, ids[0])
			}
		}
	}
}

func TestBadRequests(t *testing.T) {
	template := ChatML(must(tokenizer.Bytes(256)), Options{})
	for want, r := range map[string]Request{
		"messages is empty":                     {},
		"tools[0]: a tool must be":              {Messages: hello, Tools: []json.RawMessage{[]byte("1")}},
		`cannot set "messages"`:                 {Messages: hello, Kwargs: map[string]json.RawMessage{"messages": []byte("[]")}},
		`chat_template_kwargs "a"`:              {Messages: hello, Kwargs: map[string]json.RawMessage{"a": []byte("{")}},
		"messages[0]: tool_calls[0]: arguments": {Messages: []Message{{ToolCalls: []ToolCall{{Arguments: []byte("{")}}}}},
	} {
		if _, err := template.asGiven(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// BenchmarkEncode renders and encodes an agent's conversation of about a megabyte.
func BenchmarkEncode(b *testing.B) {
	template, _ := fixture{Template: "parameters.jinja", Tokenizer: "nanbeige"}.load()
	r := readRequests(b, "testdata/requests.json")[2]
	r.Messages[2].Content = string(must(os.ReadFile("load.go")))
	r.Messages = slices.Repeat(r.Messages, 250)
	r.Tools = slices.Repeat(r.Tools, 60)
	for b.Loop() {
		b.ReportMetric(float64(len(must(template.asGiven(r)))), "tokens")
	}
}

// fixtureDate is the day on which the fixtures' templates think they ran.
var fixtureDate = time.Date(2026, time.March, 9, 23, 0, 0, 0, time.UTC)

// asGiven renders a conversation as transformers does, with nothing arranged.
func (t *Template) asGiven(r Request) ([]int32, error) {
	r.Date = fixtureDate
	text, err := t.render(context.Background(), r)
	return t.guard.Encode(text), err
}
