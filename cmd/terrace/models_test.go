package main

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cli/modellist"
	"github.com/terrace-kv/terrace/internal/gateway/service"
)

func parseLine(args ...string) (*cli, error) {
	c := new(cli)
	_, err := kong.Must(c, append(options(), onlyCommand(args[0]))...).Parse(args)
	return c, err
}

func TestAnExtraModelMayBeWrittenInSeveralWays(t *testing.T) {
	t.Setenv("TERRACE_REVISION", "the default model's")
	want := service.Models{
		{Source: "runs/step=9", ServedModelName: "small", Aliases: []string{"a", "*b*"}, OverrideGenerationConfig: `{"top_k":1,"top_p":0.5}`},
		{Source: "org/huge", Engine: "vllm"},
	}
	for i := range want {
		want[i].ReasoningParser = "auto"
		want[i].ToolCallParser = "auto"
	}
	const defaults = `override-generation-config={"top_k": 1, "top_p": 0.5}`
	mappings := []any{
		map[string]any{
			"model": "runs/step=9", "Served_Model_Name": "small", "model-alias": []any{"a", "*b*"}, "revision": nil,
			"override-generation-config": map[string]any{"top_k": 1, "top_p": 0.5},
		},
		"org/huge,engine=vllm",
	}
	read, err := modellist.Read(mappings)
	if err != nil {
		t.Fatal(err)
	}
	for _, values := range [][]string{
		{"runs/step=9,served-model-name=small,model-alias=a,*b*," + defaults, "org/huge,engine=vllm"},
		{` model = "runs/step=9" , SERVED_MODEL_NAME=small, model-alias=["a","*b*"], ` + defaults + ",\r\n\r\n--engine=VLLM,model-path=org/huge;"},
		{read[0].String(), read[1].String()},
	} {
		args := []string{"gateway", "--model=org/first", "--decode=a:1"}
		for _, value := range values {
			args = append(args, "--extra-model", value)
		}
		c, err := parseLine(args...)
		if err != nil {
			t.Fatalf("%q: %v", values, err)
		}
		config, _ := c.Gateway.config()
		if got := config.Models[1:]; !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v", values, got)
		}
	}
}

func TestABadExtraModelIsRefusedByItsCause(t *testing.T) {
	for line, want := range map[string]string{
		"gateway b,port=1":                              `b: "port" is no setting`,
		"gateway b,decode=2":                            `"decode" is no setting`,
		"gateway b,c":                                   `model takes one value, and "c" is a second`,
		"gateway engine=vllm":                           "each needs a model",
		"gateway " + strings.Repeat("b;", 32):           "at most 32 models",
		"gateway ,":                                     "got nothing",
		"gateway b,engine=tgi":                          "must be builtin, sglang or vllm",
		"gateway b,tool-call-parser=x":                  "--tool-call-parser must be one of",
		`gateway b,override-generation-config={"a":`:    "neither whole JSON",
		`gateway "b"c`:                                  "expected a comma",
		"gateway b,served-model-name=A":                 "two models are named",
		"gateway b,model-alias=a":                       "would choose both",
		"gateway b,engine=vllm,tool-call-parser=hermes": "model b: the template, the parsers",
		"serve a":                              "two models are named",
		"serve b,ram-cache=1GiB":               `"ram-cache" is no setting`,
		"serve b,decode=0":                     "--decode must be",
		"serve b,engine-args=--tp":             "need --engine",
		"serve b,engine=vllm,device=auto":      "model b: its engine would take every card",
		"serve b,engine=vllm,device-cache=1GB": "are the built-in engine's",
	} {
		command, value, _ := strings.Cut(line, " ")
		own := map[string]string{"gateway": "--decode=a:1", "serve": "--port=0"}[command]
		c, err := parseLine(command, "--model=a", own, "--extra-model="+value)
		if err == nil && command == "serve" {
			err = c.Serve.Run(context.Background(), slog.LevelInfo, "")
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestAnExtraModelOfServeInheritsOnlyWhatDescribesTheHost(t *testing.T) {
	c, err := parseLine("serve", "--model=a", "--quantization=int4", "--context-length=99", "--kv-cache-dtype=fp8", "--speculative-algorithm=NGRAM",
		"--gpu=0,1", "--device-cache=1GiB", "--page-size=64", "--decode=3",
		"--extra-model=b", "--extra-model=c,gpu=2,3,page-size=16,prefill=1", `--extra-model=d,engine=vllm,engine-args=["--x","a b,c"]`)
	if err != nil {
		t.Fatal(err)
	}
	_, models, err := c.Serve.models()
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{`"" 0 false false [0 1] true 64 1 0`, `"" 0 false false [2 3] true 16 1 1`, `"" 0 false false [] false 64 1 0`} {
		m := models[i+1]
		o := m.Node.Options
		got := fmt.Sprintf("%q %v %v %v %v %v %v %v %v",
			m.Node.Source.Quantization, o.Context, o.FP8, o.Ngram, m.Node.Devices.GPU, m.Node.DeviceCache != nil, o.PageSize, m.Decode, *m.Prefill)
		if got != want {
			t.Errorf("%s: got %s, want %s", m.Gateway.Name(), got, want)
		}
	}
	if got := models[3].External.Launch.Args; !slices.Equal(got, []string{"--x", "a b,c"}) {
		t.Errorf("the engine's arguments are %q", got)
	}
}

func TestAnExtraModelsCardCountsBeforeTheDefaultModelsCPU(t *testing.T) {
	c, err := parseLine("serve", "--model=a", "--device=cpu", "--extra-model=b,gpu=1", "--extra-model=c,engine=vllm,gpu=0", "--extra-model=d")
	if err != nil {
		t.Fatal(err)
	}
	_, models, err := c.Serve.models()
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"cpu []", "auto [1]", "auto [0]", "cpu []"} {
		if devices := models[i].Node.Devices; fmt.Sprint(devices.Device, " ", devices.GPU) != want {
			t.Errorf("%s has %+v, want %s", models[i].Gateway.Name(), devices, want)
		}
	}
}

func TestAFlagIsNotTakenForAnExtraModel(t *testing.T) {
	_, err := parseLine("serve", "--model=a", "--extra-model", "--sort-tools")
	if err == nil || !strings.Contains(err.Error(), "expected a model") {
		t.Errorf("got %v", err)
	}
}
