package report

import (
	"cmp"
	"math"
	"slices"
)

// Spread describes some measurements. A percentile is the least of them that so many are not above.
type Spread struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P95  float64 `json:"p95"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
}

// spread reorders its values.
func spread(values []float64) *Spread {
	if len(values) == 0 {
		return nil
	}
	slices.Sort(values)
	var sum float64
	for _, v := range values {
		sum += v
	}
	at := func(percent int) float64 { return values[(percent*len(values)+99)/100-1] }
	return &Spread{sum / float64(len(values)), at(50), at(95), at(99), at(100)}
}

// change is a stream that starts or, with a negative rate, ends.
type change struct {
	micros int64
	rate   float64
}

// batchSpread describes the summed rate of each node's streams, over the time in which it has any.
func batchSpread(nodes map[string]*[]change) *Spread {
	// Rates are kept to about four digits, so that there are few to sort.
	lasted := map[float64]int64{}
	var total int64
	var tokens float64
	for _, changes := range nodes {
		slices.SortFunc(*changes, func(a, b change) int { return cmp.Compare(a.micros, b.micros) })
		var rate float64
		var streams int
		var since int64
		for _, c := range *changes {
			if span := c.micros - since; streams > 0 && span > 0 {
				lasted[math.Float64frombits((math.Float64bits(rate)+1<<37)&^(1<<38-1))] += span
				total, tokens = total+span, tokens+rate*float64(span)
			}
			if streams, rate, since = streams+int(math.Copysign(1, c.rate)), rate+c.rate, c.micros; streams == 0 {
				rate = 0
			}
		}
	}
	if total == 0 {
		return nil
	}
	rates := make([]float64, 0, len(lasted))
	for rate := range lasted {
		rates = append(rates, rate)
	}
	slices.Sort(rates)
	at := func(percent int64) float64 {
		i := 0
		for below := lasted[rates[0]]; 100*below < percent*total; below += lasted[rates[i]] {
			i++
		}
		return rates[i]
	}
	return &Spread{tokens / float64(total), at(50), at(95), at(99), at(100)}
}

func ratio(part, whole int64) *float64 {
	if whole == 0 {
		return nil
	}
	return new(float64(part) / float64(whole))
}
