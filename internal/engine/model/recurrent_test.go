package model_test

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

var recurrentModels = []string{"qwen35", "qwen35moe", "qwen4", "qwen4moe"}

func TestStateIsWrittenInItsOwnPartsBeforeSelect(t *testing.T) {
	for _, name := range recurrentModels {
		m, _ := testmodel.Open(t, name)
		if !m.Program.KV.HasState() {
			t.Fatalf("%s has no state group", name)
		}
		state := m.Program.KV.Groups[engine.StateGroup]
		selectAt := slices.IndexFunc(m.Program.Ops, func(op engine.Op) bool {
			_, is := op.(engine.Select)
			return is
		})
		next := 0
		for _, op := range m.Program.Ops[:selectAt] {
			first, count := next, 0
			switch op := op.(type) {
			case engine.Conv:
				first, count = op.Part, op.Parts(state.PartBytes)
			case engine.DeltaRule:
				first, count = op.Part, op.ValueHeads
			}
			if first != next {
				t.Errorf("%s: a %T starts at part %d, want %d", name, op, first, next)
			}
			next += count
		}
		if next != state.Layers {
			t.Errorf("%s writes %d of %d parts before Select", name, next, state.Layers)
		}
	}
}

func TestRecurrentModelsMatchTransformers(t *testing.T) {
	for _, name := range recurrentModels {
		tolerance := tolerance
		if strings.HasPrefix(name, "qwen4") { // whose logits have half the usual spread
			tolerance /= 2
		}
		m, ref := testmodel.Open(t, name)
		expectLogits(t, name, m, ref, tolerance)
		if name != "qwen35moe" && name != "qwen4" {
			continue
		}
		for _, variant := range testmodel.Variants(t, name) {
			m := open(t, testmodel.WithOptions(t, name, variant.Options), model.Options{})
			expectLogits(t, name+" with "+string(variant.Options), m, variant.Reference, tolerance)
		}
	}
}

func TestQwen35MatchesTransformersAtItsRealWidth(t *testing.T) {
	dir := os.Getenv("TERRACE_TEST_REAL_WIDTH")
	if dir == "" {
		t.Skip("needs TERRACE_TEST_REAL_WIDTH, a folder that scripts/make_recurrent_fixtures.py --real-width has written")
	}
	m, ref := testmodel.OpenDir(t, dir)
	expectLogits(t, "Qwen3.5-27B's width", m, ref, tolerance)
}

func TestRecurrentModelsQuantizeAtLoad(t *testing.T) {
	const deltaNet, mixture = "int4/32 bf16 int4/32 ", "bf16 int4/32 int4/32 bf16 int4/32 int4/32 "
	const connection = "int8/32 bf16 int8/32 "
	for name, want := range map[string]string{
		"qwen35moe": "int8/32 " + deltaNet + mixture,
		"qwen4":     "int8/32 " + connection + deltaNet + connection + "int4/32 int4/32 " + connection + "int4/32 bf16 int4/32 ",
	} {
		m := open(t, testmodel.Dir(name), model.Options{Quantization: "int4"})
		if got := formats(m); !strings.HasPrefix(got, want) {
			t.Errorf("%s has the formats %s, want %s first", name, got, want)
		}
	}
	// The reference has the weights before their rounding, which costs several times what BF16 arithmetic does.
	for name, most := range map[string]float64{"qwen35": 0.1, "qwen4": 0.02} {
		_, ref := testmodel.Open(t, name)
		m := open(t, testmodel.Dir(name), model.Options{Quantization: "int8"})
		mean := ref.Mean(logits(t, m, ref, 1, trial.Setup{PageSize: 32, Chunk: 100}))
		if !(mean <= most) {
			t.Errorf("%s in int8 is off by %v on average, over the limit of %v", name, mean, most)
		}
	}
}

func TestATextModelLoadsUnderEitherPrefix(t *testing.T) {
	_, ref := testmodel.Open(t, "qwen35moe")
	renamed := tensors{"mtp.fc.weight": one, "model.visual.pos_embed.weight": one}
	from, to := "model.", "model.language_model."
	all := readTensors(t, "qwen35moe")
	if _, nested := all[to+"norm.weight"]; nested {
		from, to = to, from
	}
	for name, tensor := range all {
		renamed[strings.Replace(name, from, to, 1)] = tensor
	}
	expectLogits(t, to, open(t, withTensors(t, "qwen35moe", renamed), model.Options{}), ref, tolerance)
}

// withTextOptions lays options over the text_config of the config.json in a folder, and writes it to another.
func withTextOptions(t *testing.T, from, to string, options map[string]any) string {
	var config map[string]any
	data, _ := os.ReadFile(filepath.Join(from, "config.json"))
	if err := json.Unmarshal(data, &config); err != nil {
		t.Fatalf("%s: %v", from, err)
	}
	maps.Copy(config["text_config"].(map[string]any), options)
	data, _ = json.Marshal(config)
	if err := os.WriteFile(filepath.Join(to, "config.json"), data, 0o600); err != nil {
		t.Fatal(err)
	}
	return to
}

func TestPublishedQwen35ConfigurationsRun(t *testing.T) {
	dirs, _ := filepath.Glob(os.Getenv("TERRACE_TEST_CONFIGS"))
	if dirs == nil {
		t.Skip("needs TERRACE_TEST_CONFIGS, a pattern for folders with the config.json of a model of the Qwen3.5 line")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			layout := open(t, dir, model.Options{Random: true}).Program.KV.Layout(256)
			t.Logf("%d KiB a token, and %.1f MiB of state", layout.PageBytes(0)/256>>10, float64(layout.PageBytes(engine.StateGroup))/(1<<20))

			cut := map[string]any{"num_hidden_layers": 2, "layer_types": []string{"linear_attention", "full_attention"}, "vocab_size": 512}
			m := open(t, withTextOptions(t, dir, t.TempDir(), cut), model.Options{Random: true})
			prompt := testmodel.Reference{Tokens: []int32{5, 6, 7, 8, 9}, Positions: []int{4}}
			row := logits(t, m, prompt, 1, trial.Setup{PageSize: 256, Chunk: 3})[0]
			if spread := float64(slices.Max(row) - slices.Min(row)); math.IsNaN(spread) || spread < 1 || spread > 20 {
				t.Errorf("the logits span %v", spread)
			}
		})
	}
}
