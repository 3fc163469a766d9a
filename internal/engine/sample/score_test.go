package sample

import (
	"math"
	"testing"
)

func TestAScoreHasItsLogprobRankAndAlternatives(t *testing.T) {
	chances := []float64{0.1, 0.4, 0.1, 0.25, 0.15}
	var logits []float32
	for _, chance := range chances {
		logits = append(logits, float32(3+math.Log(chance)))
	}
	for id, rank := range []int{4, 1, 5, 2, 3} {
		score := NewScore(logits, int32(id), 5)
		if score.Rank != rank || math.Abs(float64(score.Logprob)-math.Log(chances[id])) > 1e-4 || score.Alternatives[rank-1] != score.Choice {
			t.Errorf("token %d got %+v", id, score)
		}
	}
	for _, broken := range []float64{math.NaN(), math.Inf(1)} {
		if score := NewScore([]float32{0, float32(broken)}, 1, 0); score.Rank != 0 {
			t.Errorf("a logit of %v got %+v", broken, score)
		}
	}
}
