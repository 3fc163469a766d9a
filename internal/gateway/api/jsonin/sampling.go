package jsonin

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// samplingExtras say how tokens are picked, and where a reply ends.
type samplingExtras struct {
	TopK              *float64           `json:"top_k"`
	MinP              *float64           `json:"min_p"`
	PresencePenalty   *float64           `json:"presence_penalty"`
	FrequencyPenalty  *float64           `json:"frequency_penalty"`
	RepetitionPenalty *float64           `json:"repetition_penalty"`
	LogitBias         map[string]float64 `json:"logit_bias"`
	AllowedTokenIDs   []any              `json:"allowed_token_ids"`
	Seed              *json.RawMessage   `json:"seed"`

	MinTokens    *float64 `json:"min_tokens"`
	Stop         any      `json:"stop"`
	StopTokenIDs []any    `json:"stop_token_ids"`
	IgnoreEOS    bool     `json:"ignore_eos"`
	// IncludeStop and NoStopTrim are vLLM's and SGLang's names for one thing.
	IncludeStop       bool  `json:"include_stop_str_in_output"`
	NoStopTrim        bool  `json:"no_stop_trim"`
	SkipSpecialTokens *bool `json:"skip_special_tokens"`
}

// applySampling keeps what the API has already set from fields of its own.
func (e *samplingExtras) applySampling(p *infer.Params) error {
	topK, errTopK := Integer("top_k", e.TopK, -1)
	minTokens, errMin := Integer("min_tokens", e.MinTokens, 0)
	stopIDs, errStopIDs := TokenIDs("stop_token_ids", e.StopTokenIDs)
	allowed, errAllowed := TokenIDs("allowed_token_ids", e.AllowedTokenIDs)
	stop, errStop := stopStrings(e.Stop)
	bias, errBias := logitBias(e.LogitBias)
	seed, errSeed := parseSeed(e.Seed)
	if err := cmp.Or(errTopK, errMin, errStopIDs, errAllowed, errStop, errBias, errSeed); err != nil {
		return err
	}
	if e.AllowedTokenIDs != nil && len(allowed) == 0 {
		return infer.Invalid("allowed_token_ids", "must hold at least one token id")
	}
	p.TopK = cmp.Or(p.TopK, topK)
	p.MinP = cmp.Or(p.MinP, e.MinP)
	p.PresencePenalty = cmp.Or(p.PresencePenalty, e.PresencePenalty)
	p.FrequencyPenalty = cmp.Or(p.FrequencyPenalty, e.FrequencyPenalty)
	p.RepetitionPenalty = cmp.Or(p.RepetitionPenalty, e.RepetitionPenalty)
	p.Seed = cmp.Or(p.Seed, seed)
	p.LogitBias = bias
	p.AllowedTokenIDs = allowed
	p.MinTokens = *cmp.Or(minTokens, new(0))
	p.Stop = append(p.Stop, stop...)
	p.StopTokenIDs = stopIDs
	p.IgnoreEOS = e.IgnoreEOS
	p.KeepStop = e.IncludeStop || e.NoStopTrim
	p.KeepSpecialTokens = e.SkipSpecialTokens != nil && !*e.SkipSpecialTokens
	return nil
}

func stopStrings(stop any) ([]string, error) {
	if stop == nil {
		return nil, nil
	}
	items, ok := stop.([]any)
	if !ok {
		items = []any{stop}
	}
	stops := make([]string, len(items))
	for i, item := range items {
		stops[i], ok = item.(string)
		if !ok {
			return nil, infer.Invalid("stop", "must be a string or an array of strings")
		}
	}
	return stops, nil
}

func logitBias(byKey map[string]float64) (map[int32]float64, error) {
	byID := make(map[int32]float64, len(byKey))
	for key, bias := range byKey {
		id, err := strconv.ParseInt(key, 10, 32)
		if err != nil {
			return nil, infer.Invalid("logit_bias", "has the key %.40q, which is not a token id", key)
		}
		byID[int32(id)] = bias
	}
	return byID, nil
}

// parseSeed reads the digits itself, since a float would merge large seeds.
func parseSeed(raw *json.RawMessage) (*uint64, error) {
	if raw == nil {
		return nil, nil
	}
	text := string(*raw)
	if seed, err := strconv.ParseUint(text, 10, 64); err == nil {
		return &seed, nil
	}
	if seed, ok := parseInt64(text); ok {
		return new(uint64(seed)), nil
	}
	return nil, infer.Invalid("seed", "must be a whole number that fits in 64 bits, got %.40s", text)
}

// parseInt64 takes a JSON number that is whole, however it is spelled, if that is exact.
func parseInt64(text string) (int64, bool) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true
	}
	n, err := strconv.ParseFloat(text, 64)
	return int64(n), err == nil && n == math.Trunc(n) && math.Abs(n) <= 1<<53
}
