package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// family is one kind of model. Each is a struct that embeds Config and adds its own
// fields of config.json.
type family interface {
	shared() *Config
	// resolve checks the fields, and works out what follows from them.
	resolve() error
	// network reads the weights into parts. Tensors enter the digest in the order in
	// which they are read, so a released family must keep its order.
	network(r reader) *network
}

// architecture is a family under the names that config.json knows it by.
type architecture struct {
	name, modelType string
	// defaults returns the family with the values that transformers gives absent fields.
	defaults func() family
	// unsupported options change the arithmetic when they are on.
	unsupported []string
	// draft is set for a draft's, whose block is not causal and whose model_type is that of its layers.
	draft bool
	// perLayerConfig is set if the family reads per_layer_config, which the others refuse.
	perLayerConfig bool
	// partialRope is set if the family reads partial_rotary_factor, which the others refuse.
	partialRope bool
	// text is set for a multimodal architecture, which then has only its names besides.
	text *architecture
}

var architectures = []architecture{
	llamaArchitecture,
	qwen2Architecture,
	qwen3Architecture,
	qwen3MoeArchitecture,
	qwen35Architecture,
	multimodal("Qwen3_5ForConditionalGeneration", "qwen3_5", &qwen35Architecture),
	qwen35MoeArchitecture,
	multimodal("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", &qwen35MoeArchitecture),
	qwen4Architecture,
	multimodal("Qwen4ForConditionalGeneration", "qwen4", &qwen4Architecture),
	qwen4MoeArchitecture,
	multimodal("Qwen4MoeForConditionalGeneration", "qwen4_moe", &qwen4MoeArchitecture),
	qwen4ExpArchitecture,
	multimodal("Qwen4ExpForConditionalGeneration", "qwen4_exp", &qwen4ExpArchitecture),
	gemma3Architecture,
	multimodal("Gemma3ForConditionalGeneration", "gemma3", &gemma3Architecture),
	gemma4Architecture,
	multimodal("Gemma4ForConditionalGeneration", "gemma4", &gemma4Architecture),
	gemma4UnifiedArchitecture,
	multimodal("Gemma4UnifiedForConditionalGeneration", "gemma4_unified", &gemma4UnifiedArchitecture),
	gptOssArchitecture,
	graniteMoeArchitecture,
	nanbeigeArchitecture,
	smolLM3Architecture,
}

func findArchitecture(data []byte, architectures []architecture) (*architecture, error) {
	var head struct {
		Architectures []string `json:"architectures"`
		ModelType     string   `json:"model_type"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	var supported []string
	for i := range architectures {
		a := &architectures[i]
		if slices.Contains(head.Architectures, a.name) || (len(head.Architectures) == 0 && head.ModelType == a.modelType) {
			return a, nil
		}
		supported = append(supported, a.name)
	}
	return nil, fmt.Errorf("architecture %q (model_type %q) is not supported; Terrace runs %s",
		strings.Join(head.Architectures, ", "), head.ModelType, strings.Join(supported, ", "))
}

func (a *architecture) refuseOptions(fields map[string]any) error {
	unsupported := a.unsupported
	if !a.perLayerConfig {
		unsupported = append([]string{"per_layer_config"}, unsupported...)
	}
	for _, name := range unsupported {
		if isSet(fields[name]) {
			return fmt.Errorf("%s is set, which Terrace's %s does not support", name, a.name)
		}
	}
	if v := fields["partial_rotary_factor"]; v != nil && v != 1.0 && !a.partialRope {
		return fmt.Errorf("partial_rotary_factor %v is not supported", v)
	}
	if fields["is_causal"] == false && !a.draft {
		return fmt.Errorf("is_causal is false, which Terrace's %s does not support", a.name)
	}
	if file := fields["transformers_weights"]; file != nil && file != safetensors.SingleFile && file != safetensors.IndexFile {
		return fmt.Errorf("transformers_weights names %v, but Terrace reads only %s or %s", file, safetensors.SingleFile, safetensors.IndexFile)
	}
	return nil
}

// foreignOptions change the arithmetic of relatives, such as Mistral and Granite, whose tensors have Llama's names.
var foreignOptions = []string{
	"sliding_window", "attention_chunk_size", "no_rope_layers", "clip_qkv", "logit_scale", "scale_emb", "scale_depth",
	"embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling",
	"attn_logit_softcapping", "final_logit_softcapping",
}

// refuseForeignType refuses a model_type that would have transformers compute something
// else than the architecture does, since it goes by that field.
func (a *architecture) refuseForeignType(fields map[string]any, architectures []architecture) error {
	modelType, _ := fields["model_type"].(string)
	if modelType == "" || modelType == a.modelType || a.draft {
		return nil
	}
	if slices.ContainsFunc(architectures, func(other architecture) bool { return other.modelType == modelType }) {
		return fmt.Errorf("model_type is %q, but architectures has %s, whose type is %q", modelType, a.name, a.modelType)
	}
	for _, name := range foreignOptions {
		if isSet(fields[name]) {
			return fmt.Errorf("model_type %q with %s is not supported; if this is a plain %s, its type is %q", modelType, name, a.name, a.modelType)
		}
	}
	return nil
}

func isNull(value json.RawMessage) bool { return value == nil || string(value) == "null" }

func isSet(option any) bool {
	switch option := option.(type) {
	case []any:
		return len(option) > 0
	case map[string]any:
		return len(option) > 0
	}
	return option != nil && option != false && option != 0.0
}
