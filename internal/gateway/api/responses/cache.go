package responses

import (
	"cmp"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// maxBreakpoints is how many prefixes a request may ask to keep, as at OpenAI.
const maxBreakpoints = 4

// cacheFields are a request's hints to the cache.
type cacheFields struct {
	CacheSalt    string        `json:"cache_salt"`
	CacheKey     *string       `json:"prompt_cache_key"`
	Retention    string        `json:"prompt_cache_retention"`
	CacheOptions *cacheOptions `json:"prompt_cache_options"`
}

type cacheOptions struct {
	Mode    string `json:"mode"`
	TTL     string `json:"ttl"`
	Prewarm bool   `json:"prewarm,omitempty"`
}

func (o *cacheOptions) prewarms() bool { return o != nil && o.Prewarm }

// withDefaults takes nil for no options.
func (o *cacheOptions) withDefaults() cacheOptions {
	given := cmp.Or(o, new(cacheOptions))
	return cacheOptions{Mode: cmp.Or(given.Mode, "implicit"), TTL: cmp.Or(given.TTL, "30m")}
}

// breakpoint is the end of a prefix that a part of the input marks.
type breakpoint struct {
	// messages counts those in the prefix. It is negative for the whole prompt.
	messages int
	// ttl is empty for that of the request.
	ttl string
}

// keep returns the prefixes that the request asks to keep. A request without hints asks for none.
func (f *cacheFields) keep(marked []breakpoint) ([]infer.Keep, error) {
	options := f.CacheOptions.withDefaults()
	usual, err := lifetime("prompt_cache_options.ttl", options.TTL)
	if err != nil {
		return nil, err
	}
	if options.Mode != "implicit" && options.Mode != "explicit" {
		return nil, infer.Invalid("prompt_cache_options.mode", "must be implicit or explicit, not %.40q", options.Mode)
	}

	// whole is for how long to keep the whole prompt.
	var whole time.Duration
	if f.CacheOptions != nil && options.Mode == "implicit" {
		whole = usual
	}
	switch f.Retention {
	case "", "in_memory", "in-memory": // older SDKs have the hyphen
	case "24h":
		whole = 24 * time.Hour
	default:
		return nil, infer.Invalid("prompt_cache_retention", "must be in_memory or 24h, not %.40q", f.Retention)
	}

	var keep []infer.Keep
	for _, mark := range marked {
		life, err := lifetime("prompt_cache_breakpoint.ttl", cmp.Or(mark.ttl, options.TTL))
		if err != nil {
			return nil, err
		}
		keep = append(keep, infer.Keep{Messages: mark.messages, For: life})
	}
	if whole > 0 {
		keep = append(keep, infer.Keep{Messages: -1, For: whole})
	}
	return keep[max(len(keep)-maxBreakpoints, 0):], nil
}

func lifetime(param, ttl string) (time.Duration, error) {
	switch ttl {
	case "30m":
		return 30 * time.Minute, nil
	case "12h":
		return 12 * time.Hour, nil
	}
	return 0, infer.Invalid(param, "must be 30m or 12h, not %.40q", ttl)
}
