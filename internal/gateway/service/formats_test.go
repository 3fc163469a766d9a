package service

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
)

func TestTheStartUpLogNamesTheFormOfCallsAndWarnsOfAFallback(t *testing.T) {
	tok, err := tokenizer.Bytes(300)
	if err != nil {
		t.Fatal(err)
	}
	calling := func(call string) string {
		return `{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}` + call + `{% endfor %}{% endfor %}`
	}
	const function = `<function={{ c.function.name }}><parameter=a>b</parameter></function>`
	for _, c := range []struct{ source, form, warning string }{
		{calling("<tool_call>" + function + "</tool_call>"), "qwen3_coder", ""},
		{calling("<seed:tool_call>" + function + "</seed:tool_call>"), "hermes", "is not one that Terrace parses"},
		{calling("[CALL]{{ c.function.name }}"), "hermes", "is not one that Terrace parses"},
		{`{% for m in messages %}{{ m.content }}{% endfor %}`, "hermes", "does not list tools"},
	} {
		path := filepath.Join(t.TempDir(), "template.jinja")
		if err := os.WriteFile(path, []byte(c.source), 0o600); err != nil {
			t.Fatal(err)
		}
		template, err := chat.Load("", tok, chat.Options{Path: path})
		if err != nil {
			t.Fatal(err)
		}
		var log strings.Builder
		logFormats(slog.New(slog.NewTextHandler(&log, nil)), template)
		got := log.String()
		if !strings.Contains(got, "tool_call_parser="+c.form) || !strings.Contains(got, c.warning) || strings.Contains(got, "WARN") != (c.warning != "") {
			t.Errorf("%s gives %s", c.source, got)
		}
	}
}
