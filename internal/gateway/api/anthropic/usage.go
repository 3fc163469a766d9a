package anthropic

import "github.com/terrace-kv/terrace/internal/gateway/infer"

// tokenCounts splits the prompt in three. Caching costs nothing here, so the only tokens that count
// as written to the cache are those that were computed and are kept for an hour.
func tokenCounts(u infer.Usage) object {
	kept := max(min(u.Retained, u.Prompt)-u.Cached, 0)
	return object{
		"input_tokens":                u.Prompt - u.Cached - kept,
		"cache_read_input_tokens":     u.Cached,
		"cache_creation_input_tokens": kept,
		"cache_creation":              object{"ephemeral_1h_input_tokens": kept, "ephemeral_5m_input_tokens": 0},
		"output_tokens":               u.Completion,
	}
}

// usage returns the response's usage. u is that of the reply: a summary's tokens are only among the iterations.
func (e *Encoder) usage(u infer.Usage) object {
	fields := tokenCounts(u)
	fields["output_tokens_details"] = object{"thinking_tokens": u.Reasoning}
	fields["service_tier"] = "standard"
	for _, name := range []string{"server_tool_use", "inference_geo", "speed", "fallback_credit", "iterations"} {
		fields[name] = nil
	}
	if e.compaction == nil || e.compaction.last == nil {
		return fields
	}
	summary := tokenCounts(e.compaction.last.Usage)
	summary["type"] = "compaction"
	iterations := []object{summary}
	if u.Prompt > 0 {
		reply := tokenCounts(u)
		reply["type"] = "message"
		reply["model"] = e.model
		iterations = append(iterations, reply)
	}
	fields["iterations"] = iterations
	return fields
}
