package chat

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/chat/render"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

// ErrNoTemplate says that a model has no chat template.
var ErrNoTemplate = errors.New("the model has no chat template")

//go:embed chatml.jinja
var chatML string

// sources holds a model's template and, if it has another for requests with
// tools, that one.
type sources struct{ plain, withTools string }

// Options override what is found in a model's folder.
type Options struct {
	// Path is a Jinja file to use in place of the model's template.
	Path   string
	Thinks *bool
	Calls  *parse.Format
	// Protocol is the one that --reasoning-parser names. Calls may name one too.
	Protocol *parse.Protocol
	// ForgetReplies renders earlier replies only from what the client sends.
	ForgetReplies bool
}

// Load reads the chat template in a Hugging Face model folder: from
// chat_template.jinja, else tokenizer_config.json, else chat_template.json.
func Load(dir string, tok *tokenizer.Tokenizer, o Options) (*Template, error) {
	if o.Path != "" {
		return loadFile(o.Path, tok, o)
	}
	for _, name := range []string{"chat_template.jinja", "tokenizer_config.json", "chat_template.json"} {
		path := filepath.Join(dir, name)
		src, err := readSources(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && src.plain == "" {
			continue
		}
		var t *Template
		if err == nil {
			t, err = compile(src, tok, o)
		}
		if err != nil {
			return nil, fmt.Errorf("chat template in %s: %w", path, err)
		}
		return t, nil
	}
	return nil, ErrNoTemplate
}

func loadFile(path string, tok *tokenizer.Tokenizer, o Options) (t *Template, err error) {
	source, err := readText(path)
	if err == nil && !bytes.Contains(source, []byte("messages")) {
		err = errors.New("it never reads messages, so it is no chat template")
	}
	if err == nil {
		t, err = compile(sources{plain: string(source)}, tok, o)
	}
	if err != nil {
		return nil, fmt.Errorf("--chat-template %s: %w", path, err)
	}
	return t, nil
}

// ChatML returns the template for models with random weights. It renders
// tools, tool calls and tool results.
func ChatML(tok *tokenizer.Tokenizer, o Options) *Template {
	// A launch line may name the parsers of the real model, whose protocol ChatML lacks.
	o.Protocol = nil
	if parse.ProtocolOf(o.Calls) != nil {
		o.Calls = nil
	}
	t, err := compile(sources{plain: chatML}, tok, o)
	if err != nil {
		panic("chatml.jinja: " + err.Error())
	}
	return t
}

func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func readSources(path string) (sources, error) {
	data, err := readText(path)
	if err != nil {
		return sources{}, err
	}
	if filepath.Ext(path) == ".jinja" {
		withTools, err := readText(filepath.Join(filepath.Dir(path), "additional_chat_templates", "tool_use.jinja"))
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return sources{string(data), string(withTools)}, err
	}
	var file struct {
		Sources sources `json:"chat_template"`
	}
	err = json.Unmarshal(data, &file)
	return file.Sources, err
}

// UnmarshalJSON reads one template, or a list of named ones.
func (s *sources) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &s.plain)
	}
	var named []struct{ Name, Template string }
	if err := json.Unmarshal(data, &named); err != nil {
		return err
	}
	for _, t := range named {
		switch t.Name {
		case "default":
			s.plain = t.Template
		case "tool_use":
			s.withTools = t.Template
		}
	}
	if s.plain == "" && len(named) > 0 {
		return errors.New(`no template is named "default"`)
	}
	return nil
}

func compile(src sources, tok *tokenizer.Tokenizer, o Options) (*Template, error) {
	plain, err := render.Compile(offerPreserving(src.plain))
	if err != nil {
		return nil, err
	}
	withTools, err := render.Compile(offerPreserving(cmp.Or(src.withTools, src.plain)))
	if err != nil {
		return nil, fmt.Errorf("tool_use: %w", err)
	}
	guard := tok.NewGuard(strings.Join(slices.Concat(plain.Literals(), withTools.Literals()), "\x00"))
	t := &Template{
		plain: plain.Marked(guard.Mark), withTools: withTools.Marked(guard.Mark),
		guard: guard, named: tok.NamedTokens(),
		tags: thinkTags{guard.Mark(parse.ThinkOpen), guard.Mark(parse.ThinkClose)},
	}
	for name, token := range t.named {
		t.named[name] = guard.Mark(token)
	}
	if strings.Contains(src.plain+src.withTools, render.ClockName) {
		t.dates = newDates()
	}
	if err := t.probe(src.plain+src.withTools, o); err != nil {
		return nil, err
	}
	if !o.ForgetReplies {
		t.probeReplay()
	}
	return t, t.checkMarks()
}

// checkMarks refuses a template that builds a control token in a way that
// marking can't follow. The model would silently get that token as text.
func (t *Template) checkMarks() error {
	marked, err := t.render(context.Background(), Request{Messages: []Message{
		{Role: "user", Content: "a"}, {Role: "assistant", Content: "b"}, {Role: "user", Content: "c"},
	}})
	// A template is free to refuse this conversation.
	if plain := tokenizer.Unmark(marked); err == nil && t.guard.Mark(plain) != marked {
		return fmt.Errorf("it builds a control token from pieces; write each one whole (it rendered %.200q)", plain)
	}
	return nil
}
