package model

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/terrace-kv/terrace/internal/engine"
)

// ropeOptions are the fields that describe a family's rotary embedding.
type ropeOptions struct {
	Theta          float64         `json:"rope_theta"`
	RopeParameters json.RawMessage `json:"rope_parameters"`
	// RopeScaling is the older name of RopeParameters.
	RopeScaling json.RawMessage `json:"rope_scaling"`
	// OuterOriginal belongs in RopeParameters, but some checkpoints have it outside.
	OuterOriginal float64 `json:"original_max_position_embeddings"`

	// rope is the embedding of full-attention layers, and of the others unless the family has two.
	rope       *engine.Rope
	parameters ropeConfig
}

func defaultRope(c *Config, theta float64) ropeConfig {
	return ropeConfig{Theta: theta, Original: float64(c.MaxPositions), Partial: 1, BetaFast: 32, BetaSlow: 1, Truncate: true}
}

func (o *ropeOptions) resolveRope(c *Config) error {
	o.parameters = defaultRope(c, o.Theta)
	byLayerType := struct {
		Full *ropeConfig `json:"full_attention"`
	}{&o.parameters}
	if err := o.decode(&o.parameters, &byLayerType); err != nil {
		return err
	}
	if err := o.parameters.check(); err != nil {
		return err
	}
	if o.parameters.usesOriginal() && o.OuterOriginal != 0 && o.OuterOriginal != o.parameters.Original {
		return errors.New("original_max_position_embeddings disagrees with the rope parameters; give it only there")
	}
	o.rope = o.parameters.rope(c.HeadDim)
	return nil
}

// ropeOfSlidingLayers is for a family whose rope_parameters has an entry for each layer type.
func (o *ropeOptions) ropeOfSlidingLayers(c *Config, theta float64) (*engine.Rope, error) {
	parameters := defaultRope(c, theta)
	byLayerType := struct {
		Sliding *ropeConfig `json:"sliding_attention"`
	}{&parameters}
	if err := o.decode(&byLayerType); err != nil {
		return nil, err
	}
	if err := parameters.check(); err != nil {
		return nil, err
	}
	return parameters.rope(c.HeadDim), nil
}

// decode lays rope_parameters, and then rope_scaling, over each target.
func (o *ropeOptions) decode(targets ...any) error {
	for _, raw := range []json.RawMessage{o.RopeParameters, o.RopeScaling} {
		if raw == nil {
			continue
		}
		for _, target := range targets {
			if err := json.Unmarshal(raw, target); err != nil {
				return fmt.Errorf("rope parameters: %w", err)
			}
		}
	}
	return nil
}

// checkRopeIsGivenOnce follows resolveRope. It refuses settings that transformers would
// let override each other: rope_scaling discards all of rope_parameters, its base included.
func (o *ropeOptions) checkRopeIsGivenOnce(c *Config) error {
	var scaling map[string]any
	_ = json.Unmarshal(o.RopeScaling, &scaling) // absent, or already checked
	if len(scaling) > 0 {
		alone := defaultRope(c, o.Theta)
		if json.Unmarshal(o.RopeScaling, &alone) != nil || alone != o.parameters {
			return errors.New("rope_scaling and rope_parameters disagree; put all the settings in rope_parameters")
		}
	}
	return nil
}
