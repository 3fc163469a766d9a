package model

import (
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
)

// architecture is how a family departs from Llama.
type architecture struct {
	name, modelType string
	defaults        func(*Config)
	// slides tells which layers have a window when layer_types is absent.
	slides func(c *Config, layer int) bool

	qkvBias bool // always, and never on the output projection
	qkNorms bool
	// gemma has norms after attention and the MLP too, norm weights stored less
	// one, scaled embeddings, and a second rotary base for sliding layers.
	gemma bool
	// looped runs its layers num_loops times, with new KV each time.
	looped bool
	// unsupported options change the arithmetic when they are on.
	unsupported []string
}

var architectures = []architecture{
	{name: "LlamaForCausalLM", modelType: "llama", defaults: llamaDefaults},
	{name: "Qwen2ForCausalLM", modelType: "qwen2", defaults: qwenDefaults, slides: qwenSlides, qkvBias: true},
	{name: "Qwen3ForCausalLM", modelType: "qwen3", defaults: qwen3Defaults, slides: qwenSlides, qkNorms: true},
	{
		name: "Gemma3ForCausalLM", modelType: "gemma3_text", defaults: gemmaDefaults, qkNorms: true, gemma: true,
		slides:      func(c *Config, layer int) bool { return c.Pattern > 0 && (layer+1)%c.Pattern != 0 },
		unsupported: []string{"attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"},
	},
	{
		name: "NanbeigeForCausalLM", modelType: "nanbeige", defaults: llamaDefaults, looped: true,
		unsupported: []string{
			"enable_double_loop_split", "loop_share_kv", "enable_hyper_connection", "enable_mhc", "enable_depth_attention",
			"ngram_insert_all_layers", "insert_ngram_layer_idx", "emb_neighbor_num", "emb_split_num", "ngram_vocab_size_ratio",
		},
	},
}

var activations = map[string]engine.Activation{"silu": engine.SiLU, "swish": engine.SiLU, "gelu_pytorch_tanh": engine.GELUTanh}

func llamaDefaults(c *Config) { c.MaxPositions = 2048 }

func qwenDefaults(c *Config) { c.MaxPositions, c.Window, c.FirstWindow = 32768, new(4096), 28 }

func qwen3Defaults(c *Config) { qwenDefaults(c); c.HeadDim = 128 }

func qwenSlides(c *Config, layer int) bool {
	return c.UseWindow && c.Window != nil && layer >= c.FirstWindow
}

func gemmaDefaults(c *Config) {
	c.Vocab, c.Heads, c.KVHeads, c.HeadDim, c.MaxPositions = 262208, 8, 4, 256, 131072
	c.GemmaAct, c.Tied, c.QueryScalar = "gelu_pytorch_tanh", true, 256
	c.Window, c.Pattern, c.Theta, c.LocalTheta = new(4096), 6, 1e6, 1e4
}

func (a *architecture) refuseOptions(fields map[string]any) error {
	for _, name := range append([]string{"quantization_config"}, a.unsupported...) {
		if isSet(fields[name]) {
			return fmt.Errorf("%s is set, which Terrace's %s does not support", name, a.name)
		}
	}
	if v := fields["partial_rotary_factor"]; v != nil && v != 1.0 {
		return fmt.Errorf("partial_rotary_factor %v is not supported", v)
	}
	return nil
}

func isSet(option any) bool {
	if list, ok := option.([]any); ok {
		return len(list) > 0
	}
	return option != nil && option != false && option != 0.0
}
