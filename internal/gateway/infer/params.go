package infer

import (
	"cmp"
	"math"
	"math/rand/v2"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// MaxTopLogprobs is the most alternatives that a token can carry.
	MaxTopLogprobs = 20

	maxStops        = 256
	maxStopBytes    = 4096
	maxStopTokenIDs = 1024
	maxAllowedIDs   = 1 << 19
	maxLogitBias    = 4096
	maxSaltBytes    = 1024

	// Dividing logits by less than this risks overflow and changes nothing.
	greedyBelow = 1e-5
)

// Params shapes a reply. A nil field takes the model's default, or else is off.
type Params struct {
	Temperature       *float64
	TopP              *float64
	TopK              *int
	MinP              *float64
	PresencePenalty   *float64
	FrequencyPenalty  *float64
	RepetitionPenalty *float64
	LogitBias         map[int32]float64
	Seed              *uint64
	// TopLogprobs turns logprobs on. The API keeps it within 0 to MaxTopLogprobs.
	TopLogprobs *int
	// PromptLogprobs is the same for the prompt's tokens.
	PromptLogprobs *int
	// AllowedTokenIDs, unless it is empty, has the only tokens that may be picked.
	AllowedTokenIDs []int32

	// MaxTokens is positive, or zero for the model's default. Without one it is
	// FallbackMaxTokens, and if that is zero too, the rest of the context.
	MaxTokens, FallbackMaxTokens int
	// NoReply computes and caches the prompt, and generates nothing. Each choice then has
	// one event, without parts, that finishes with Length.
	NoReply bool
	// MinTokens is how many tokens come before a stop token or a stop string can end the reply.
	// A Format whose text cannot go on ends it sooner.
	MinTokens int
	// ThinkingBudget is the most tokens of reasoning. At that length the reasoning is closed, and the answer follows.
	ThinkingBudget *int

	Stop []string
	// StopField is the API's name for Stop, if it has another.
	StopField    string
	StopTokenIDs []int32
	IgnoreEOS    bool
	// KeepStop leaves the stop string or the stop token in the reply's text.
	KeepStop bool
	// KeepSpecialTokens spells special tokens in the reply's text.
	KeepSpecialTokens bool
}

// Validate checks the values against their ranges and a vocabulary's size.
func (p Params) Validate(vocab int) error {
	stopField := cmp.Or(p.StopField, "stop")
	if err := cmp.Or(
		within("temperature", p.Temperature, 0, 2),
		within("top_p", p.TopP, 0, 1),
		within("min_p", p.MinP, 0, 1),
		within("presence_penalty", p.PresencePenalty, -2, 2),
		within("frequency_penalty", p.FrequencyPenalty, -2, 2),
		within("repetition_penalty", p.RepetitionPenalty, 0.01, 100),
		AtMost(stopField, len(p.Stop), maxStops),
		AtMost("stop_token_ids", len(p.StopTokenIDs), maxStopTokenIDs),
		AtMost("logit_bias", len(p.LogitBias), maxLogitBias),
		AtMost("allowed_token_ids", len(p.AllowedTokenIDs), maxAllowedIDs),
		InVocabulary("stop_token_ids", vocab, p.StopTokenIDs...),
		InVocabulary("allowed_token_ids", vocab, p.AllowedTokenIDs...),
		within("prompt_logprobs", p.PromptLogprobs, 0, MaxTopLogprobs),
		p.validateMinTokens(),
	); err != nil {
		return err
	}
	if p.TopK != nil && *p.TopK < -1 {
		return Invalid("top_k", "must be positive, or 0 or -1 for no limit, got %d", *p.TopK)
	}
	if p.ThinkingBudget != nil && *p.ThinkingBudget < 0 {
		return Invalid("thinking_token_budget", "must not be negative, got %d", *p.ThinkingBudget)
	}
	for _, stop := range p.Stop {
		if stop == "" || len(stop) > maxStopBytes {
			return Invalid(stopField, "strings must be 1 to %d bytes long, got one of %d", maxStopBytes, len(stop))
		}
	}
	for id, bias := range p.LogitBias {
		if err := cmp.Or(InVocabulary("logit_bias", vocab, id), within("logit_bias", &bias, -100, 100)); err != nil {
			return err
		}
	}
	return nil
}

func (p Params) validateMinTokens() error {
	switch {
	case p.MinTokens < 0:
		return Invalid("min_tokens", "must not be negative, got %d", p.MinTokens)
	case p.MinTokens > p.MaxTokens && (p.MaxTokens > 0 || p.NoReply):
		return Invalid("min_tokens", "is %d, which is over the reply's limit of %d tokens", p.MinTokens, p.MaxTokens)
	}
	return nil
}

func within[T int | float64](param string, value *T, low, high T) error {
	if value != nil && (*value < low || *value > high) {
		return Invalid(param, "must be between %v and %v, got %v", low, high, *value)
	}
	return nil
}

// AtMost checks the length of a list.
func AtMost(param string, entries, limit int) error {
	if entries > limit {
		return Invalid(param, "has %d entries, and the limit is %d", entries, limit)
	}
	return nil
}

// InVocabulary checks the token ids of a field.
func InVocabulary(param string, vocab int, ids ...int32) error {
	for _, id := range ids {
		if id < 0 || int(id) >= vocab {
			return Invalid(param, "has token id %d, which is outside the vocabulary (0 to %d)", id, vocab-1)
		}
	}
	return nil
}

// sampling resolves valid parameters into the nodes' form, where zero is off.
func (p Params) sampling(defaults Params) *pb.Sampling {
	s := &pb.Sampling{
		MinP:             float32(first(0, p.MinP, defaults.MinP)),
		TopK:             uint32(min(max(first(0, p.TopK, defaults.TopK), 0), math.MaxInt32)),
		PresencePenalty:  float32(first(0, p.PresencePenalty)),
		FrequencyPenalty: float32(first(0, p.FrequencyPenalty)),
		// With a seed, any node can continue the reply that another began.
		Seed: first(rand.Uint64(), p.Seed),
	}
	if t := first(1, p.Temperature, defaults.Temperature); t >= greedyBelow {
		s.Temperature = float32(t)
	}
	if topP := float32(first(1, p.TopP, defaults.TopP)); topP == 0 {
		s.TopK = 1 // the smallest nucleus, which a zero top_p would turn off
	} else if topP < 1 {
		s.TopP = topP
	}
	if penalty := first(1, p.RepetitionPenalty, defaults.RepetitionPenalty); penalty != 1 {
		s.RepetitionPenalty = float32(penalty)
	}
	if len(p.LogitBias) > 0 {
		s.LogitBias = make(map[int32]float32, len(p.LogitBias))
		for id, bias := range p.LogitBias {
			s.LogitBias[id] = float32(bias)
		}
	}
	if p.TopLogprobs != nil {
		s.TopLogprobs = new(uint32(*p.TopLogprobs))
	}
	return s
}

// first returns the first value that is set, or else fallback.
func first[T any](fallback T, values ...*T) T {
	if v := cmp.Or(values...); v != nil {
		return *v
	}
	return fallback
}
