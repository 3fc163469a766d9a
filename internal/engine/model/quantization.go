package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
)

// roundings are the values of --quantization that quantise a 16-bit checkpoint.
var roundings = map[string]engine.Code{"int8": engine.Int8, "int4": engine.Int4}

// methodNames has the values of --quantization that only say, as in SGLang, what the
// checkpoint is already. Each has the quant_method that it stands for.
var methodNames = map[string]string{
	"fp8": "fp8", "mxfp4": "mxfp4", "compressed-tensors": "compressed-tensors",
	"awq": "awq", "awq_marlin": "awq", "gptq": "gptq", "gptq_marlin": "gptq",
	"modelopt": "modelopt", "modelopt_fp8": "modelopt", "modelopt_fp4": "modelopt", "modelopt_mixed": "modelopt",
}

// CheckQuantizationName refuses a value of --quantization that fits no model. It may be empty.
func CheckQuantizationName(name string) error {
	if name == "" || roundings[name] != engine.BF16 || methodNames[name] != "" {
		return nil
	}
	methods := strings.Join(slices.Sorted(maps.Keys(methodNames)), ", ")
	return fmt.Errorf("--quantization must be int8, int4 or the checkpoint's own method (%s), not %q", methods, name)
}

// CheckQuantization refuses a value of --quantization that does not fit this model. It may be empty.
func (c *Config) CheckQuantization(name string) error {
	switch err := CheckQuantizationName(name); {
	case err != nil || name == "":
		return err
	case c.quantization != nil && methodNames[name] == c.quantization.Method:
		return nil
	case c.quantization.QuantizesWeights():
		return fmt.Errorf("--quantization %s does not fit this checkpoint, which is already quantised with %s; leave the flag out", name, c.quantization.Method)
	case roundings[name] == engine.BF16:
		return fmt.Errorf("--quantization %s needs a checkpoint in that format, and this one is not quantised; int8 and int4 quantise it at load", name)
	}
	return nil
}

// parseQuantization reads the quantization_config of a config.json, if it has one.
func (c *Config) parseQuantization(data []byte) error {
	var fields struct {
		Section json.RawMessage `json:"quantization_config"`
		// OldSection is where early releases of compressed-tensors wrote it.
		OldSection json.RawMessage `json:"compression_config"`
	}
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	for _, section := range []json.RawMessage{fields.Section, fields.OldSection} {
		var value any
		_ = json.Unmarshal(section, &value) // an absent section is not set
		if !isSet(value) {
			continue
		}
		var err error
		c.quantization, err = quant.Parse(section)
		if err != nil {
			return fmt.Errorf("quantization_config: %w", err)
		}
		break
	}
	return nil
}

// readModelOptFile takes the quantisation from that file, if there is one and config.json has none.
func (c *Config) readModelOptFile(dir string) error {
	if c.quantization != nil {
		return nil
	}
	path := filepath.Join(dir, quant.ModelOptFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	c.quantization, err = quant.ParseModelOptFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
