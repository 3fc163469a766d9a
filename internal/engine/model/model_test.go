package model_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// edited copies a small checkpoint, and changes one of its files.
func edited(t *testing.T, name, file string, edit func(string) string) string {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(testmodel.Dir(name))); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, file)
	b, _ := os.ReadFile(path)
	if err := os.WriteFile(path, []byte(edit(string(b))), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// with lays fields over a checkpoint's configuration.
func with(t *testing.T, name, fields string) string {
	return edited(t, name, "config.json", func(s string) string { return s[:strings.LastIndex(s, "}")] + "," + fields + "}" })
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{"llama", `"architectures": ["MixtralForCausalLM"]`, `"MixtralForCausalLM"`},
		{"llama", `"quantization_config": {"bits": 4}`, "quantization_config"},
		{"llama", `"hidden_size": "wide"`, "hidden_size"},
		{"llama", `"num_hidden_layers": 0`, "num_hidden_layers"},
		{"llama", `"num_hidden_layers": 99`, "model.layers."},
		{"llama", `"intermediate_size": 7`, "gate_proj"},
		{"llama", `"hidden_act": "relu2"`, "relu2"},
		{"llama", `"rope_scaling": {"rope_type": "longrope"}`, "longrope"},
		{"qwen3", `"rope_parameters": null, "rope_scaling": {"factor": 8}`, "no rope_type"},
		{"qwen3", `"rope_scaling": {"rope_type": "yarn", "factor": 4}`, "rope_scaling and rope_parameters"},
		{"llama", `"rope_parameters": {"rope_theta": 50}`, "rope_scaling and rope_parameters"},
		{"qwen3", `"rope_parameters": {"full_attention": {"rope_theta": 50}, "sliding_attention": {"rope_theta": 9}}`, "sliding_attention"},
		{"gemma3", `"rope_parameters": {"rope_theta": 50}`, "under full_attention"},
		{"llama", `"is_causal": false`, "is_causal"},
		{"llama", `"per_layer_config": {"0": {"rms_norm_eps": 1}}`, "per_layer_config"},
		{"llama", `"transformers_weights": "tuned.safetensors"`, "transformers_weights"},
		{"llama", `"model_type": "smollm3"`, "model_type"},
		{"llama", `"model_type": "mistral", "sliding_window": 8`, "sliding_window"},
		{"llama", `"num_hidden_layers": 1`, "model.layers.1."},
		{"gemma3", `"final_logit_softcapping": 30`, "final_logit_softcapping"},
		{"gemma4", `"hidden_size_per_layer_input": 8`, "embed_tokens_per_layer"},
		{"gemma4", `"hidden_size_per_layer_input": -1`, "hidden_size_per_layer_input"},
		{"gemma4", `"num_kv_shared_layers": 4`, "no earlier layer of its type"},
		{"gemma4", `"num_kv_shared_layers": 5`, "num_kv_shared_layers must be from 0 to 4"},
		{"gemma4shared", `"hidden_size_per_layer_input": 0`, "embed_tokens_per_layer"},
		{"gemma4shared", `"vocab_size_per_layer_input": 330`, "vocab_size_per_layer_input"},
		{"gemma4shared", `"num_kv_shared_layers": 3`, "layers.3.self_attn.k_proj"},
		{"gemma4shared", `"use_double_wide_mlp": false`, "layers.3.mlp.gate_proj"},
		{"gemma4", `"use_bidirectional_attention": "all"`, "use_bidirectional_attention"},
		{"gemma4", `"per_layer_config": {"1": {"intermediate_size": 8}}`, "intermediate_size"},
		{"gemma4", `"per_layer_config": {"1": {"head_dim": 8}}`, "layers of one type"},
		{"gemma4", `"per_layer_config": null, "global_head_dim": 0`, "head_dim"},
		{"gemma4", `"per_layer_config": null, "num_global_key_value_heads": 3`, "num_key_value_heads"},
		{"gemma4", `"attention_k_eq_v": false`, "v_proj"},
		{"gemma4", `"enable_moe_block": true`, "num_experts"},
		{"gemma4moe", `"text_config": null`, "text_config"},
		{"gptoss", `"swiglu_limit": 0`, "swiglu_limit"},
		{"gptoss", `"num_local_experts": 8`, "router.weight"},
		{"nanbeige", `"loop_share_kv": true`, "loop_share_kv"},
		{"nanbeige", `"insert_ngram_layer_idx": [1]`, "insert_ngram_layer_idx"},
		{"nanbeige", `"qk_layernorm": true`, "q_layernorm"},
		{"smollm3", `"no_rope_layers": [1, 0]`, "no_rope_layers"},
		{"smollm3", `"no_rope_layers": null, "no_rope_layer_interval": 0`, "no_rope_layer_interval"},
		{"smollm3", `"layer_types": ["full_attention", "full_attention", "full_attention", "chunked_attention"]`, "chunked_attention"},
		{"smollm3", `"mlp_bias": true`, "gate_proj.bias"},
		{"smollm3", `"mlp_bias": 3`, ": mlp_bias can't be the number"},
		{"smollm3", `"rope_parameters": {"rope_theta": 50}, "rope_scaling": {"rope_type": "linear", "factor": 2}`, "rope_scaling and rope_parameters"},
		{"llama", `"original_max_position_embeddings": 64`, "original_max_position_embeddings"},
		{"smollm3", `"original_max_position_embeddings": 64, "rope_scaling": {"rope_type": "yarn", "factor": 2}`, "original_max_position_embeddings"},
		{"smollm3", `"rope_scaling": {"rope_type": "yarn", "factor": 2, "beta_fast": 0}`, "beta_fast"},
		{"granitemoe", `"num_local_experts": 0`, "num_local_experts"},
		{"granitemoe", `"num_local_experts": 16`, "router.layer.weight"},
		{"granitemoe", `"num_experts_per_tok": 33`, "num_experts_per_tok"},
		{"granitemoe", `"residual_multiplier": 0`, "residual_multiplier"},
		{"granitemoe", `"logits_scaling": -1`, "logits_scaling"},
		{"qwen35moe", `"layer_types": null, "full_attention_interval": 9`, "no full_attention layer"},
		{"qwen35moe", `"layer_types": ["linear_attention", "full_attention", "sliding_attention"]`, "sliding_attention"},
		{"qwen35moe", `"layer_types": ["full_attention"]`, "layer_types"},
		{"qwen35moe", `"linear_num_value_heads": 5`, "linear_num_value_heads"},
		{"qwen35moe", `"linear_conv_kernel_dim": 3`, "conv1d"},
		{"qwen35moe", `"attn_output_gate": false`, "attn_output_gate"},
		{"qwen35moe", `"output_gate_type": "sigmoid"`, "output_gate_type"},
		{"qwen35moe", `"hidden_act": "gelu_new"`, "hidden_act"},
		{"qwen35moe", `"mlp_only_layers": [0]`, "mlp_only_layers"},
		{"qwen35moe", `"shared_expert_intermediate_size": 0`, "shared_expert_intermediate_size"},
		{"qwen35moe", `"rope_parameters": {"partial_rotary_factor": 0.1}`, "partial_rotary_factor"},
		{"qwen35moe", `"rope_parameters": {"rope_type": "proportional"}`, "proportional"},
		{"qwen4", `"rope_scaling": {"rope_type": "linear", "factor": 2}`, "rope_scaling and rope_parameters"},
		{"qwen4", `"hc_count": 1`, "hc_count"},
		{"qwen4", `"output_gate_type": "tanh"`, "output_gate_type"},
		{"qwen4", `"indexer_kv_heads": 2`, "indexer_kv_heads"},
		{"qwen4", `"indexer_budget": 30`, "indexer_budget"},
		{"qwen4", `"indexer_head_dim": 6`, "indexer_head_dim"},
		{"qwen4", `"ple_layer_ids": [1]`, "ple_layer_ids"},
		{"qwen4moe", `"text_config": {"model_type": "qwen4_text"}`, "model_type"},
		{"qwen3moe", `"num_local_experts": 41`, "num_local_experts"},
		{"qwen3moe", `"num_experts_per_tok": 0`, "num_experts_per_tok"},
		{"qwen3moe", `"decoder_sparse_step": 0`, "decoder_sparse_step"},
		{"qwen3moe", `"decoder_sparse_step": 2`, "model.layers.0.mlp.gate_proj"},
		{"qwen3moe", `"moe_intermediate_size": 9`, "experts.0.gate_proj"},
		{"qwen3moe", `"sliding_window": 8, "layer_types": ["full_attention", "sliding_attention", "full_attention"]`, "layer_types"},
	} {
		if _, err := model.Open(with(t, c[0], c[1]), model.Options{}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v", c[1], err)
		}
	}
}

func TestDigestFollowsTheNumbers(t *testing.T) {
	original := digestOf(t, testmodel.Dir("nanbeige"))
	for name, c := range map[string]struct {
		dir  string
		same bool
	}{
		"BOM and CRLF": {edited(t, "nanbeige", "config.json", func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") }), true},
		"idle options": {with(t, "nanbeige", `"insert_ngram_layer_idx": [], "loop_loss_weights": [], "use_cache": false`), true},
		"more passes":  {with(t, "nanbeige", `"loop_loss_weights": [0.1, 0.1]`), false},
		"rotary base":  {with(t, "nanbeige", `"rope_theta": 5`), false},
		"one weight":   {edited(t, "nanbeige", "model.safetensors", func(s string) string { return s[:len(s)-2] + "\x01\x01" }), false},
	} {
		if (digestOf(t, c.dir) == original) != c.same {
			t.Errorf("%s: the digest should be the same: %v", name, c.same)
		}
	}
}
