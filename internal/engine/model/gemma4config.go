package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// gemma4 has heads of one size in its sliding layers and of another in its full ones, where keys may serve as values.
// Once it is resolved, its Config has the heads of the full layers.
type gemma4 struct {
	Config
	windowOptions
	Rope           *ropeEntries `json:"rope_parameters"`
	Activation     string       `json:"hidden_activation"`
	AttentionBias  bool         `json:"attention_bias"`
	Bidirectional  string       `json:"use_bidirectional_attention"`
	ValuesFromKeys bool         `json:"attention_k_eq_v"`
	LogitCap       float32      `json:"final_logit_softcapping"`

	// InputWidth is zero unless the layers have inputs of their own.
	InputWidth int `json:"hidden_size_per_layer_input"`
	InputVocab int `json:"vocab_size_per_layer_input"`

	// So many of the last layers attend to the KV of the last layer of their type before them.
	SharingLayers int `json:"num_kv_shared_layers"`
	// DoubleWide doubles the intermediate size in those layers.
	DoubleWide bool `json:"use_double_wide_mlp"`

	// Published checkpoints give the full layers' heads in the first two, and transformers saves the third.
	FullHeadDim int                     `json:"global_head_dim"`
	FullKVHeads int                     `json:"num_global_key_value_heads"`
	PerLayer    map[int]json.RawMessage `json:"per_layer_config"`

	HasExperts  bool `json:"enable_moe_block"`
	Experts     int  `json:"num_experts"`
	Active      int  `json:"top_k_experts"`
	ExpertWidth int  `json:"moe_intermediate_size"`

	unified       bool
	full, sliding attentionOptions
}

var gemma4Rope = ropeEntries{
	Full:    json.RawMessage(`{"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}`),
	Sliding: json.RawMessage(`{"rope_theta": 1e4}`),
}

func gemma4Defaults() family {
	return &gemma4{
		Config:        Config{Hidden: 2304, Intermediate: 9216, Layers: 30, Heads: 8, KVHeads: 4, HeadDim: 256, Vocab: 262144, MaxPositions: 131072, Eps: 1e-6, Tied: true},
		windowOptions: windowOptions{Window: new(512)},
		Activation:    "gelu_pytorch_tanh", InputWidth: 256, InputVocab: 262144, FullHeadDim: 512,
	}
}

func gemma4UnifiedDefaults() family {
	f := gemma4Defaults().(*gemma4)
	f.MaxPositions = 262144
	f.Window = new(1024)
	f.unified = true
	return f
}

func (f *gemma4) resolve() error {
	f.Act = f.Activation
	if f.unified { // transformers does not read these fields there
		f.InputWidth = 0
		f.HasExperts = false
	}
	if err := cmp.Or(f.resolveShape(), f.checkOptions(), f.checkLayerInputs()); err != nil {
		return err
	}
	if err := f.resolveWindows(f.Layers, func(layer int) bool { return (layer+1)%6 != 0 }); err != nil {
		return err
	}
	f.windows[f.Layers-1] = 0 // transformers makes the last layer a full one
	sliding, full, err := f.headsByLayerType()
	if err := cmp.Or(err, f.checkSharing()); err != nil {
		return err
	}
	ropes := cmp.Or(f.Rope, &gemma4Rope)
	var errSliding, errFull error
	if slices.Max(f.windows) > 0 {
		f.sliding, errSliding = f.layerType(sliding, ropes.Sliding)
	}
	f.full, errFull = f.layerType(full, ropes.Full)
	f.full.valuesFromKeys = f.ValuesFromKeys
	f.KVHeads = full.Count
	f.HeadDim = full.Dim
	return cmp.Or(errSliding, errFull)
}

func (f *gemma4) checkOptions() error {
	switch {
	case f.Bidirectional != "" && f.Bidirectional != "vision":
		return fmt.Errorf("use_bidirectional_attention %q is not supported", f.Bidirectional)
	case f.LogitCap < 0:
		return checkPositive("final_logit_softcapping", float64(f.LogitCap))
	case !f.HasExperts:
		return nil
	}
	return cmp.Or(
		checkSize("num_experts", f.Experts, maxExperts),
		checkSize("top_k_experts", f.Active, f.Experts),
		checkSize("moe_intermediate_size", f.ExpertWidth, maxIntermediate),
	)
}

