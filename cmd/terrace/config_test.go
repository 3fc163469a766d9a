package main

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

// saved writes a config file, and returns its path.
func saved(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "pool.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configured(t *testing.T, line, content string, variables ...string) *cli {
	t.Helper()
	c, err := parseIn(t, line+" --config="+saved(t, content), variables...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestAConfigFileAsPeopleSaveItSaysWhatItsFlagsSay(t *testing.T) {
	want, err := parseIn(t, `serve --model org/m --ram-cache 8GiB --port 8080 --request-log 1000000 --sort-tools --api-key 0123 --admin-api-key 1e3 `+
		`--served-model-name no --allowed-hosts a.test,*.b.test --ram-quota 1001=1GiB,*=2GiB --gpu 0,1 --restart-wait 90s --context-length 4096 `+
		`--override-generation-config {"temperature":0.6,"top_k":20}`)
	if err != nil {
		t.Fatal(err)
	}
	const clean = `# café
model: org/m
ram-cache: 8GiB
port: 8080
request-log: 1000000
sort-tools: true
api-key: 0123
admin-api-key: 1e3
served-model-name: no
allowed-hosts:
  - a.test
  - "*.b.test"
ram-quota:
  1001: 1GiB
  "*": 2GiB
gpu: [0, 1]
restart-wait: 90s
context-length: 4096
override-generation-config:
  temperature: 0.6
  top_k: 20
`
	changed := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(changed("\n", "\r\n"))
	for name, content := range map[string]string{
		"clean":        clean,
		"Notepad":      "\ufeff" + changed("\n", " \r\n"),
		"PowerShell":   utf16,
		"Latin-1":      changed("é", "\xe9"),
		"markers":      "---\n" + clean + "...\n---\n# nothing\n",
		"spelling":     changed("ram-cache", "RAM_Cache", "sort-tools", "sortTools", "port", "--port", "model:", "model-path:", "context-length", "max_model_len"),
		"numbers":      changed("8080", "08080", "1000000", "1e+06", "4096", `"4096.0"`, "true", "On", "20", "020"),
		"one line":     changed("[0, 1]", "0, 1", "\n  1001: 1GiB\n  \"*\": 2GiB", " 1001=1GiB, *=2GiB", "0123", "|\n  0123"),
		"empty values": clean + "revision:\nhost: ~\nstripe-dir: []\ngateway:\n",
		"choices":      clean + "device: Auto\ntransport: AUTO\n",
		"anchors":      "x-base: &base {port: 1, ram_cache: 8GiB}\n<<: *base\n" + changed("ram-cache: 8GiB\n", ""),
		"section":      "port: 1\nserve:\n  " + changed("\n", "\n  "),
		"SGLang's":     clean + "tensor-parallel-size: 1\nenable-metrics: true\ntrust_remote_code: true\n",
	} {
		got := configured(t, "serve", content)
		if !reflect.DeepEqual(got.Serve, want.Serve) {
			t.Errorf("%s: got\n%+v, want\n%+v", name, got.Serve, want.Serve)
		}
	}
}

func TestFlagsComeBeforeVariablesAndVariablesBeforeTheFile(t *testing.T) {
	path := saved(t, "model: file\nport: 1\nrevision: file\nserved-model-name: file\napi-key: file\ndecode: [a:1, b:2]\nlog-level: debug\n")
	c, err := parseIn(t, "gateway --model-path flag --decode c:3", "TERRACE_CONFIG="+path,
		"TERRACE_MODEL=variable", "TERRACE_PORT=2", "TERRACE_REVISION=", "TERRACE_API_KEY=")
	if err != nil {
		t.Fatal(err)
	}
	g := c.Gateway
	got := fmt.Sprintln(g.Model.Model, g.Decode, g.Port, g.Model.Revision, g.Gateway.Security.APIKey, c.LogLevel, g.Stop.ShutdownTimeout)
	if got != fmt.Sprintln("flag [c:3] 2 file file DEBUG", 30*time.Second) {
		t.Errorf("got %s", got)
	}
}

func TestOneFileServesAWholePool(t *testing.T) {
	const pool = `
model: org/m
cluster-token: t
engine: sglang
engine-args: [--tp-size 2, --json, '{"a": "b, c"}', 010]
ram-cache: 1GiB
store: {port: 7000}
prefill: &node {port: 7001, store: "s:7000"}
decode:
  <<: *node
  port: 7002
  engine-args: >
    --tp-size 4 \
    --trust-remote-code
gateway:
  port: 9000
  admin-api-key: boss
  store: [s:7000]
  decode: [d:7002]
`
	store, prefill, decode := configured(t, "store", pool).Store, configured(t, "prefill", pool).Prefill, configured(t, "decode", pool).Decode
	gateway, evict := configured(t, "gateway", pool).Gateway, configured(t, "cache evict", pool).Cache.Evict
	overridden, err := parseIn(t, "decode --config "+saved(t, pool)+" -- --tp-size 8")
	if err != nil {
		t.Fatal(err)
	}
	for want, got := range map[string][]any{
		"[7000 1GiB t]": {store.RPC.Port, store.Store.RAMCache, store.RPC.Cluster.ClusterToken},
		`[7001 s:7000 --tp-size|2|--json|{"a": "b, c"}|010]`: {prefill.RPC.Port, prefill.Store, strings.Join(prefill.EngineArgs, "|")},
		"[7002 s:7000 --tp-size|4|--trust-remote-code]":      {decode.RPC.Port, decode.Store, strings.Join(decode.EngineArgs, "|")},
		"[[--tp-size 8]]":                 {overridden.Decode.EngineArgs},
		"[9000 [s:7000] [d:7002] sglang]": {gateway.Port, gateway.Store, gateway.Decode, gateway.Engine},
		// The pool's model must not choose what is evicted.
		"[http://127.0.0.1:9000 boss ]": {evict.Source.Addr, evict.Source.AdminAPIKey, evict.Filter.Model},
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestPathsStartAtTheFilesFolder(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	path := saved(t, "model: ./m\ndata-dir: ~/cache\nstripe-dir: ['a,b', /c]\ndisk-secret-file: ../secret\n")
	c, err := parseIn(t, "serve --config "+path)
	if err != nil {
		t.Fatal(err)
	}
	dir, s := filepath.Dir(path), c.Serve.Store
	got := append(paths(s.StripeDir), c.Serve.Model.Model, string(s.DiskSecretFile))
	want := []string{dir + "/a,b", "/c", dir + "/m", filepath.Dir(dir) + "/secret"}
	if !slices.Equal(got, want) || !strings.HasSuffix(string(s.DataDir), "/cache") || !filepath.IsAbs(string(s.DataDir)) {
		t.Errorf("got %q and %s", got, s.DataDir)
	}
}

func TestFurtherModelsAreMappingsOrText(t *testing.T) {
	path := saved(t, `
model: m
extra-model:
  - org/a,decode=2,engine-args=["a b"]
  - model: ./b
    Model_Alias: [no, 010]
    contextLength: 1e3
    override-generation-config: {top_k: 1}
    engine-args: --tp-size 2
    revision:
`)
	c, err := parseIn(t, "serve --config "+path)
	want := `[model="org/a",decode="2",engine-args=["a b"] context-length="1000",engine-args=["--tp-size"],engine-args=["2"],model="` + filepath.Dir(path) +
		`/b",model-alias="no",model-alias="010",override-generation-config="{\"top_k\":1}",served-model-name="./b"]`
	if got := fmt.Sprint(c.Serve.ExtraModel); err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAModelsFolderKeepsTheNameThatIsWritten(t *testing.T) {
	path := saved(t, `
model: a
decode: [d:1]
extra-model:
  - model-path: b
  - {served_model_name: named, model: c}
  - d,chat-template=d.jinja; e,served-model-name=other
  - org/f
`)
	dir := filepath.Dir(path)
	for _, name := range strings.Fields("a b c d e") {
		if err := os.Mkdir(filepath.Join(dir, name), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	const extra = ", b ./b, named ./c, d ./d ./d.jinja, other ./e, org/f org/f"
	for _, c := range []struct{ flags, variable, want string }{
		{"", "TERRACE_SERVED_MODEL_NAME=", "a ./a"},
		{"--served-model-name flag", "TERRACE_SERVED_MODEL_NAME=", "flag ./a"},
		{"", "TERRACE_SERVED_MODEL_NAME=variable", "variable ./a"},
		{"--model org/m", "TERRACE_SERVED_MODEL_NAME=", "org/m org/m"},
	} {
		parsed, err := parseIn(t, "gateway --config "+path+" "+c.flags, c.variable)
		if err != nil {
			t.Fatal(err)
		}
		config, _ := parsed.Gateway.config()
		var models []string
		for _, m := range config.Models {
			models = append(models, strings.TrimSpace(m.Name()+" "+m.Source+" "+m.ChatTemplate))
		}
		if got := strings.ReplaceAll(strings.Join(models, ", "), dir, "."); got != c.want+extra {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	// A node has the same name, whichever key comes first, and wherever its host has the file.
	for content, want := range map[string]string{"model: ./a": "./a", "model: ./a\nserved-model-name: n": "n", "served-model-name: n\nmodel: ./a": "n"} {
		if got := configured(t, "decode --store s:1 --port 0", content).Decode.servedName(); got != want {
			t.Errorf("%q: a node serves %s", content, got)
		}
	}
}

func TestAMistakeInAConfigFileHasItsLine(t *testing.T) {
	bomb := "x-0: &a0 [" + strings.Repeat("a,", 9) + "a]\n"
	for i := 1; i < 10; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	// Each file starts with the line "model: m".
	for content, want := range map[string]string{
		"\nram-cach: 1GiB\nprot: 1":         `line 3: unknown key "ram-cach", did you mean "ram-cache"?` + "\n" + `pool.yaml, line 4: unknown key "prot", did you mean "port"?`,
		"12: 1":                             `line 2: unknown key "12"`,
		"inherit: true":                     `line 2: unknown key "inherit"`,
		"timeout: 5s":                       `line 2: unknown key "timeout"`,
		"gatway:\n  port: 1":                `line 2: unknown key "gatway", did you mean "gateway"?`,
		"serve:\nstore:\n  api-key: SECRET": `line 4: unknown key "api-key" in the section store; it is for gateway, serve`,
		"gateway:\n  api-key: SECRET":       "line 2: serve does not read the section gateway",
		"cluster-token: SECRET":             "line 2: serve has no cluster-token",
		"port: 1\nPORT: 2":                  "line 3: PORT is set twice, here and on line 2",
		"model_path: n":                     "line 2: model_path is set twice, here and on line 1",
		"port: 99999":                       `line 2: port: expected a valid 16 bit uint but got "99999"`,
		"gpu:\n- 0\n- x":                    "line 4: gpu: expected",
		"ram-quota:\n  a: 1GiB\n  b: lots":  `line 4: ram-quota: "lots" is not a size`,
		"device: gpu":                       `line 2: device must be one of auto, cpu, cuda, not "gpu"`,
		"page-size: 100":                    "not 100 (page-size is set in pool.yaml, line 2)",
		"api-key:":                          "set but empty, which would let anyone in; give it a value, or leave it out (api-key is set in pool.yaml, line 2)",
		"api-key: #SECRET":                  "set but empty",
		"api-key-file: ''":                  "set but empty",
		"api-key: ${SECRET}":                "line 2: api-key refers to a variable",
		"api-key: *SECRET":                  "line 2: no anchor has this name",
		"api-key: !SECRET":                  "line 2: YAML's tags are not read",
		"api-key: [SECRET]":                 "line 2: api-key takes a plain value",
		"api-key: {{ SECRET }}":             "line 2: a key must be a name",
		"api-key: “SECRET”":                 "line 2: api-key is in curly quotes",
		"api-key: SECRET\xe9":               "line 2: this line is not in UTF-8",
		"api-key: 'SECRET\nport: 1":         "line 2: this is not valid YAML",
		"api-key:SECRET\nport: 1":           "line 2: this is not valid YAML",
		"serve: {api-key:SECRET}":           "line 2: api-key needs a colon and a space",
		"api-key:\u00a0SECRET\nport: 1":     "no-break space",
		"serve:\n\tport: 1":                 "line 3: this line is indented with a tab",
		"---\nport: 1":                      "line 3: a second document",
		"```":                               "line 2: this is Markdown's code fence",
		"host: \x1b[0m":                     "line 2: this line has a control character",
		"extra-model:\n- model: a\n- model: b\n  decod: 2": `line 5: extra-model: b: "decod" is no setting`,
		"extra-model:\n- model: b\n  page_size: 100":       "line 4: extra-model: b: ",
		"extra-model:\n- model: a\n- decode: 2":            "line 4: extra-model: each needs a model",
		"extra-model:\n  small:\n    model: a":             `line 3: "small" is no setting of a model; each model is an item`,
		"extra-model:\n" + strings.Repeat("- a\n", 99):     "line 34: extra-model: a gateway serves at most 32 models",
		"serve:\n  model: [a, b]":                          "line 3: model takes one model; list the others under extra-model",
		"tp-size: 4":                                       "line 2: tp-size: the built-in engine runs a model on one card",
		"engine: sglang\ntp-size: 1":                       "line 3: tp-size is the engine's own flag",
		"engine-args: {api-key: SECRET}":                   "line 2: engine-args must be a list",
		"x-a: &a [*a]":                                     "inside its own anchor",
		"x-a: &a {<<: *a}":                                 "inside its own anchor",
		bomb:                                               "too many values",
		strings.Repeat("# comment\n", 110_000):             "larger than 1 MiB",
	} {
		path := saved(t, "model: m\n"+content+"\n")
		_, err := parseIn(t, "serve --config "+path)
		got := strings.ReplaceAll(fmt.Sprint(err), path, "pool.yaml")
		if !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%.60q: got %s", content, got)
		}
	}
}
