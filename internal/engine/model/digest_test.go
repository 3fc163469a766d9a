package model_test

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// A digest is part of every page key, so a change to one of these empties users' caches.
func TestReleasedDigestsDoNotChange(t *testing.T) {
	for _, c := range []struct {
		model, options, draft string
		dummy                 bool
		want                  string
	}{
		{model: "llama", want: "52b303f7c5d5815844b57e2a01e2ff6e6981bd645cc1589edebc8cbba6d52433"},
		{model: "qwen2", want: "fc670280d4d11a16b4639522fb81b64aefb57ed856397d8e3a239da69cae4684"},
		{model: "qwen3", want: "e249625ab8e9b5b7dd9361f1642ffa0cd30ebcf4e2668a5569095b7b488fc863"},
		{model: "gemma3", want: "c0da282e8479d4863dae530fbb71dabe87b81010cd27212eebfdc6d2fb9b1a4f"},
		{model: "nanbeige", want: "cfc68c48e8e0afeef4450d82d5fc89ae9b561095bbdb91153980d5812b2d7110"},
		{model: "smollm3", want: "e7f6ccdcc1780e83ab4a07fa228fde40437de7e2618f3a2ef4c2d726b0b31f89"},
		{model: "granitemoe", want: "1c7a67fc3f3684c9618fbc890f4eecb4fcc2408b6ecb250dc6a58517badac265"},
		{model: "qwen3moe", want: "344e8f2ea646a7647072b3c5559a7acf861036d1d28e00f23ec43f20781603e3"},
		{model: "qwen3", draft: "qwen3-dspark", want: "523e9d64eaf3206f30aee46ce761ddd99c6578a067696aec777631ecf601f9dc"},
		{model: "llama", dummy: true, want: "2881f3020d5d802709fbfc9da1674ec3ab18989a4e6b9e5c0e826100f6076c14"},
		{model: "qwen2", dummy: true, want: "0eaaf10a9e4a0bc893a40ca970c6432f67bbc3f691b2a6804798429d34d7fdb5"},
		{model: "qwen3", dummy: true, want: "565117dc9b76810739145bc69850d2c0cec4cac5b4fed1f8b8ee30ce6286e8b0"},
		{model: "gemma3", dummy: true, want: "ea2184beb4a60f141faec58e22b665604f4a8d2d82d7d3d96962dd325dca8c2e"},
		{model: "nanbeige", dummy: true, want: "3b0f29a36fd92c06eb9ae2df5436e21ec6ebf9127a5b2bd42c6cfcbbbcaef43d"},
		{model: "qwen3", draft: "qwen3-dspark", dummy: true, want: "03081fa17c4490bac3ddfb61effae1da348b152ddf9709c2ab86fd636fb8e113"},
		{model: "llama", dummy: true, options: `"attention_bias": true, "mlp_bias": true`,
			want: "65b8b860c904ec1d45da79c1e2a1fd0ce17af0726a0071779502f05bbc3bedee"},
		{model: "qwen2", dummy: true, options: `"use_sliding_window": true`,
			want: "1c963ca1c220b8b154c49f0290ef7b5ed7ca679981c121ca7a66376662beb10e"},
		{model: "qwen2", dummy: true, options: `"use_sliding_window": true, "max_window_layers": 0`,
			want: "7c94e4b805d04073abae81c47d5a439d9f43a350aa7897d4942f8447e78539cc"},
		{model: "qwen3", dummy: true, options: `"attention_bias": true`,
			want: "eb63e4d719969abcdc5bf4feb97b65ae6831e8e28ef3937d0f404883a489f585"},
		{model: "gemma3", dummy: true, options: `"attention_bias": true, "tie_word_embeddings": false`,
			want: "78175fb80636f66e42ff0e3c37e5de190f1a51a845ee27b0641316da3b3c6888"},
		{model: "nanbeige", dummy: true, options: `"qk_layernorm": true, "skip_loop_final_norm": true`,
			want: "11cc8406399bd88f05c69e4cfbc28a6af0e4689498fdedf441a5762a47f36938"},
	} {
		dir := testmodel.Dir(c.model)
		if c.options != "" {
			dir = with(t, c.model, c.options)
		}
		draftDir := ""
		if c.draft != "" {
			draftDir = testmodel.Dir(c.draft)
		}
		m, err := model.Open(dir, model.Options{Draft: draftDir, Random: c.dummy})
		if err != nil {
			t.Fatal(err)
		}
		got := m.Digest()
		m.Close()
		if got != c.want {
			t.Errorf("%+v: the digest is %s", c, got)
		}
	}
}

func digestOf(t *testing.T, dir string) string {
	m, err := model.Open(dir, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	return m.Digest()
}

func TestDigestFollowsEachFamilysOptions(t *testing.T) {
	for _, c := range []struct {
		model, options string
		same           bool
	}{
		{"smollm3", `"no_rope_layers": null`, true},
		{"smollm3", `"no_rope_layers": [1, 1, 0, 1]`, false},
		{"granitemoe", `"router_aux_loss_coef": 0.5`, true},
		{"granitemoe", `"num_experts_per_tok": 7`, false},
		{"granitemoe", `"hidden_act": "gelu_pytorch_tanh"`, false},
		{"granitemoe", `"embedding_multiplier": 11`, false},
		{"granitemoe", `"attention_multiplier": 0.5`, false},
		{"granitemoe", `"residual_multiplier": 0.5`, false},
		{"granitemoe", `"logits_scaling": 5`, false},
		{"qwen3moe", `"num_experts": null, "num_local_experts": 40`, true},
		// The checkpoint has a head of its own, which wins.
		{"qwen3moe", `"tie_word_embeddings": true`, true},
		{"qwen3moe", `"norm_topk_prob": false`, false},
		{"qwen35moe", `"mamba_ssm_dtype": "float32", "output_gate_type": "swish"`, true},
		{"qwen35moe", `"rope_parameters": {"partial_rotary_factor": 0.5}`, false},
		{"qwen35moe", `"rope_parameters": {"rope_type": "yarn", "factor": 1}`, true},
		{"qwen35moe", `"rope_parameters": {"rope_type": "yarn", "factor": 1, "attention_factor": 2}`, false},
		{"qwen4", `"output_gate_type": "silu"`, false},
		{"qwen4", `"indexer_budget": 64`, false},
		{"qwen4", `"indexer_budget": 16, "indexer_compress_ratio": 2`, false},
	} {
		same := digestOf(t, with(t, c.model, c.options)) == digestOf(t, testmodel.Dir(c.model))
		if same != c.same {
			t.Errorf("%s with %s: the digest should be the same: %v", c.model, c.options, c.same)
		}
	}
}
