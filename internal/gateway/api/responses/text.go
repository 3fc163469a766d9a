package responses

import (
	"encoding/json"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// textFields shape the reply's text.
type textFields struct {
	Format    textFormat `json:"format"`
	Verbosity string     `json:"verbosity"`
}

type textFormat struct {
	Type        string          `json:"type"`
	Name        string          `json:"name"`
	Description *string         `json:"description"`
	Schema      json.RawMessage `json:"schema"`
	Strict      bool            `json:"strict"`
}

// note returns what to tell the model of the format.
func (f *textFormat) note() string {
	if f.Description == nil || *f.Description == "" {
		return ""
	}
	return "Answer in JSON. The purpose of its format: " + *f.Description
}

// verbosityNote returns what to tell the model, since open models have no setting for verbosity.
func verbosityNote(verbosity string) (string, error) {
	switch verbosity {
	case "", "medium":
		return "", nil
	case "low":
		return "Keep your answers short.", nil
	case "high":
		return "Give thorough, detailed answers.", nil
	}
	return "", infer.Invalid("text.verbosity", "must be low, medium or high, not %.40q", verbosity)
}
