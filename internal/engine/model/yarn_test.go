package model_test

import (
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
)

func TestYaRNLengthensTheContextWithoutAChangeOfMaxPositions(t *testing.T) {
	const recipe = `"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768`
	for _, c := range []struct {
		model, fields string
		want          int
	}{
		{"qwen2", `"max_position_embeddings": 32768, "rope_scaling": {` + recipe + `}`, 131072},
		{"qwen3", `"max_position_embeddings": 40960, "rope_parameters": null, "rope_scaling": {` + recipe + `}`, 131072},
		{"qwen35moe", `"max_position_embeddings": 32768, "rope_parameters": {` + recipe + `}`, 131072},
		{"qwen2", `"max_position_embeddings": 200000, "rope_scaling": {` + recipe + `}`, 200000},
		{"qwen2", `"max_position_embeddings": 32768, "rope_scaling": null`, 32768},
	} {
		config, err := model.ReadConfig(with(t, c.model, c.fields))
		if err != nil {
			t.Fatal(err)
		}
		if config.MaxPositions != c.want {
			t.Errorf("%s with %s has %d positions, want %d", c.model, c.fields, config.MaxPositions, c.want)
		}
	}
}
