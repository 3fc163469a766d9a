package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/terrace-kv/terrace/internal/engine"
)

// ropeConfig is one entry of rope_parameters, or the older rope_scaling.
type ropeConfig struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Factor   float64 `json:"factor"`
	Original float64 `json:"original_max_position_embeddings"`
	Partial  float64 `json:"partial_rotary_factor"`

	LowFreq  float64 `json:"low_freq_factor"`
	HighFreq float64 `json:"high_freq_factor"`

	AttentionFactor float64 `json:"attention_factor"`
	BetaFast        float64 `json:"beta_fast"`
	BetaSlow        float64 `json:"beta_slow"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`
	Truncate        bool    `json:"truncate"`
}

func (r ropeConfig) kind() string { return cmp.Or(r.Type, r.OldType, "default") }

// factor has a default only in the proportional type.
func (r ropeConfig) factor() float64 {
	if r.kind() == "proportional" {
		return cmp.Or(r.Factor, 1)
	}
	return r.Factor
}

func (r ropeConfig) usesOriginal() bool { return r.kind() == "llama3" || r.kind() == "yarn" }

// positions is the context that YaRN stretches the original one to, or zero for another type.
func (r ropeConfig) positions() int {
	if r.kind() != "yarn" {
		return 0
	}
	return int(min(r.Original*r.Factor, maxPositions))
}

func (r ropeConfig) check() error {
	switch kind := r.kind(); {
	case kind != "default" && kind != "linear" && kind != "llama3" && kind != "yarn" && kind != "proportional":
		return fmt.Errorf("rope type %q is not supported; default, linear, llama3, yarn and proportional are", kind)
	case r.Type == "" && r.OldType == "" && r.Factor != 0 && r.Factor != 1:
		return fmt.Errorf("rope scaling has a factor of %g but no rope_type", r.Factor)
	case r.Partial != 1 && (kind != "proportional" || r.Partial < 0 || r.Partial > 1):
		return fmt.Errorf("partial_rotary_factor %g is not supported", r.Partial)
	case r.Theta <= 1:
		return fmt.Errorf("rope_theta (%g) must be above 1", r.Theta)
	case kind != "default" && (r.factor() <= 0 || r.Original <= 0):
		return fmt.Errorf("%s rope scaling needs a positive factor and original_max_position_embeddings", kind)
	case kind == "yarn" && (r.BetaFast <= 0 || r.BetaSlow <= 0):
		return fmt.Errorf("yarn rope scaling needs a positive beta_fast and beta_slow")
	case kind == "llama3" && !(0 < r.LowFreq && r.LowFreq < r.HighFreq):
		return fmt.Errorf("llama3 rope scaling needs 0 < low_freq_factor < high_freq_factor")
	}
	return nil
}

// rope returns the frequencies. Every scaling type divides some share of each
// frequency by the factor.
func (r ropeConfig) rope(headDim int) *engine.Rope {
	out := &engine.Rope{InvFreq: make([]float32, headDim/2), Scale: 1}
	// Only the proportional type has pairs that do not turn, and those come last.
	for i := range int(r.Partial * float64(headDim) / 2) {
		// Rounded where transformers rounds: a last bit is a hundredth of a
		// radian 100K positions on.
		freq := float64(1 / float32(math.Pow(r.Theta, float64(float32(2*i)/float32(headDim)))))
		var share float64
		switch r.kind() {
		case "linear", "proportional":
			share = 1
		case "llama3":
			turns := r.Original * freq / (2 * math.Pi)
			share = 1 - ramp(turns, r.LowFreq, r.HighFreq)
		case "yarn":
			low, high := r.yarnRange(headDim)
			share = ramp(float64(i), low, high)
		}
		if share > 0 {
			freq = freq*(1-share) + freq/r.factor()*share
		}
		out.InvFreq[i] = float32(freq)
	}
	if r.kind() == "yarn" {
		out.Scale = float32(r.yarnScale())
	}
	return out
}

// identityRope turns nothing, for a layer that has no rotary embedding.
func identityRope(headDim int) *engine.Rope {
	return &engine.Rope{InvFreq: make([]float32, headDim/2), Scale: 1}
}

func ramp(x, low, high float64) float64 { return min(max((x-low)/(high-low), 0), 1) }

// yarnRange returns the dimensions that turn BetaFast and BetaSlow times over
// the original context.
func (r ropeConfig) yarnRange(headDim int) (low, high float64) {
	dimension := func(turns float64) float64 {
		return float64(headDim) * math.Log(r.Original/(turns*2*math.Pi)) / (2 * math.Log(r.Theta))
	}
	low, high = dimension(r.BetaFast), dimension(r.BetaSlow)
	if r.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low = max(low, 0)
	high = min(high, float64(headDim-1))
	if low == high {
		high += 0.001
	}
	return low, high
}

func (r ropeConfig) yarnScale() float64 {
	scale := func(m float64) float64 { return 1 + 0.1*m*math.Log(max(r.Factor, 1)) }
	switch {
	case r.AttentionFactor != 0:
		return r.AttentionFactor
	case r.MScale != 0 && r.MScaleAllDim != 0:
		return scale(r.MScale) / scale(r.MScaleAllDim)
	}
	return scale(1)
}
