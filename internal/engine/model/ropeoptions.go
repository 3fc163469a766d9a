package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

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
	rope *engine.Rope
}

func defaultRope(c *Config, theta float64) ropeConfig {
	return ropeConfig{Theta: theta, Original: float64(c.MaxPositions), Partial: 1, BetaFast: 32, BetaSlow: 1, Truncate: true}
}

// resolveRope is for a family with one embedding.
func (o *ropeOptions) resolveRope(c *Config) error {
	parameters, err := o.parameters(defaultRope(c, o.Theta))
	if err != nil {
		return err
	}
	o.rope, err = o.checked(c, parameters, c.HeadDim)
	return err
}

// parameters returns those of a family's one embedding. As in transformers, rope_scaling takes
// the place of all of rope_parameters.
func (o *ropeOptions) parameters(defaults ropeConfig) (ropeConfig, error) {
	parameters, err := defaults.withEveryLayer(o.RopeParameters)
	if err != nil {
		return parameters, err
	}
	var scaling map[string]any
	_ = json.Unmarshal(o.RopeScaling, &scaling) // withEveryLayer reports a wrong type
	replacement, err := defaults.withEveryLayer(o.RopeScaling)
	if err != nil {
		return parameters, err
	}
	if len(scaling) > 0 {
		// transformers would drop the base or the rotary share that the model was trained with, which nobody means.
		dropsTheta := parameters.Theta != defaults.Theta && parameters.Theta != replacement.Theta && scaling["rope_theta"] == nil
		dropsShare := parameters.Partial != replacement.Partial && defaults.Partial == replacement.Partial && scaling["partial_rotary_factor"] == nil
		if dropsTheta || dropsShare {
			return parameters, errors.New("rope_scaling and rope_parameters disagree; put all the settings in rope_parameters")
		}
		parameters = replacement
	}
	return parameters, nil
}

// resolveRopeByLayerType is for a family whose rope_parameters has an entry for each layer
// type. It returns the sliding layers' embedding. As in transformers, rope_scaling is laid
// over the full layers' entry.
func (o *ropeOptions) resolveRopeByLayerType(c *Config, slidingTheta float64) (*engine.Rope, error) {
	var entries ropeEntries
	if err := decodeRope(o.RopeParameters, &entries); err != nil {
		return nil, err
	}
	defaults := defaultRope(c, o.Theta)
	full, errFull := defaults.with(entries.Full, o.RopeScaling)
	sliding, errSliding := defaultRope(c, slidingTheta).with(entries.Sliding)
	withLoose, errLoose := defaults.with(o.RopeParameters, entries.Full, o.RopeScaling)
	if err := cmp.Or(errFull, errSliding, errLoose); err != nil {
		return nil, err
	}
	var err error
	o.rope, err = o.checked(c, full, c.HeadDim)
	if err := cmp.Or(err, sliding.check()); err != nil {
		return nil, err
	}
	// transformers passes over settings that are in neither entry.
	if !reflect.DeepEqual(withLoose.rope(c.HeadDim), o.rope) {
		return nil, errors.New("rope_parameters must have its settings under full_attention and sliding_attention")
	}
	return sliding.rope(c.HeadDim), nil
}

func (o *ropeOptions) checked(c *Config, parameters ropeConfig, headDim int) (*engine.Rope, error) {
	if err := parameters.check(); err != nil {
		return nil, err
	}
	if parameters.usesOriginal() && o.OuterOriginal != 0 && o.OuterOriginal != parameters.Original {
		return nil, errors.New("original_max_position_embeddings disagrees with the rope parameters; give it only there")
	}
	c.stretched = parameters.positions()
	return parameters.rope(headDim), nil
}

// ropeEntries is rope_parameters in its form with an entry for each layer type.
type ropeEntries struct {
	Full    json.RawMessage `json:"full_attention"`
	Sliding json.RawMessage `json:"sliding_attention"`
}

// with lays each object, which may be absent, over r in turn.
func (r ropeConfig) with(objects ...json.RawMessage) (ropeConfig, error) {
	for _, object := range objects {
		if err := decodeRope(object, &r); err != nil {
			return r, err
		}
	}
	return r, nil
}

// withEveryLayer lays an object over r. If that has an entry for each layer type, they must agree.
func (r ropeConfig) withEveryLayer(object json.RawMessage) (ropeConfig, error) {
	var entries ropeEntries
	if err := decodeRope(object, &entries); err != nil {
		return r, err
	}
	full, errFull := r.with(object, entries.Full)
	sliding, errSliding := r.with(object, entries.Sliding)
	if err := cmp.Or(errFull, errSliding); err != nil {
		return r, err
	}
	if entries.Sliding != nil && sliding != full {
		return r, errors.New("the rope parameters of sliding_attention and full_attention differ, but this architecture has one rotary embedding")
	}
	return full, nil
}

func decodeRope(object json.RawMessage, into any) error {
	if object == nil {
		return nil
	}
	if err := json.Unmarshal(object, into); err != nil {
		return fmt.Errorf("rope parameters: %w", err)
	}
	return nil
}
