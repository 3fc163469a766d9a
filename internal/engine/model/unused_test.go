package model_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

var one = safetensors.Tensor{DType: "BF16", Shape: []int{1}, Data: []byte{0x80, 0x3f}}

func withExtra(t *testing.T, name, extra string, tensor safetensors.Tensor) string {
	all := readTensors(t, name)
	all[extra] = tensor
	return withTensors(t, name, all)
}

func expectRefusal(t *testing.T, dir, draftDir, cause string) {
	t.Helper()
	if _, err := model.Open(dir, model.Options{Draft: draftDir}); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a refusal that names %s", err, cause)
	}
}

func TestNoTensorThatCouldChangeTheResultIsLeftOut(t *testing.T) {
	for _, c := range [][2]string{
		{"llama", "model.layers.0.self_attn.q_proj.bias"},
		{"llama", "model.layers.0.self_attn.q_norm.weight"},
		{"llama", "model.layers.0.self_attn.q_proj.lora_A.weight"},
		{"qwen2", "model.layers.0.self_attn.o_proj.bias"},
		{"qwen3", "lm_head.bias"},
		{"qwen3", "model.layers.0.mlp.down_proj.weight_scale_inv"},
		{"gemma3", "model.layers.99.input_layernorm.weight"},
		{"nanbeige", "model.layers.0.self_attn.sinks"},
		{"smollm3", "model.norm.bias"},
		{"smollm3", "model.embed_positions.weight"},
		{"granitemoe", "model.layers.0.shared_mlp.input_linear.weight"},
		{"qwen3moe", "model.layers.0.mlp.gate.e_score_correction_bias"},
		{"qwen3moe", "model.layers.0.mlp.experts.40.up_proj.weight"},
	} {
		expectRefusal(t, withExtra(t, c[0], c[1], one), "", c[1])
	}
	expectRefusal(t, testmodel.Dir("qwen3"), withExtra(t, "qwen3-dspark", "d2t", one), "d2t")
}

func TestTensorsThatChangeNothingKeepThePageKeys(t *testing.T) {
	want := digestOf(t, testmodel.Dir("qwen3"))
	for name, tensor := range map[string]safetensors.Tensor{
		"model.layers.0.self_attn.rotary_emb.inv_freq": one,
		"mtp.layers.0.mlp.up_proj.weight":              one,
		"vision_tower.encoder.norm.weight":             one,
		"v_head.summary.weight":                        one,
		"model.layers.0.self_attn.o_proj.bias":         {DType: "BF16", Shape: []int{1}, Data: []byte{0, 0}},
	} {
		if digestOf(t, withExtra(t, "qwen3", name, tensor)) != want {
			t.Errorf("%s changed the digest", name)
		}
	}
	digestOf(t, with(t, "llama", `"num_hidden_layers": 1, "num_nextn_predict_layers": 8`))
}

func TestAShardThatTheIndexLeavesOutIsRefused(t *testing.T) {
	all := readTensors(t, "smollm3")
	dir := withTensors(t, "smollm3", all)
	weightMap := map[string]string{}
	for name := range all {
		weightMap[name] = "model-00001-of-00002.safetensors"
	}
	index, _ := json.Marshal(map[string]any{"weight_map": weightMap})
	head := filepath.Join(withTensors(t, "smollm3", tensors{"lm_head.weight": one}), safetensors.SingleFile)
	for _, err := range []error{
		os.WriteFile(filepath.Join(dir, safetensors.IndexFile), index, 0o600),
		os.Rename(filepath.Join(dir, safetensors.SingleFile), filepath.Join(dir, "model-00001-of-00002.safetensors")),
		os.Link(head, filepath.Join(dir, "model-00002-of-00009.safetensors")), // from an earlier save
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	digestOf(t, dir)
	if err := os.Link(head, filepath.Join(dir, "model-00002-of-00002.safetensors")); err != nil {
		t.Fatal(err)
	}
	expectRefusal(t, dir, "", "lm_head.weight is in model-00002-of-00002.safetensors")
}

func TestAFolderWithAnAdapterIsRefused(t *testing.T) {
	expectRefusal(t, edited(t, "llama", safetensors.AdapterFile, func(string) string { return "{}" }), "", "adapter_config.json")
}

func TestRopeScalingReplacesRopeParametersAsInTransformers(t *testing.T) {
	// Laid over each other, these would be the default type, or have another beta_fast.
	for _, parameters := range []string{`{"rope_type": "default", "rope_theta": 10000}`, `{"beta_fast": 4}`} {
		if digestOf(t, with(t, "qwen2", `"rope_parameters": `+parameters)) != digestOf(t, testmodel.Dir("qwen2")) {
			t.Errorf("%s was not replaced", parameters)
		}
	}
}
