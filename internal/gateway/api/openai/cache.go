package openai

import (
	"cmp"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

const (
	// maxMarks is how many of a request's last marks count, as in OpenAI's and Anthropic's APIs.
	maxMarks = 4
	// maxLife is the longest that any of those APIs keeps a prefix.
	maxLife = 24 * time.Hour
	// usualLife is that of Anthropic's plain cache_control, which asks for no more than any cached prompt gets.
	usualLife = 5 * time.Minute
	// breakpointLife is OpenAI's default.
	breakpointLife = 30 * time.Minute
	wholePrompt    = -1
)

// cacheFields are the hints at the top of a request.
type cacheFields struct {
	Retention    string `json:"prompt_cache_retention"`
	CacheOptions *struct {
		Mode string `json:"mode"`
		TTL  string `json:"ttl"`
	} `json:"prompt_cache_options"`
	CacheControl any `json:"cache_control"`
}

// cacheMark is a hint on a tool, a message or a part of one. It covers all of that message.
type cacheMark struct {
	// messages is infer.Keep.Messages.
	messages int
	// control is Anthropic's cache_control, and breakpoint OpenAI's prompt_cache_breakpoint. Either may be nil.
	control, breakpoint any
}

// keep turns the hints into the prefixes to keep. messages is how many the prompt has.
func (f *cacheFields) keep(marks []cacheMark, messages int) ([]infer.Keep, error) {
	whole, markDefault, err := f.lives()
	if err != nil {
		return nil, err
	}
	var keep []infer.Keep
	for _, mark := range marks {
		control, errControl := controlLife(mark.control)
		breakpoint, errBreakpoint := hintLife("prompt_cache_breakpoint", mark.breakpoint, markDefault)
		if err := cmp.Or(errControl, errBreakpoint); err != nil {
			return nil, err
		}
		life := max(control, breakpoint)
		if mark.messages >= messages {
			whole = max(whole, life)
		} else if life > 0 {
			keep = append(keep, infer.Keep{Messages: mark.messages, For: life})
		}
	}
	keep = keep[max(len(keep)-maxMarks, 0):]
	if whole > 0 {
		keep = append(keep, infer.Keep{Messages: wholePrompt, For: whole})
	}
	return keep, nil
}

// lives returns how long to keep the whole prompt, and the prefix at a breakpoint that does not say.
func (f *cacheFields) lives() (whole, markDefault time.Duration, err error) {
	whole, err = controlLife(f.CacheControl)
	if err != nil {
		return 0, 0, err
	}
	switch f.Retention {
	case "", "in_memory", "in-memory":
	case "24h":
		whole = maxLife
	default:
		return 0, 0, infer.Invalid("prompt_cache_retention", "must be in_memory or 24h, not %.40q", f.Retention)
	}
	if f.CacheOptions == nil {
		return whole, breakpointLife, nil
	}
	markDefault, err = parseLife("prompt_cache_options", f.CacheOptions.TTL, breakpointLife)
	switch f.CacheOptions.Mode {
	case "", "implicit":
		whole = max(whole, markDefault)
	case "explicit":
	default:
		return 0, 0, infer.Invalid("prompt_cache_options.mode", "must be implicit or explicit, not %.40q", f.CacheOptions.Mode)
	}
	return whole, markDefault, err
}

// controlLife returns zero for a cache_control that asks only for the usual.
func controlLife(control any) (time.Duration, error) {
	life, err := hintLife("cache_control", control, usualLife)
	if life <= usualLife {
		return 0, err
	}
	return life, nil
}

// hintLife reads the ttl of a hint. It returns zero if there is no hint.
func hintLife(param string, hint any, fallback time.Duration) (time.Duration, error) {
	if hint == nil {
		return 0, nil
	}
	fields, isObject := hint.(map[string]any)
	ttl, isText := fields["ttl"].(string)
	if !isObject || !isText && fields["ttl"] != nil {
		return 0, infer.Invalid(param, `must be an object, whose ttl is a string such as "1h"`)
	}
	return parseLife(param, ttl, fallback)
}

func parseLife(param, ttl string, fallback time.Duration) (time.Duration, error) {
	if ttl == "" {
		return fallback, nil
	}
	life, err := time.ParseDuration(ttl)
	if err != nil || life <= 0 || life > maxLife {
		return 0, infer.Invalid(param+".ttl", `must be a time of up to 24h, such as "30m" or "1h", not %.40q`, ttl)
	}
	return life, nil
}
