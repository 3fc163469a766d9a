package cuda

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func expectTransformersLogits(t *testing.T, name string) {
	t.Run(name, func(t *testing.T) {
		b := fastest(t)
		m, ref := testmodel.Open(t, name)
		// Unless asked for all, the emulator stops at a few times the fixtures' windows.
		for !everyFormat() && slices.Max(ref.Positions) > 128 {
			ref.Positions = ref.Positions[:len(ref.Positions)-1]
			ref.Logits = ref.Logits[:len(ref.Positions)]
		}
		got := must(trial.Logits(b, m.Program, trial.Setup{PageSize: 64, Chunk: 100}, ref.Tokens, ref.Positions))
		worst := ref.Worst(got)
		t.Logf("at most %.3f from transformers", worst)
		allowed := fixtureTolerance
		if strings.HasPrefix(name, "qwen4") { // its logits have half the usual spread
			allowed /= 2
		}
		if !(worst <= allowed) {
			t.Error("that is over the tolerance")
		}
	})
}

func TestLogitsOfGptOssAndGemma4MatchTransformers(t *testing.T) {
	for _, name := range []string{"gptoss", "gemma4", "gemma4moe", "gemma4shared"} {
		expectTransformersLogits(t, name)
	}
}

// Each shape takes modules of its own, so unless asked for all, the emulator runs one of each line.
func TestLogitsOfHybridModelsMatchTransformers(t *testing.T) {
	names := []string{"qwen35", "qwen4moe"}
	if everyFormat() {
		names = append(names, "qwen35moe", "qwen4")
	}
	for _, name := range names {
		expectTransformersLogits(t, name)
	}
}

// Each format takes a module, so unless asked for all, the emulator runs those that other tests have compiled.
func TestLogitsOfPackedCheckpointsMatchTransformers(t *testing.T) {
	names := []string{"mxfp4", "modelopt-nvfp4"}
	if everyFormat() {
		names = nil
		for _, entry := range must(os.ReadDir(testmodel.Dir("quantized"))) {
			if entry.IsDir() {
				names = append(names, entry.Name())
			}
		}
	}
	for _, name := range names {
		expectTransformersLogits(t, "quantized/"+name)
	}
}
