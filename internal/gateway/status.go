package gateway

import (
	"net/http"
	"strings"
	"time"
)

type modelCard struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	MaxModelLen int    `json:"max_model_len,omitempty"`
	// Anthropic's clients read these.
	Type        string `json:"type"`
	DisplayName string `json:"display_name"`
	CreatedAt   string `json:"created_at"`
	Lifecycle   string `json:"lifecycle"`
}

func (s *server) modelCard() modelCard {
	return modelCard{
		ID: s.Model.Name, Object: "model", Created: s.started.Unix(), OwnedBy: "terrace", MaxModelLen: s.Pool.ContextLength(),
		Type: "model", DisplayName: s.Model.Name, CreatedAt: s.started.UTC().Format(time.RFC3339), Lifecycle: "active",
	}
}

func (s *server) listModels(x *exchange) error {
	return x.respond(http.StatusOK, struct {
		Object  string      `json:"object"`
		Data    []modelCard `json:"data"`
		HasMore bool        `json:"has_more"`
	}{"list", []modelCard{s.modelCard()}, false})
}

// getModel takes any id, as generation does.
func (s *server) getModel(x *exchange) error {
	return x.respond(http.StatusOK, s.modelCard())
}

// CacheStats is the body of GET /v1/cache/stats.
type CacheStats struct {
	Tiers       []TierStats   `json:"tiers"`
	Unreachable []Unreachable `json:"unreachable"`
}

// TierStats describes one tier of one process.
type TierStats struct {
	Process string `json:"process"`
	// Tier is "device", "ram" or "disk".
	Tier          string `json:"tier"`
	CapacityBytes uint64 `json:"capacity_bytes"`
	CachedBytes   uint64 `json:"cached_bytes"`
	InUseBytes    uint64 `json:"in_use_bytes"`
	FreeBytes     uint64 `json:"free_bytes"`
	Pages         uint64 `json:"pages"`
	Hits          uint64 `json:"hits"`
	Evictions     uint64 `json:"evictions"`
}

// Unreachable names a process whose tiers are missing, and the cause.
type Unreachable struct {
	Process string `json:"process"`
	Error   string `json:"error"`
}

func (s *server) cacheStats(x *exchange) error {
	stats := CacheStats{Tiers: []TierStats{}, Unreachable: []Unreachable{}}
	for _, p := range s.Pool.Stats(x.req.Context()) {
		if p.Err != nil {
			stats.Unreachable = append(stats.Unreachable, Unreachable{Process: p.Name, Error: p.Err.Error()})
		}
		for _, t := range p.Tiers {
			capacity := t.GetCapacityBytes()
			stats.Tiers = append(stats.Tiers, TierStats{
				Process:       p.Name,
				Tier:          strings.ToLower(strings.TrimPrefix(t.GetTier().String(), "TIER_")),
				CapacityBytes: capacity,
				CachedBytes:   t.GetCachedBytes(),
				InUseBytes:    t.GetInUseBytes(),
				FreeBytes:     capacity - min(capacity, t.GetCachedBytes()+t.GetInUseBytes()),
				Pages:         t.GetPages(),
				Hits:          t.GetHits(),
				Evictions:     t.GetEvictions(),
			})
		}
	}
	return x.respond(http.StatusOK, stats)
}
