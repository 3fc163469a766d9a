package model

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
)

// ngramOptions are the fields that describe Qwen4's n-gram layers.
type ngramOptions struct {
	// NgramLayers counts layers from 1.
	NgramLayers []int `json:"ple_layer_ids"`
	NgramWidth  int   `json:"ple_embed_dim"`
	NgramTaps   int   `json:"ple_conv_kernel_size"`
	// Longest is the most tokens in an n-gram. Each length from 2 on has HeadsPerLength hashes.
	Longest        int   `json:"ngram_size"`
	HeadsPerLength int   `json:"heads_per_ngram"`
	LeastRows      int   `json:"ngram_vocab_size_base"`
	RowQuantum     int   `json:"make_ngram_vocab_size_divisible_by"`
	Seed           int64 `json:"seed"`
}

func (o ngramOptions) ngramHeads() int { return (o.Longest - 1) * o.HeadsPerLength }

func (o ngramOptions) checkNgrams() error {
	err := cmp.Or(
		checkSize("ple_embed_dim", o.NgramWidth, 1<<17),
		checkSize("ple_conv_kernel_size", o.NgramTaps, maxConvTaps),
		checkSize("ngram_size", o.Longest, 16),
		checkSize("heads_per_ngram", o.HeadsPerLength, 256),
		checkSize("ngram_vocab_size_base", o.LeastRows, math.MaxInt32),
		checkSize("make_ngram_vocab_size_divisible_by", o.RowQuantum, math.MaxInt32),
	)
	if err == nil && (o.Longest < 2 || o.NgramWidth%o.ngramHeads() != 0) {
		return fmt.Errorf("ple_embed_dim (%d) is not a multiple of the %d heads that ngram_size and heads_per_ngram give", o.NgramWidth, o.ngramHeads())
	}
	return err
}

// ngramHash maps the last few tokens to a row of a table for each head.
type ngramHash struct {
	// multipliers has one for the token itself, and then for each earlier one.
	multipliers []int64
	// Each head has sizes[head] rows of the table, from offsets[head] on.
	sizes, offsets []int64
	// boundary ends a text. It also stands for every token before the current text.
	boundary int32
}

// ngramHash returns the hash that transformers makes for the nth n-gram layer, and its table's number of rows.
func (o ngramOptions) ngramHash(nth, vocab int) (h ngramHash, rows int) {
	const layerStride, gamma = 10007, 0x9e3779b97f4a7c15
	state := uint64(o.Seed) + layerStride*uint64(nth)
	bound := max(math.MaxInt64/uint64(vocab)/2, 1)
	for range o.Longest {
		state += gamma
		h.multipliers = append(h.multipliers, int64(2*(splitMix(state+gamma)%bound)+1))
	}
	// The heads of all layers take successive primes as their sizes.
	prime := int64(o.LeastRows - 1)
	for range nth * o.ngramHeads() {
		prime = nextPrime(prime)
	}
	for range o.ngramHeads() {
		prime = nextPrime(prime)
		h.sizes = append(h.sizes, prime)
		h.offsets = append(h.offsets, int64(rows))
		rows += int(prime)
	}
	return h, (rows + o.RowQuantum - 1) / o.RowQuantum * o.RowQuantum
}

// splitMix is the output function of the SplitMix64 generator.
func splitMix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func nextPrime(n int64) int64 {
	n++
	for !big.NewInt(n).ProbablyPrime(0) { // which is exact for 64 bits
		n++
	}
	return n
}

// fits reports whether every head's rows are in a table of so many.
func (h ngramHash) fits(rows int) bool {
	for head, size := range h.sizes {
		if size < 1 || h.offsets[head] < 0 || h.offsets[head] > int64(rows)-size {
			return false
		}
	}
	return true
}

// rows returns each head's row for each of the tokens, which follow those before.
func (h ngramHash) rows(before, tokens []int32) []int {
	earlier := len(h.multipliers) - 1
	headsPerLength := len(h.sizes) / earlier
	tokenAt := func(i int) int32 {
		switch {
		case i >= 0:
			return tokens[i]
		case len(before)+i >= 0:
			return before[len(before)+i]
		}
		return h.boundary
	}
	rows := make([]int, 0, len(tokens)*len(h.sizes))
	for i, token := range tokens {
		hash := int64(token) * h.multipliers[0]
		for back := 1; back <= earlier; back++ {
			if back == 1 || token != h.boundary {
				token = tokenAt(i - back)
			}
			hash ^= int64(token) * h.multipliers[back]
			for head := (back - 1) * headsPerLength; head < back*headsPerLength; head++ {
				size := h.sizes[head]
				rows = append(rows, int(h.offsets[head]+(hash%size+size)%size))
			}
		}
	}
	return rows
}
