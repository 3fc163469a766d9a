// Package model turns a Hugging Face checkpoint into an engine program.
//
// Each family has a file that reads its options and puts a network together from shared
// parts: attention or a recurrence, and a dense or routed feed-forward. The network writes the program.
package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// Config is the part of config.json that every family has, with the defaults that
// transformers gives that family.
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
	Eps          float32  `json:"rms_norm_eps"`
	Act          string   `json:"hidden_act"`
	Tied         bool     `json:"tie_word_embeddings"`
	// NextLayers follow the model's own in the checkpoint, and only draft further tokens.
	NextLayers int `json:"num_nextn_predict_layers"`

	architecture string
	family       family
	// depth is how many layers a token goes through, which is more than Layers if they loop.
	depth int
	// stretched is the context that YaRN gives, or zero.
	stretched int
	// multimodal is set if these fields came from a text_config.
	multimodal bool
	// quantization is nil for a 16-bit checkpoint.
	quantization *quant.Config
}

func defaultConfig(positions int) Config {
	return Config{MaxPositions: positions, Eps: 1e-6, Act: "silu"}
}

func (c *Config) shared() *Config { return c }

var activations = map[string]engine.Activation{
	"silu": engine.SiLU, "swish": engine.SiLU,
	"gelu_pytorch_tanh": engine.GELUTanh, "gelu_new": engine.GELUTanh, "gelu_fast": engine.GELUTanh,
}

// tokenIDs is one id or a list of them.
type tokenIDs []int32

func (t *tokenIDs) UnmarshalJSON(b []byte) error {
	if b[0] != '[' && b[0] != 'n' {
		b = slices.Concat([]byte("["), b, []byte("]"))
	}
	return json.Unmarshal(b, (*[]int32)(t))
}

// ReadConfig reads dir's config.json. It refuses by name any architecture or
// option that the engine would compute wrongly.
func ReadConfig(dir string) (c *Config, err error) {
	err = readConfig(dir, func(data []byte) (err error) {
		c, err = parseConfig(data, architectures)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, c.readModelOptFile(dir)
}

func readConfig(dir string, parse func([]byte) error) error {
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the model's configuration: %w", err)
	}
	if _, err := os.Stat(filepath.Join(dir, safetensors.AdapterFile)); err == nil {
		return fmt.Errorf("%s has %s, but Terrace applies no adapter; merge the adapter into the weights, or remove that file to serve the base model", dir, safetensors.AdapterFile)
	}
	err = parse(bytes.TrimPrefix(data, []byte("\ufeff")))
	var wrong *json.UnmarshalTypeError
	if errors.As(err, &wrong) && wrong.Field != "" {
		// The path starts with the names of embedded structs, which mean nothing to a user.
		field := wrong.Field[strings.LastIndex(wrong.Field, ".")+1:]
		err = fmt.Errorf("%s can't be the %s given", field, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parseConfig(data []byte, architectures []architecture) (*Config, error) {
	if err := json.Unmarshal(data, new(map[string]any)); err != nil {
		return nil, fmt.Errorf("not a JSON object: %w", err)
	}
	arch, err := findArchitecture(data, architectures)
	if err != nil {
		return nil, err
	}
	return arch.parse(data, architectures)
}

func (a *architecture) parse(data []byte, architectures []architecture) (*Config, error) {
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("not a JSON object: %w", err)
	}
	if err := cmp.Or(a.refuseOptions(fields), a.refuseForeignType(fields, architectures)); err != nil {
		return nil, err
	}
	var c *Config
	var err error
	if a.text != nil {
		c, err = a.parseTextConfig(data, architectures)
	} else {
		c, err = a.parseFamily(data, fields)
	}
	if err != nil {
		return nil, err
	}
	return c, c.parseQuantization(data)
}

func (a *architecture) parseFamily(data []byte, fields map[string]any) (*Config, error) {
	f := a.defaults()
	if err := json.Unmarshal(data, f); err != nil {
		return nil, err
	}
	c := f.shared()
	c.architecture = a.name
	c.family = f
	// A null asks for a KV head for each query head, whatever the family's default is.
	kvHeads, given := fields["num_key_value_heads"]
	if given && kvHeads == nil {
		c.KVHeads = c.Heads
	}
	if err := f.resolve(); err != nil {
		return nil, err
	}
	// Qwen's recipe for a longer context adds YaRN, and leaves max_position_embeddings as it was.
	c.MaxPositions = max(c.MaxPositions, c.stretched)
	return c, nil
}

// resolveShape fills in the sizes that follow from others, and checks them all.
func (c *Config) resolveShape() error {
	c.depth = c.Layers
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	if c.HeadDim == 0 && c.Heads > 0 {
		c.HeadDim = c.Hidden / c.Heads
	}
	err := cmp.Or(
		checkSize("hidden_size", c.Hidden, 1<<17),
		checkSize("intermediate_size", c.Intermediate, maxIntermediate),
		checkSize("num_hidden_layers", c.Layers, 1024),
		checkSize("num_attention_heads", c.Heads, 1024),
		checkSize("num_key_value_heads", c.KVHeads, 1024),
		checkSize("head_dim", c.HeadDim, maxHeadDim),
		checkSize("vocab_size", c.Vocab, maxVocab),
		checkSize("max_position_embeddings", c.MaxPositions, maxPositions),
		checkPositive("rms_norm_eps", float64(c.Eps)),
	)
	_, known := activations[c.Act]
	switch {
	case err != nil:
		return err
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("num_attention_heads (%d) is not a multiple of num_key_value_heads (%d)", c.Heads, c.KVHeads)
	case c.HeadDim%2 != 0:
		return fmt.Errorf("head_dim (%d) must be even", c.HeadDim)
	case !known:
		return fmt.Errorf("activation %q is not supported; silu and gelu_pytorch_tanh are", c.Act)
	}
	return nil
}

const (
	maxIntermediate = 1 << 20
	maxHeadDim      = 512
	maxVocab        = 1 << 22
	maxPositions    = 1 << 24
)

func checkSize(name string, value, most int) error {
	if value < 1 || value > most {
		return fmt.Errorf("%s must be given, from 1 to %d; it is %d", name, most, value)
	}
	return nil
}

func checkPositive(name string, value float64) error {
	if value <= 0 {
		return fmt.Errorf("%s (%g) must be positive", name, value)
	}
	return nil
}
