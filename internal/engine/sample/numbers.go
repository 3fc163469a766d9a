package sample

import (
	"math"
	"slices"
)

// argmax returns the first index of the largest value.
func argmax(values []float32) int {
	best, top := 0, values[0]
	for i, v := range values {
		if v > top {
			best, top = i, v
		}
	}
	return best
}

// likeliest returns the n largest logits, best first.
func likeliest(logits []float32, n int) []Choice {
	if n == 0 {
		return nil
	}
	top := make([]Choice, 0, n+1)
	for id, logit := range logits {
		at := len(top)
		for at > 0 && top[at-1].Logprob < logit {
			at--
		}
		if at < n {
			top = slices.Insert(top, at, Choice{int32(id), logit})
			top = top[:min(len(top), n)]
		}
	}
	return top
}

func sumFrom(weights []float32, floor float32) (sum float64) {
	for _, w := range weights {
		if w >= floor {
			sum += float64(w)
		}
	}
	return sum
}

// threshold returns the largest weight such that those at or above it reach
// need, by their sum or else by their number. It reorders the weights, and takes
// linear time where a sort of a flat distribution would outlast the step.
func threshold(weights []float32, need float64, bySum bool) float32 {
	measure := func(part []float32) float64 {
		if bySum {
			return sumFrom(part, 0)
		}
		return float64(len(part))
	}
	for round := 0; ; round++ {
		pivot := weights[int(uniform(0, round)*float64(len(weights)))]
		above, below := 0, len(weights)
		for i := 0; i < below; {
			switch w := weights[i]; {
			case w > pivot:
				weights[i], weights[above] = weights[above], w
				above++
				i++
			case w < pivot:
				below--
				weights[i], weights[below] = weights[below], w
			default:
				i++
			}
		}
		heavier := measure(weights[:above])
		if above > 0 && heavier >= need {
			weights = weights[:above]
			continue
		}
		need -= heavier + measure(weights[above:below])
		if need <= 0 || below == len(weights) {
			return pivot
		}
		weights = weights[below:]
	}
}

// uniform hashes a seed and a position to [0, 1), with SplitMix64's mixer.
func uniform(seed uint64, pos int) float64 {
	mix := func(x uint64) uint64 {
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		return x ^ x>>31
	}
	return float64(mix(mix(seed)+uint64(pos+1)*0x9e3779b97f4a7c15)>>11) / (1 << 53)
}

// exp is e^x for x <= 0, to a relative error of 1e-5. Unlike math.Exp it gives
// the same bits on every host: the conversions forbid fused operations.
func exp(x float32) float32 {
	if !(x > -40) {
		return 0
	}
	const round = 0x1.8p23 + 127 // leaves the biased exponent in the low bits
	x = float32(x * math.Log2E)
	shifted := x + round
	f := x - (shifted - round)
	p := float32(f*1.33335581e-3) + 9.61812911e-3
	p = float32(f*p) + 5.55041087e-2
	p = float32(f*p) + 2.40226507e-1
	p = float32(f*p) + 6.93147181e-1
	p = float32(f*p) + 1
	return float32(p * math.Float32frombits(math.Float32bits(shifted)<<23))
}
