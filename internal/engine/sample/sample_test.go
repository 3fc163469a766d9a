package sample

import (
	"math"
	"testing"
)

func logitsOf(probabilities ...float64) (logits []float32) {
	for _, p := range probabilities {
		logits = append(logits, float32(math.Log(p)+3))
	}
	return logits
}

func TestDrawsFollowTheFilteredDistribution(t *testing.T) {
	logits := logitsOf(0.1, 0.4, 0.2, 0.3)
	for _, c := range []struct {
		params Params
		want   [4]float64
	}{
		{Params{}, [4]float64{0, 1, 0, 0}},
		{Params{Temperature: 1}, [4]float64{1, 4, 2, 3}},
		{Params{Temperature: 0.5}, [4]float64{1, 16, 4, 9}},
		{Params{Temperature: 1, TopK: 2}, [4]float64{0, 4, 0, 3}},
		{Params{Temperature: 1, TopP: 0.75}, [4]float64{0, 4, 2, 3}},
		{Params{Temperature: 1, TopP: 1e-9}, [4]float64{0, 1, 0, 0}},
		{Params{Temperature: 1, TopK: 3, TopP: 0.75}, [4]float64{0, 4, 0, 3}},
		{Params{Temperature: 1, MinP: 0.6}, [4]float64{0, 4, 0, 3}},
		{Params{Temperature: 1, Bias: map[int32]float32{1: -100, 0: math.Ln2}}, [4]float64{2, 0, 2, 3}},
	} {
		const draws = 20000
		var s Sampler
		var counts [4]float64
		r := NewRequest(c.params, nil)
		for range draws {
			id := s.Pick(logits, r).ID
			counts[id]++
			r.Accept(id)
		}
		for id, weight := range c.want {
			share := weight / (c.want[0] + c.want[1] + c.want[2] + c.want[3])
			if math.Abs(counts[id]/draws-share) > 0.015 || share == 0 && counts[id] > 0 {
				t.Errorf("%+v: token %d came %v times in %d", c.params, id, counts[id], draws)
			}
		}
	}
}

func TestPenalties(t *testing.T) {
	for _, c := range []struct {
		params        Params
		prompt, reply []int32
		want          int32
	}{
		{Params{Repetition: 2}, []int32{0}, nil, 1},
		{Params{Presence: 2, Frequency: 2}, []int32{0}, nil, 0},
		{Params{Presence: 0.6}, nil, []int32{0, 0}, 0},
		{Params{Frequency: 0.6}, nil, []int32{0, 0}, 1},
		{Params{Presence: 1.5}, nil, []int32{0}, 1},
	} {
		r := NewRequest(c.params, c.prompt)
		for _, id := range c.reply {
			r.Accept(id)
		}
		if got := new(Sampler).Pick([]float32{3, 2, -1}, r).ID; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestLogprobsAreTheModelsOwn(t *testing.T) {
	r := NewRequest(Params{Logprobs: true, Alternatives: 2, Bias: map[int32]float32{0: 50}}, nil)
	got := new(Sampler).Pick(logitsOf(0.1, 0.4, 0.2, 0.3), r)
	for i, choice := range append([]Choice{got.Choice}, got.Alternatives...) {
		if choice.ID != []int32{0, 1, 3}[i] || math.Abs(math.Exp(float64(choice.Logprob))-[]float64{0.1, 0.4, 0.3}[i]) > 1e-4 {
			t.Errorf("choice %d is %+v", i, choice)
		}
	}
}

func TestLogitsThatAreNotNumbers(t *testing.T) {
	nan := float32(math.NaN())
	if got := new(Sampler).Pick([]float32{nan, nan}, NewRequest(Params{Temperature: 1}, nil)).ID; got != Invalid {
		t.Errorf("picked %d", got)
	}
}

func TestAMaskComesBeforeFiltersAndLeavesLogprobs(t *testing.T) {
	logits := []float32{9, 1, 8, 2, 0}
	for _, p := range []Params{{}, {Temperature: 1, TopK: 1}, {Temperature: 1, TopP: 0.1}, {Temperature: 1, MinP: 0.9}, {Bias: map[int32]float32{0: 100}}} {
		p.Logprobs, p.Alternatives = true, len(logits)
		free := new(Sampler).Pick(logits, NewRequest(p, nil))
		r := NewRequest(p, nil)
		r.Mask = []uint32{0b11010}
		if got := new(Sampler).Pick(logits, r); got.ID != 3 || got.Choice != free.Alternatives[2] || got.Alternatives[0] != free.Alternatives[0] {
			t.Errorf("%+v picked %v", p, got)
		}
	}
}
