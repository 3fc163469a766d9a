package model_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// nanbeigeDraft has the fields of Nanbeige/Nanbeige4.2-3B-DSpark, at the size of the small
// Nanbeige checkpoint. Like that draft, it taps the last layer of the first pass, and the second pass.
const nanbeigeDraft = `{
	"architectures": ["Qwen3DSparkModel"], "model_type": "qwen3",
	"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 331,
	"num_attention_heads": 6, "num_key_value_heads": 1, "head_dim": 32,
	"rms_norm_eps": 1e-05, "rope_theta": 70000000, "rope_scaling": null,
	"layer_types": ["full_attention", "full_attention"], "sliding_window": null, "use_sliding_window": false,
	"block_size": 7, "num_target_layers": 4, "markov_rank": 8, "markov_head_type": "vanilla",
	"dflash_config": {
		"projector_type": "dspark", "attention_mode": "gqa", "target_layer_ids": [1, 2], "mask_token_id": 330,
		"markov_rank": 8, "markov_head_type": "vanilla", "enable_confidence_head": true, "confidence_head_with_markov": true
	}
}`

// specForgeShapes lists the tensors that SpecForge saves for a draft. It has no embedding or output layer.
func specForgeShapes(c *model.DraftConfig) map[string][]int {
	shapes := map[string][]int{
		"fc.weight":                    {c.Hidden, len(c.Taps) * c.Hidden},
		"hidden_norm.weight":           {c.Hidden},
		"norm.weight":                  {c.Hidden},
		"markov_head.markov_w1.weight": {c.Vocab, c.MarkovRank},
		"markov_head.markov_w2.weight": {c.Vocab, c.MarkovRank},
		"confidence_head.proj.weight":  {1, c.Hidden + c.MarkovRank},
		"confidence_head.proj.bias":    {1},
	}
	for layer := range c.Layers {
		for name, shape := range map[string][]int{
			"input_layernorm":          {c.Hidden},
			"post_attention_layernorm": {c.Hidden},
			"self_attn.q_proj":         {c.Heads * c.HeadDim, c.Hidden},
			"self_attn.k_proj":         {c.KVHeads * c.HeadDim, c.Hidden},
			"self_attn.v_proj":         {c.KVHeads * c.HeadDim, c.Hidden},
			"self_attn.o_proj":         {c.Hidden, c.Heads * c.HeadDim},
			"self_attn.q_norm":         {c.HeadDim},
			"self_attn.k_norm":         {c.HeadDim},
			"mlp.gate_proj":            {c.Intermediate, c.Hidden},
			"mlp.up_proj":              {c.Intermediate, c.Hidden},
			"mlp.down_proj":            {c.Hidden, c.Intermediate},
		} {
			shapes[fmt.Sprintf("layers.%d.%s.weight", layer, name)] = shape
		}
	}
	return shapes
}

func elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

func readDraftConfig(t *testing.T, dir, draftDir string) *model.DraftConfig {
	target, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	c, err := model.ReadDraftConfig(draftDir, target)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func withConfig(t *testing.T, dir, config string) string {
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestADraftInNanbeigesFormLoads(t *testing.T) {
	target := testmodel.Dir("nanbeige")
	config := readDraftConfig(t, target, withConfig(t, t.TempDir(), nanbeigeDraft))
	all := tensors{}
	for name, shape := range specForgeShapes(config) {
		all[name] = safetensors.Tensor{DType: "BF16", Shape: shape, Data: bytes.Repeat(one.Data, elements(shape))}
	}
	m, err := model.Open(target, model.Options{Draft: withConfig(t, withTensors(t, "qwen3-dspark", all), nanbeigeDraft)})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()

	p := m.Program
	if d := p.Draft; d.Block != 7 || d.Mask != 330 || d.Confidence == nil || len(d.Chain) != 4 || p.KV.Groups[0].Layers != 4+2 {
		t.Errorf("the draft is %+v, with the groups %v", d, p.KV.Groups)
	}
	if p.Draft.Ops[0].(engine.Embed).Table != p.Ops[0].(engine.Embed).Table {
		t.Error("the draft does not share the model's embedding")
	}
	head := p.Ops[len(p.Ops)-1].(engine.Linear).W
	sharesHead := slices.ContainsFunc(p.Draft.Ops, func(op engine.Op) bool {
		linear, ok := op.(engine.Linear)
		return ok && linear.W == head
	})
	if !sharesHead {
		t.Error("the draft does not share the model's output layer")
	}

	// A tap at the end of a pass sees the residual after the norm between passes.
	tap := slices.IndexFunc(p.Ops, func(op engine.Op) bool {
		_, ok := op.(engine.Cast)
		return ok
	})
	norm, ok := p.Ops[tap-1].(engine.Norm)
	if !ok || norm.Out != p.Ops[tap].(engine.Cast).In {
		t.Errorf("the first tap follows %T, and not the norm of the residual", p.Ops[tap-1])
	}
}

func TestRelativesOfDSparkAreRefused(t *testing.T) {
	for option, cause := range map[string]string{
		`"projector_type": "domino"`: "domino",
		`"causal": true`:             "causal",
		`"use_swa": true`:            "sliding-window",
	} {
		config := strings.Replace(nanbeigeDraft, `"projector_type": "dspark"`, option, 1)
		expectRefusal(t, testmodel.Dir("nanbeige"), withConfig(t, t.TempDir(), config), cause)
	}
}

// The published checkpoint is reported to take 1.70 GB in BF16.
func TestTheBundlesDraftHasThePublishedSize(t *testing.T) {
	const dir = "../../../scripts/gpu/nanbeige4.2-3b"
	size := 0
	for _, shape := range specForgeShapes(readDraftConfig(t, dir, dir+"-dspark")) {
		size += 2 * elements(shape)
	}
	if math.Abs(float64(size)-1.70e9) > 0.005e9 {
		t.Errorf("the draft takes %d bytes", size)
	}
}
