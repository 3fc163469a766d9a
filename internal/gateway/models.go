package gateway

import (
	"net/http"
	"time"
)

type modelCard struct {
	ID          string   `json:"id"`
	Object      string   `json:"object"`
	Created     int64    `json:"created"`
	OwnedBy     string   `json:"owned_by"`
	MaxModelLen int      `json:"max_model_len,omitempty"`
	Aliases     []string `json:"aliases,omitempty"`
	// Anthropic's clients read these.
	Type        string `json:"type"`
	DisplayName string `json:"display_name"`
	CreatedAt   string `json:"created_at"`
	Lifecycle   string `json:"lifecycle"`
}

func (s *server) modelCard(m *servedModel) modelCard {
	return modelCard{
		ID:          m.model.Name,
		Object:      "model",
		Created:     s.started.Unix(),
		OwnedBy:     "terrace",
		MaxModelLen: m.pool.ContextLength(),
		Aliases:     m.model.Aliases,
		Type:        "model",
		DisplayName: m.model.Name,
		CreatedAt:   s.started.UTC().Format(time.RFC3339),
		Lifecycle:   "active",
	}
}

// listModels has the default model first, since many clients take the first.
func (s *server) listModels(x *exchange) error {
	var cards []modelCard
	for _, m := range s.models.all {
		cards = append(cards, s.modelCard(m))
	}
	return x.respond(http.StatusOK, struct {
		Object  string      `json:"object"`
		Data    []modelCard `json:"data"`
		HasMore bool        `json:"has_more"`
	}{"list", cards, false})
}

// getModel takes any id, as generation does.
func (s *server) getModel(x *exchange) error {
	return x.respond(http.StatusOK, s.modelCard(s.models.forID(x.req.PathValue("id"))))
}
