package service

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestParsersGoByOtherServersNamesToo(t *testing.T) {
	for format, o := range map[string]Model{
		"hermes":      {ReasoningParser: "DeepSeek-R1", ToolCallParser: "qwen25"},
		"qwen3_coder": {ReasoningParser: "nanbeige", ToolCallParser: "nanbeige"},
	} {
		options, err := o.chat()
		if err != nil || !*options.Thinks || options.Calls.Name != format {
			t.Errorf("%s: got %+v, %v", format, options, err)
		}
	}
}

func TestOptionsOutOfRangeAreRefusedByName(t *testing.T) {
	for flag, spoil := range map[string]func(*Options){
		"--max-body-size":      func(o *Options) { o.MaxBodySize = 1 },
		"--request-memory":     func(o *Options) { o.RequestMemory = new(o.MaxBodySize) },
		"--restart-wait":       func(o *Options) { o.RestartWait = 0 },
		"--remote-prefill-min": func(o *Options) { o.RemotePrefillMin = -1 },
	} {
		o := Options{MaxBodySize: 64 << 20, RestartWait: time.Second}
		spoil(&o)
		if err := o.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: %v", flag, err)
		}
	}
	if err := (Model{ToolCallParser: "unknown"}).CheckParsers(); err == nil || !strings.HasPrefix(err.Error(), "--tool-call-parser") {
		t.Errorf("an unknown parser: %v", err)
	}
}

func TestATenantCannotHaveTheAdminKey(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(file, []byte("alice sk-1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for key, refused := range map[string]bool{"sk-1": true, "sk-2": false} {
		if err := (Security{APIKeyFile: file, AdminAPIKey: key}).Validate(); (err != nil) != refused {
			t.Errorf("%s: %v", key, err)
		}
	}
}

func TestProtocolsGoByOtherServersNamesToo(t *testing.T) {
	for _, c := range []struct{ reasoning, calls, want string }{
		{"gpt-oss", "gpt-oss", "gpt-oss"},
		{"openai_gptoss", "openai", "gpt-oss"},
		{"gemma4", "gemma4", "gemma4"},
	} {
		options, err := Model{ReasoningParser: c.reasoning, ToolCallParser: c.calls}.chat()
		if err != nil || options.Calls.Name != c.want || options.Protocol.Calls != options.Calls {
			t.Errorf("%+v: got %+v, %v", c, options, err)
		}
	}
	_, err := Model{ReasoningParser: "gemma4", ToolCallParser: "hermes"}.chat()
	if err == nil || !strings.HasPrefix(err.Error(), "--tool-call-parser must be auto, none or gemma4") {
		t.Errorf("two families' parsers gave %v", err)
	}
}
