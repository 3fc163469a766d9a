package main

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/launchline"
)

func adapt(line string) (string, error) {
	engine := ""
	if strings.Contains(line, "--engine sglang") {
		engine = "sglang"
	}
	args, err := launchline.Adapt(strings.Fields(line), engine, func() *kong.Kong { return kong.Must(new(cli), append(options(), onlyCommand("serve"))...) })
	return strings.Join(args, " "), err
}

func TestAPastedSGLangLineKeepsTheFlagsThatMatter(t *testing.T) {
	const kept = "serve --model-path m --reasoning-parser nanbeige --tool-call-parser nanbeige --context-length 262144 --mem-fraction-static 0.856 --quantization fp8"
	line, err := adapt(kept + " --tp 1 --enable-metrics --dtype=BFloat16 --trust-remote-code --dp-size 1 --port 30000")
	if err != nil || line != kept+" --port 30000" {
		t.Fatalf("got %q, %v", line, err)
	}
	if _, err := parseIn(t, line); err != nil {
		t.Error(err)
	}
}

func TestOtherLinesAreLeftToTheParser(t *testing.T) {
	for _, line := range []string{
		"serve --model m --engine sglang -- --tp 4 --trust-remote-code",
		"serve --model m --page-size 100",
		"serve --tp 4 --help",
		"store --tp 1",
	} {
		if got, err := adapt(line); err != nil || got != line {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func TestOneMessageListsEveryFlagThatServeCannotTake(t *testing.T) {
	for flags, want := range map[string][]string{
		"--tp 4":                             {"--tp 4: the built-in engine runs a model on one card; for more, use --engine sglang"},
		"--quantization bitsandbytes --tp 2": {"--quantization must be int8, int4 or", "--tp 2: "},
		"--dtype float16 --enable-metrics --cuda-graph-bs 1 2 4 --ram-cach=1GiB --dp 2": {
			"--dtype float16: ", "--cuda-graph-bs: unknown flag", `did you mean "--ram-cache"`, "--dp 2: use --decode",
		},
		"--attention-backend dsv4 --kv-cache-dtype fp8_e5m2 --reasoning-parser deepseek-v41 --tool-call-parser deepseekv41 " +
			"--speculative-algorithm EAGLE --speculative-draft-model-path d": {
			"--attention-backend: ", `"fp8_e5m2"`, `"deepseek-v41"`, `"deepseekv41"`, `"EAGLE"`,
		},
		// The engine would never see a flag that was dropped here.
		"--engine sglang --tp 1 --trust-remote-code": {"--tp", "--trust-remote-code"},
	} {
		_, err := adapt("serve --model-path m " + flags)
		if err == nil || strings.Count(err.Error(), "\n") != len(want) {
			t.Errorf("%s: %v", flags, err)
			continue
		}
		for _, part := range want {
			if !strings.Contains(err.Error(), part) {
				t.Errorf("%s: no %s in %v", flags, part, err)
			}
		}
	}
}

func TestTheEngineMayComeFromTheEnvironment(t *testing.T) {
	if _, err := parseIn(t, "serve --model m --trust-remote-code", "TERRACE_ENGINE=sglang"); err == nil || !strings.Contains(err.Error(), "go after --") {
		t.Errorf("got %v", err)
	}
}
