// Race compares Terrace with llama.cpp and vLLM, on the same cores, model and precision. Run it with make race.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/hub"
)

const (
	defaultModel  = "HuggingFaceTB/SmolLM2-135M-Instruct"
	contextLength = 8192
	// plainTemplate replaces that of any other model, whose long preamble would be a hit in every cold prompt.
	plainTemplate = "{% for m in messages %}{{ m['role'] + ': ' + m['content'] + '\\n' }}{% endfor %}assistant:"
)

type options struct {
	Model     string `default:"${model}" help:"A folder, or a Hugging Face id, with 16-bit weights."`
	Precision string `default:"bf16" enum:"bf16,int8,int4" help:"The weights' precision. llama.cpp gets Q8_0 for int8 and Q4_0 for int4, and vLLM runs only bf16."`
	GGUF      string `name:"gguf" type:"existingfile" help:"The model in BF16, from llama.cpp's converter. SmolLM2, SmolLM3 and GraniteMoe need none."`

	Measures      []string      `default:"${measures}" enum:"${measures}" help:"What to measure."`
	Contestants   []string      `default:"${contestants}" enum:"${contestants}" help:"Whom to measure."`
	Rounds        int           `default:"2" help:"Rounds of the short measures."`
	LongRounds    int           `default:"1" help:"Rounds of the long ones: ${long}."`
	Duration      time.Duration `default:"4s" help:"How long each decode is measured."`
	StreamContext int           `default:"1024" help:"Tokens in the prompts of 16 streams, up to 1024."`
	Text          string        `default:"docs/architecture.md" type:"path" help:"The text on which the divergence of quantised weights is measured."`

	Terrace string `default:"bin/terrace" type:"path" help:"Terrace's binary."`
	Llama   string `default:"bin/llama-native" type:"path" help:"The folder that llama-cpp-python is installed in."`
	VLLM    string `name:"vllm" default:"bin/python-vllm" type:"path" help:"vLLM's Python environment."`
	Folder  string `default:"bin/race-files" type:"path" help:"Where logs, converted weights and Terrace's disk tier go."`

	TerraceArgs string `placeholder:"WORDS" help:"More flags for terrace serve. Here and in the next two, NAME=VALUE before them sets a variable."`
	LlamaArgs   string `placeholder:"WORDS" help:"More flags for llama-server."`
	VLLMArgs    string `name:"vllm-args" placeholder:"WORDS" help:"More flags for vllm serve."`
}

func (o *options) Validate() error {
	if o.Rounds < 1 || o.LongRounds < 1 || o.Duration <= 0 {
		return errors.New("--rounds, --long-rounds and --duration must be above 0")
	}
	if o.StreamContext < 1 || o.StreamContext > streamTokens/2 {
		return fmt.Errorf("--stream-context must be from 1 to %d", streamTokens/2)
	}
	return nil
}

func (o *options) quantized() bool { return o.Precision != "bf16" }

func main() {
	var all, long []string
	for _, m := range measures(0) {
		all = append(all, m.name)
		if m.long {
			long = append(long, m.name)
		}
	}
	var o options
	parser := kong.Parse(&o, kong.Description("Compare Terrace with llama.cpp and vLLM."),
		kong.Vars{"model": defaultModel, "measures": strings.Join(all, ","), "long": strings.Join(long, ", "), "contestants": "terrace,llama,vllm"})
	slog.SetLogLoggerLevel(slog.LevelWarn)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	parser.FatalIfErrorf(o.run(ctx))
}

func (o *options) run(ctx context.Context) error {
	// Each server reads flags from variables too, which the report would not show.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc([]string{"TERRACE_", "LLAMA_ARG_", "VLLM_", "OMP_"}, func(p string) bool { return strings.HasPrefix(name, p) }) {
			_ = os.Unsetenv(name) // never fails on Unix
		}
	}
	weights, err := hub.Resolve(ctx, o.Model, hub.Options{Weights: true, Progress: os.Stderr})
	if err != nil {
		return err
	}
	tokenBytes, err := kvBytes(weights)
	if err != nil {
		return err
	}
	logs := filepath.Join(o.Folder, "logs")
	if err := errors.Join(os.RemoveAll(logs), os.MkdirAll(logs, 0o777)); err != nil {
		return err
	}
	r := race{options: o, progress: os.Stderr, started: time.Now()}
	for _, m := range measures(o.StreamContext) {
		if slices.Contains(o.Measures, m.name) && (m.load != noServer || o.quantized()) {
			r.measures = append(r.measures, m.at(o.quantized()))
		}
	}
	s := setting{weights: weights, gguf: o.GGUF, text: o.Text, precision: o.Precision, tokenBytes: tokenBytes, folder: o.Folder, threads: machine.Cores()}
	if o.Model != defaultModel {
		s.template = filepath.Join(o.Folder, "template.jinja")
		if err := os.WriteFile(s.template, []byte(plainTemplate), 0o666); err != nil {
			return err
		}
	}
	for _, c := range []*contestant{s.terrace(o.Terrace, o.TerraceArgs), s.llama(o.Llama, o.LlamaArgs), s.vllm(o.VLLM, o.VLLMArgs)} {
		c.log = filepath.Join(logs, c.name+".log")
		if slices.Contains(o.Contestants, c.name) && (c.name != "vllm" || !o.quantized()) {
			r.contestants = append(r.contestants, c)
		}
	}
	err = r.run(ctx)
	_, printErr := os.Stdout.WriteString(r.markdown(strings.NewReplacer(weights, "MODEL", o.Folder, "FOLDER", o.VLLM, "VENV")))
	return errors.Join(err, printErr)
}

// kvBytes returns the size of one token's KV in 16 bits.
func kvBytes(weights string) (bytes int, err error) {
	m, err := model.Open(weights, model.Options{Random: true})
	if err != nil {
		return 0, err
	}
	defer m.Close()
	layout := m.Program.KV.Layout(engine.PageQuantum)
	for group := range layout.Groups {
		bytes += layout.PageBytes(group) / engine.PageQuantum
	}
	return bytes, nil
}
