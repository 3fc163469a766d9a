// Package model turns a Hugging Face checkpoint into an engine program.
package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Config is a model's config.json, with the defaults that transformers gives
// its architecture.
type Config struct {
	Hidden       int      `json:"hidden_size"`
	Intermediate int      `json:"intermediate_size"`
	Layers       int      `json:"num_hidden_layers"`
	Heads        int      `json:"num_attention_heads"`
	KVHeads      int      `json:"num_key_value_heads"`
	HeadDim      int      `json:"head_dim"`
	Vocab        int      `json:"vocab_size"`
	MaxPositions int      `json:"max_position_embeddings"`
	EOS          tokenIDs `json:"eos_token_id"`

	Eps             float32 `json:"rms_norm_eps"`
	Act             string  `json:"hidden_act"`
	GemmaAct        string  `json:"hidden_activation"`
	Tied            bool    `json:"tie_word_embeddings"`
	AttentionBias   bool    `json:"attention_bias"`
	MLPBias         bool    `json:"mlp_bias"`
	QueryScalar     float64 `json:"query_pre_attn_scalar"`
	Loops           int     `json:"num_loops"`
	SkipLoopNorm    bool    `json:"skip_loop_final_norm"`
	NanbeigeQKNorms bool    `json:"qk_layernorm"`
	// LoopWeights has an entry for each pass but the last, and overrides Loops.
	LoopWeights []float64 `json:"loop_loss_weights"`

	Window      *int     `json:"sliding_window"`
	UseWindow   bool     `json:"use_sliding_window"`
	FirstWindow int      `json:"max_window_layers"`
	Pattern     int      `json:"sliding_window_pattern"`
	LayerTypes  []string `json:"layer_types"`

	Theta          float64         `json:"rope_theta"`
	LocalTheta     float64         `json:"rope_local_base_freq"`
	RopeScaling    json.RawMessage `json:"rope_scaling"`
	RopeParameters json.RawMessage `json:"rope_parameters"`

	arch    *architecture
	windows []int // by layer; 0 for full attention
	ropes   map[string]ropeConfig
}

// tokenIDs is one id or a list of them.
type tokenIDs []int32

func (t *tokenIDs) UnmarshalJSON(b []byte) error {
	if b[0] != '[' && b[0] != 'n' {
		b = slices.Concat([]byte("["), b, []byte("]"))
	}
	return json.Unmarshal(b, (*[]int32)(t))
}

const (
	fullLayer    = "full_attention"
	slidingLayer = "sliding_attention"
)

// ReadConfig reads dir's config.json. It refuses by name any architecture or
// option that the engine would compute wrongly.
func ReadConfig(dir string) (c *Config, err error) {
	err = readConfig(dir, func(data []byte) (err error) {
		c, err = parseConfig(data, architectures)
		return err
	})
	return c, err
}

func readConfig(dir string, parse func([]byte) error) error {
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the model's configuration: %w", err)
	}
	err = parse(bytes.TrimPrefix(data, []byte("\ufeff")))
	if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) && wrong.Field != "" {
		err = fmt.Errorf("%s can't be the %s given", wrong.Field, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parseConfig(data []byte, architectures []architecture) (*Config, error) {
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("not a JSON object: %w", err)
	}
	arch, err := findArchitecture(data, architectures)
	if err != nil {
		return nil, err
	}
	if err := arch.refuseOptions(fields); err != nil {
		return nil, err
	}
	c := &Config{arch: arch, Eps: 1e-6, Act: "silu", Theta: 10000, Loops: 1}
	arch.defaults(c)
	if err := json.Unmarshal(data, c); err != nil {
		return nil, err
	}
	if arch.gemma {
		c.Act = c.GemmaAct
	}
	if !arch.looped {
		c.Loops, c.NanbeigeQKNorms = 1, false
	} else if len(c.LoopWeights) > 0 {
		c.Loops = len(c.LoopWeights) + 1
	}
	if c.KVHeads == 0 {
		c.KVHeads = c.Heads
	}
	if c.HeadDim == 0 && c.Heads > 0 {
		c.HeadDim = c.Hidden / c.Heads
	}
	for _, step := range []func() error{c.checkShape, c.resolveWindows, c.resolveRopes} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Config) checkShape() error {
	for _, f := range []struct {
		name       string
		value, max int
	}{
		{"hidden_size", c.Hidden, 1 << 17}, {"intermediate_size", c.Intermediate, 1 << 20},
		{"num_hidden_layers", c.Layers, 1024}, {"num_attention_heads", c.Heads, 1024},
		{"num_key_value_heads", c.KVHeads, 1024}, {"head_dim", c.HeadDim, 512}, {"vocab_size", c.Vocab, 1 << 22},
		{"max_position_embeddings", c.MaxPositions, 1 << 24}, {"num_loops", c.Loops, 64},
	} {
		if f.value < 1 || f.value > f.max {
			return fmt.Errorf("%s must be given, from 1 to %d; it is %d", f.name, f.max, f.value)
		}
	}
	_, known := activations[c.Act]
	switch {
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", c.Heads, c.KVHeads)
	case c.HeadDim%2 != 0:
		return fmt.Errorf("head_dim (%d) must be even", c.HeadDim)
	case c.Eps <= 0:
		return fmt.Errorf("rms_norm_eps (%g) must be positive", c.Eps)
	case c.arch.gemma && c.QueryScalar <= 0:
		return fmt.Errorf("query_pre_attn_scalar (%g) must be positive", c.QueryScalar)
	case !known:
		return fmt.Errorf("activation %q is not supported; silu and gelu_pytorch_tanh are", c.Act)
	}
	return nil
}

func (c *Config) resolveWindows() error {
	c.windows = make([]int, c.Layers)
	if c.arch.slides == nil {
		return nil
	}
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Layers {
		return fmt.Errorf("layer_types has %d entries for %d layers", len(c.LayerTypes), c.Layers)
	}
	for i := range c.windows {
		slides := c.arch.slides(c, i)
		if c.LayerTypes != nil {
			if slides = c.LayerTypes[i] == slidingLayer; !slides && c.LayerTypes[i] != fullLayer {
				return fmt.Errorf("layer type %q is not supported", c.LayerTypes[i])
			}
		}
		if !slides {
			continue
		}
		if c.Window == nil || *c.Window < 1 {
			return fmt.Errorf("layer %d slides, but sliding_window is not a positive number", i)
		}
		c.windows[i] = min(*c.Window, 1<<24)
	}
	return nil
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
