package model

import (
	"encoding/json"
	"errors"
	"fmt"
)

// multimodal returns the architecture of a checkpoint that has towers for images or sound
// beside a text model. Only the text model is loaded.
func multimodal(name, modelType string, text *architecture) architecture {
	return architecture{name: name, modelType: modelType, text: text}
}

// parseTextConfig reads the text_config of a multimodal config.json, with the outer fields that concern it.
func (a *architecture) parseTextConfig(data []byte, architectures []architecture) (*Config, error) {
	var outer struct {
		Text json.RawMessage `json:"text_config"`
		EOS  tokenIDs        `json:"eos_token_id"`
		Tied *bool           `json:"tie_word_embeddings"`
	}
	if err := json.Unmarshal(data, &outer); err != nil {
		return nil, err
	}
	if isNull(outer.Text) {
		return nil, errors.New("text_config is missing")
	}
	c, err := a.text.parse(outer.Text, architectures)
	if err != nil {
		return nil, fmt.Errorf("text_config: %w", err)
	}
	c.multimodal = true
	if outer.EOS != nil {
		c.EOS = outer.EOS
	}
	if outer.Tied != nil {
		c.Tied = *outer.Tied
	}
	return c, nil
}

// textNames says where a checkpoint has its text model.
type textNames struct {
	// body is the module of the embedding, the layers and the final norm.
	body, head string
}

func (n textNames) embedding() string { return n.body + ".embed_tokens.weight" }

func findText(c *Config, w weights) textNames {
	switch {
	// A text model that was loaded from a multimodal checkpoint is saved under the names that it had there.
	case !c.multimodal && !w.has("model.language_model.embed_tokens.weight"):
		return textNames{"model", "lm_head.weight"}
	case w.has("language_model.model.norm.weight"): // as Gemma 3 is published
		return textNames{"language_model.model", "language_model.lm_head.weight"}
	}
	return textNames{"model.language_model", "lm_head.weight"}
}
