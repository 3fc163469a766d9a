package report

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// Spread describes some measurements. Percentiles are by nearest rank.
type Spread struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P95  float64 `json:"p95"`
	P99  float64 `json:"p99"`
	Max  float64 `json:"max"`
}

// spread counts values by their leading bits, and sorts only those that share them with a percentile.
func spread(values []float64) *Spread {
	if len(values) == 0 {
		return nil
	}
	bin := func(v float64) uint64 { return math.Float64bits(max(v, 0)) >> 47 }
	counts, sum := map[uint64]int{}, 0.0
	for _, v := range values {
		counts[bin(v)]++
		sum += v
	}
	bins := slices.Sorted(maps.Keys(counts))
	at := func(percent int) float64 {
		rank, i := (percent*len(values)+99)/100-1, 0
		for ; rank >= counts[bins[i]]; i++ {
			rank -= counts[bins[i]]
		}
		near := make([]float64, 0, counts[bins[i]])
		for _, v := range values {
			if bin(v) == bins[i] {
				near = append(near, v)
			}
		}
		slices.Sort(near)
		return near[rank]
	}
	return &Spread{sum / float64(len(values)), at(50), at(95), at(99), slices.Max(values)}
}

// change is a stream that starts or, with a negative rate, ends.
type change struct {
	micros int64
	rate   float64
}

// roundRate keeps about four digits of a rate, so that there are few distinct rates to sort.
func roundRate(rate float64) float64 {
	const dropped = 38 // of the mantissa's 52 bits
	bits := math.Float64bits(rate) + 1<<(dropped-1)
	return math.Float64frombits(bits >> dropped << dropped)
}

// batchSpread describes the summed rate of each node's streams, over the time in which it has any.
func batchSpread(nodes map[string]*[]change) *Spread {
	// lasted has the microseconds spent at each rate.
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
				lasted[roundRate(rate)] += span
				total += span
				tokens += rate * float64(span)
			}
			streams += int(math.Copysign(1, c.rate))
			rate += c.rate
			since = c.micros
			if streams == 0 {
				rate = 0
			}
		}
	}
	if total == 0 {
		return nil
	}
	rates := slices.Sorted(maps.Keys(lasted))
	at := func(percent int64) float64 {
		i := 0
		for below := lasted[rates[0]]; 100*below < percent*total; below += lasted[rates[i]] {
			i++
		}
		return rates[i]
	}
	return &Spread{tokens / float64(total), at(50), at(95), at(99), at(100)}
}

// Ratio returns part over whole, or nil if whole is zero.
func Ratio(part, whole int64) *float64 {
	if whole == 0 {
		return nil
	}
	return new(float64(part) / float64(whole))
}
