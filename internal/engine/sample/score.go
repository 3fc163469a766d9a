package sample

import "math"

// Score says how likely the model finds a token that was given, and not picked.
type Score struct {
	Token
	// Rank is 1 for the likeliest token, and among equals the lower id comes first.
	// It is zero if the logits are not numbers.
	Rank int
}

// NewScore scores a token by the logits for its place. Its logprobs equal those that Pick gives.
func NewScore(logits []float32, id int32, alternatives int) Score {
	own := logits[id]
	best := float64(logits[argmax(logits)])
	if math.IsNaN(best) || math.IsInf(best, 0) || math.IsNaN(float64(own)) {
		return Score{}
	}
	rank := 1
	for other, logit := range logits {
		if logit > own || logit == own && other < int(id) {
			rank++
		}
	}
	return Score{Token: withLogprobs(logits, int(id), alternatives), Rank: rank}
}
