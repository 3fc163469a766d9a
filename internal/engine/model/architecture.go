package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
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
}

var architectures = []architecture{
	llamaArchitecture,
	qwen2Architecture,
	qwen3Architecture,
	qwen3MoeArchitecture,
	gemma3Architecture,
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