func (f *gemma4) checkLayerInputs() error {
	if f.InputWidth == 0 {
		return nil
	}
	if f.InputVocab < f.Vocab {
		return fmt.Errorf("vocab_size_per_layer_input (%d) is less than vocab_size (%d), so some tokens have no input", f.InputVocab, f.Vocab)
	}
	return cmp.Or(
		checkSize("hidden_size_per_layer_input", f.InputWidth, maxIntermediate/max(f.Layers, 1)),
		checkSize("vocab_size_per_layer_input", f.InputVocab, maxVocab),
	)
}

func (f *gemma4) sharesKV(layer int) bool { return layer >= f.Layers-f.SharingLayers }

func (f *gemma4) checkSharing() error {
	if f.SharingLayers < 0 || f.SharingLayers >= f.Layers {
		return fmt.Errorf("num_kv_shared_layers must be from 0 to %d; it is %d", f.Layers-1, f.SharingLayers)
	}
	own := f.windows[:f.Layers-f.SharingLayers]
	for layer, window := range f.windows {
		if !slices.Contains(own, window) {
			return fmt.Errorf("num_kv_shared_layers (%d) leaves layer %d with no earlier layer of its type to share KV with", f.SharingLayers, layer)
		}
	}
	return nil
}

func (f *gemma4) expertShape() expertShape {
	return expertShape{count: f.Experts, active: f.Active, width: f.ExpertWidth, normalize: true}
}

// headsByLayerType refuses layers of one type whose heads differ, since they share a page group.
func (f *gemma4) headsByLayerType() (sliding, full kvHeads, err error) {
	byType := map[bool]kvHeads{}
	for layer, window := range f.windows {
		heads, err := f.headsOf(layer)
		if err != nil {
			return sliding, full, fmt.Errorf("per_layer_config of layer %d is not supported: %w", layer, err)
		}
		if earlier, seen := byType[window > 0]; seen && earlier != heads {
			return sliding, full, errors.New("per_layer_config gives different heads to layers of one type, which is not supported")
		}
		byType[window > 0] = heads
	}
	return cmp.Or(byType[true], byType[false]), byType[false], nil
}

func (f *gemma4) headsOf(layer int) (kvHeads, error) {
	heads := kvHeads{Count: f.KVHeads, Dim: f.HeadDim}
	if overrides, ok := f.PerLayer[layer]; ok {
		decoder := json.NewDecoder(bytes.NewReader(overrides))
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&heads)
		return heads, err
	}
	if f.PerLayer == nil && f.windows[layer] == 0 {
		heads.Dim = f.FullHeadDim
		if f.ValuesFromKeys {
			heads.Count = cmp.Or(f.FullKVHeads, heads.Count)
		}
	}
	return heads, nil
}

// layerType checks the heads and the rotary embedding of one type of layer.
func (f *gemma4) layerType(heads kvHeads, ropeEntry json.RawMessage) (attentionOptions, error) {
	shape := f.Config
	shape.KVHeads = heads.Count
	shape.HeadDim = heads.Dim
	parameters, errRope := defaultRope(&shape, 0).with(ropeEntry)
	if parameters.kind() == "default" {
		parameters.Partial = 1 // transformers does not read it for this type
	}
	err := cmp.Or(
		checkSize("num_key_value_heads", heads.Count, shape.Heads),
		checkSize("head_dim", heads.Dim, maxHeadDim),
		shape.resolveShape(),
		errRope,
		parameters.check(),
	)
	if err != nil {
		return attentionOptions{}, err
	}
	f.stretched = max(f.stretched, parameters.positions())
	return attentionOptions{qkvBias: f.AttentionBias, outBias: f.AttentionBias, heads: heads, rope: parameters.rope(heads.Dim)}, nil
}
