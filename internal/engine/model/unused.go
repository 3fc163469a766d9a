package model

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// idleTensors have no part in the logits of a text, whatever their values.
var idleTensors = regexp.MustCompile(strings.Join([]string{
	// Buffers that older libraries saved, and that follow from config.json
	`(^|\.)rotary_emb(_local)?\.(inv_freq|original_inv_freq|cos_cached|sin_cached)$`,
	`(^|\.)(position_ids|masked_bias|_extra_state)$`,
	// Heads that draft further tokens
	`^(model\.)?(mtp|mtp_layers|medusa_head)\.`,
	// Heads that score a text or a draft token
	`^(v_head|value_head|score|confidence_head)\.`,
	// Encoders of images and sound
	`^(model\.)?(vision_tower|vision_model|visual|audio_tower|multi_modal_projector|mm_projector|vision_embedder|embed_vision|embed_audio)\.`,
}, "|"))

// activationTensors belong to a quantised checkpoint's activations, which each backend keeps in
// a precision of its own, or repeat a weight's shape.
var activationTensors = regexp.MustCompile(strings.Join([]string{
	`[._](input|output|activation)_(scale|global_scale|zero_point)$`,
	`\.((q|prob)_scale|[qkv]_zero_point|[kv]_bias)$`,
	`\.weight_shape$`,
}, "|"))

var layerNumber = regexp.MustCompile(`^model\.layers\.(\d+)\.`)

// checkUnused refuses a checkpoint with a tensor that the program has not read, and that
// could have changed the result. Its config.json then describes another model than its weights.
func (c *checkpoint) checkUnused() error {
	strays := c.files.Strays()
	for _, name := range slices.Sorted(maps.Keys(strays)) {
		if !c.idleByName(name) {
			return fmt.Errorf("tensor %s is in %s, a shard that %s leaves out; list it there, or remove the file", name, strays[name], safetensors.IndexFile)
		}
	}
	used := map[string]bool{}
	for _, name := range slices.Concat(c.used, c.tables) {
		used[name] = true
	}
	unused := slices.DeleteFunc(c.files.Names(), func(name string) bool { return used[name] || c.idleByName(name) || c.idleByValue(name) })
	if len(unused) == 0 {
		return nil
	}
	const shown = 3
	names := strings.Join(unused[:min(len(unused), shown)], ", ")
	if len(unused) > shown {
		names += fmt.Sprintf(" and %d more", len(unused)-shown)
	}
	return fmt.Errorf("the checkpoint has %s, for which config.json's %s has no place; correct config.json, or remove what is not part of the model", names, c.config.architecture)
}

func (c *checkpoint) idleByName(name string) bool {
	if idleTensors.MatchString(name) || c.config.quantization != nil && activationTensors.MatchString(name) {
		return true
	}
	if slices.ContainsFunc(c.skipped, func(skipped string) bool { return name == skipped || strings.HasPrefix(name, skipped+".") }) {
		return true
	}
	match := layerNumber.FindStringSubmatch(name)
	if match == nil {
		return false
	}
	layer, err := strconv.Atoi(match[1])
	return err == nil && layer >= c.config.Layers && layer-c.config.Layers < c.config.NextLayers
}

// idleByValue reports whether a tensor is a copy of tied embeddings, or a bias or zero points of zeros.
func (c *checkpoint) idleByValue(name string) bool {
	if names := findText(c.config, c); name == names.head {
		return c.has(names.embedding()) && !c.differ(names.embedding(), names.head)
	}
	t, _ := c.files.Tensor(name)
	added := strings.HasSuffix(name, ".bias") || strings.HasSuffix(name, ".weight_zero_point") && t.DType != "I32"
	return added && !slices.ContainsFunc(t.Data, func(b byte) bool { return b != 0 })
}
