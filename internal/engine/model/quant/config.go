// Package quant makes quantised matrices: from a checkpoint's tensors, from 16-bit
// weights, or at random.
//
// A checkpoint's tensors decide which weights are quantised, and how. Its Config supplies
// what they leave open, such as the size of a block, and chooses the formats of random weights.
package quant

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine"
)

// The values of quant_method.
const (
	methodFP8        = "fp8"
	methodMXFP4      = "mxfp4"
	methodAWQ        = "awq"
	methodGPTQ       = "gptq"
	methodCompressed = "compressed-tensors"
	methodModelOpt   = "modelopt"
)

// Config is a checkpoint's quantization_config.
type Config struct {
	// Method is its quant_method.
	Method string

	// A module has the first scheme that targets it, unless it is excluded.
	schemes  []scheme
	excluded patterns
	// zerosLessOne is set for GPTQ's first format, which stores each zero point less one.
	zerosLessOne bool
}

// scheme is one way in which a checkpoint's weights are quantised.
type scheme struct {
	format engine.Format
	// blockRows is how many rows share a group's scale. Zero stands for one.
	blockRows int
	targets   patterns
}

var (
	mxfp4 = engine.Format{Code: engine.E2M1, Group: 32, Scales: engine.ScaleE8M0}
	mxfp8 = engine.Format{Code: engine.E4M3, Group: 32, Scales: engine.ScaleE8M0}
	nvfp4 = engine.Format{Code: engine.E2M1, Group: 16, Scales: engine.ScaleE4M3}
)

// Parse reads a quantization_config, and refuses by name what Terrace cannot run.
func Parse(data []byte) (*Config, error) {
	var head struct {
		Method    string `json:"quant_method"`
		Algorithm string `json:"quant_algo"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, err
	}
	c := &Config{Method: strings.ToLower(head.Method)}
	if c.Method == "" && head.Algorithm != "" {
		c.Method = methodModelOpt
	}
	var err error
	switch c.Method {
	case methodFP8:
		err = c.parseFP8(data)
	case methodMXFP4:
		err = c.parseMXFP4(data)
	case methodAWQ:
		err = c.parseAWQ(data)
	case methodGPTQ:
		err = c.parseGPTQ(data)
	case methodCompressed:
		err = c.parseCompressed(data)
	case methodModelOpt:
		err = c.parseModelOpt(data)
	default:
		err = fmt.Errorf("quant_method %q is not supported; fp8, mxfp4, awq, gptq, compressed-tensors and modelopt are", head.Method)
	}
	if err != nil {
		return nil, err
	}
	return c, c.checkGroups()
}

// QuantizesWeights is false for a nil Config, and for one that describes only the KV or activations.
func (c *Config) QuantizesWeights() bool { return c != nil && len(c.schemes) > 0 }

func (c *Config) checkGroups() error {
	const quantum, most = 16, 1 << 20
	for _, s := range c.schemes {
		if group := s.format.Group; group < 0 || group > most || group%quantum != 0 {
			return fmt.Errorf("a group or block of %d columns is not supported; it must be a multiple of %d", group, quantum)
		}
		if s.blockRows < 0 || s.blockRows > most {
			return fmt.Errorf("a block of %d rows is not supported", s.blockRows)
		}
	}
	return nil
}

// schemeOf returns the scheme that the configuration gives a module, if it gives one.
func (c *Config) schemeOf(module string) (scheme, bool) {
	i := slices.IndexFunc(c.schemes, func(s scheme) bool { return s.targets.match(module) })
	if i < 0 || c.excluded.match(module) {
		return scheme{}, false
	}
	return c.schemes[i], true
}

func (c *Config) parseFP8(data []byte) error {
	var f struct {
		Type     string   `json:"fmt"`
		Block    []int    `json:"weight_block_size"`
		Excluded []string `json:"modules_to_not_convert"`
		Ignored  []string `json:"ignored_layers"`
	}
	if err := json.Unmarshal(data, &f); err != nil {
		return err
	}
	if f.Type != "" && f.Type != "e4m3" {
		return fmt.Errorf("fmt %q is not supported; e4m3 is", f.Type)
	}
	s := scheme{format: engine.Format{Code: engine.E4M3}, targets: everyLinear}
	if f.Block != nil {
		if len(f.Block) != 2 {
			return errors.New("weight_block_size must have two numbers")
		}
		s.blockRows = f.Block[0]
		s.format.Group = f.Block[1]
	}
	c.schemes = []scheme{s}
	c.excluded = newPatterns(slices.Concat(f.Excluded, f.Ignored, []string{headModule})...)
	return nil
}

func (c *Config) parseMXFP4(data []byte) error {
	var f struct {
		Excluded []string `json:"modules_to_not_convert"`
	}
	if err := json.Unmarshal(data, &f); err != nil {
		return err
	}
	c.schemes = []scheme{{format: mxfp4, targets: newPatterns("experts")}}
	c.excluded = newPatterns(f.Excluded...)
	return nil
}
