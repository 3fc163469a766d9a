package model_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func TestAMultimodalCheckpointServesItsTextModel(t *testing.T) {
	for _, c := range []struct{ text, textFields, architecture, body, tower string }{
		{"gemma3", `"model_type": "gemma3_text"`, "Gemma3ForConditionalGeneration", "language_model.model.", "vision_tower.norm.weight"},
		{"gemma4shared", `"model_type": "gemma4_text"`, "Gemma4ForConditionalGeneration", "model.language_model.", "model.audio_tower.output_proj.bias"},
		{"gemma4", `"model_type": "gemma4_unified_text", "hidden_size_per_layer_input": 8`, "Gemma4UnifiedForConditionalGeneration", "model.language_model.", "model.vision_embedder.pos_embedding"},
	} {
		all := tensors{c.tower: one}
		for name, tensor := range readTensors(t, c.text) {
			all[strings.Replace(name, "model.", c.body, 1)] = tensor
		}
		text, err := os.ReadFile(filepath.Join(with(t, c.text, c.textFields), "config.json"))
		if err != nil {
			t.Fatal(err)
		}
		dir := withTensors(t, c.text, all)
		config := fmt.Appendf(nil, `{"architectures": [%q], "eos_token_id": [1, 106], "text_config": %s}`, c.architecture, text)
		if err := os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600); err != nil {
			t.Fatal(err)
		}
		m := open(t, dir, model.Options{})
		_, ref := testmodel.Open(t, c.text)
		expectLogits(t, c.architecture, m, ref, tolerance)
		if eos := fmt.Sprint(m.Config.EOS); eos != "[1 106]" {
			t.Errorf("%s ends at %s, and not at its outer eos_token_id", c.architecture, eos)
		}
	}
}
