package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// MaxDraftBlock is the most tokens that a draft proposes at once.
const MaxDraftBlock = 32

// draftArchitectures are DSpark's, as DeepSpec defines it: a few Qwen3 layers that
// attend to a projection of the target's hidden states. SGLang has a second name
// for it, and options that DeepSpec lacks.
var draftArchitectures = []architecture{dspark("Qwen3DSparkModel"), dspark("DSparkDraftModel")}

func dspark(name string) architecture {
	return architecture{
		name: name, modelType: name, defaults: qwen3Defaults, draft: true,
		unsupported: []string{"is_causal", "attention_sink_bias", "use_gemma_norm", "quantization_config", "compression_config"},
	}
}

// DraftConfig is a DSpark checkpoint's config.json.
type DraftConfig struct {
	*Config `json:"-"`

	Block int `json:"block_size"`
	// Taps are the target's layers whose outputs the draft sees. The embedding is -1.
	Taps             []int  `json:"target_layer_ids"`
	Mask             int32  `json:"mask_token_id"`
	MarkovRank       int    `json:"markov_rank"`
	MarkovType       string `json:"markov_head_type"`
	Confidence       bool   `json:"enable_confidence_head"`
	MarkovConfidence bool   `json:"confidence_head_with_markov"`
	FromAnchor       bool   `json:"sample_from_anchor"`

	// The rest are read only to be refused, since relatives of DSpark share its sections.
	Projector string `json:"projector_type"`
	Causal    bool   `json:"causal"`
	Slides    bool   `json:"use_swa"`
}

// qwen3 returns the family that the draft's layers belong to.
func (d *DraftConfig) qwen3() *qwen3 { return d.family.(*qwen3) }

// ReadDraftConfig reads dir's config.json, and checks that the draft fits the target.
func ReadDraftConfig(dir string, target *Config) (*DraftConfig, error) {
	d := &DraftConfig{Mask: -1, MarkovType: "vanilla", FromAnchor: true, Projector: "dspark"}
	return d, readConfig(dir, func(data []byte) (err error) {
		if d.Config, err = parseConfig(data, draftArchitectures); err != nil {
			return err
		}
		// SpecForge's checkpoints, Nanbeige's among them, have most of these fields in a section.
		sections := struct {
			DFlash *DraftConfig `json:"dflash_config"`
			DSpark *DraftConfig `json:"dspark_config"`
		}{d, d}
		if err := cmp.Or(json.Unmarshal(data, d), json.Unmarshal(data, &sections)); err != nil {
			return err
		}
		return d.check(target)
	})
}

func (d *DraftConfig) check(target *Config) error {
	if _, hasStreams := target.family.(*qwen4); hasStreams {
		return fmt.Errorf("a draft for %s is not supported, since its hidden states have several streams", target.architecture)
	}
	for _, f := range []struct {
		name        string
		own, theirs int
	}{
		{"hidden_size", d.Hidden, target.Hidden}, {"vocab_size", d.Vocab, target.Vocab},
		{"num_key_value_heads", d.KVHeads, target.KVHeads}, {"head_dim", d.HeadDim, target.HeadDim},
	} {
		if f.own != f.theirs {
			return fmt.Errorf("the draft's %s is %d and the model's is %d, but they must be equal", f.name, f.own, f.theirs)
		}
	}
	switch layers := target.depth; {
	case !tapsFit(d.Taps, layers):
		return fmt.Errorf("target_layer_ids %v must ascend from -1 to at most %d, the model's last layer", d.Taps, layers-1)
	case d.Block < 1 || d.Block > MaxDraftBlock:
		return fmt.Errorf("block_size must be given, from 1 to %d; it is %d", MaxDraftBlock, d.Block)
	case d.Mask < 0 || int(d.Mask) >= d.Vocab:
		return fmt.Errorf("mask_token_id must be given, and be in the vocabulary of %d", d.Vocab)
	case d.MarkovRank < 0 || d.MarkovRank > d.Vocab:
		return fmt.Errorf("markov_rank must be from 0 to %d, not %d", d.Vocab, d.MarkovRank)
	case d.MarkovRank > 0 && d.MarkovType != "vanilla":
		return fmt.Errorf("markov_head_type %q is not supported; vanilla is", d.MarkovType)
	case d.Confidence && d.MarkovConfidence && d.MarkovRank == 0:
		return errors.New("confidence_head_with_markov is set, but markov_rank is 0")
	case !d.FromAnchor:
		return errors.New("sample_from_anchor is false, which is not supported")
	case d.Projector != "dspark":
		return fmt.Errorf("projector_type %q is not supported; dspark is", d.Projector)
	case d.Causal:
		return errors.New("a draft with a causal block is not supported")
	case d.Slides || slices.Max(d.qwen3().windows) > 0:
		return errors.New("a draft with sliding-window layers is not supported")
	}
	return nil
}

// tapsFit reports whether taps are distinct layers in rising order, where -1 is the embedding.
func tapsFit(taps []int, layers int) bool {
	if len(taps) == 0 || !slices.IsSorted(taps) {
		return false
	}
	distinct := len(slices.Compact(slices.Clone(taps))) == len(taps)
	return distinct && taps[0] >= -1 && taps[len(taps)-1] < layers
}
