package tracing

import "go.opentelemetry.io/otel/attribute"

// The attributes that several processes set. The first two are OpenTelemetry's.
const (
	InputTokens  = attribute.Key("gen_ai.usage.input_tokens")
	OutputTokens = attribute.Key("gen_ai.usage.output_tokens")

	CachedTokens   = attribute.Key("terrace.cached_tokens")
	ComputedTokens = attribute.Key("terrace.computed_tokens")
	// WaitsFor says what a queue span's request waits for.
	WaitsFor = attribute.Key("terrace.waits_for")
)

// TierTokens is the attribute that counts the tokens found in a tier, such as ram.
func TierTokens(tier string, tokens int) attribute.KeyValue {
	return attribute.Int(string(CachedTokens)+"."+tier, tokens)
}
