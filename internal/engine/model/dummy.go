package model

import (
	"math"
	"math/rand/v2"

	"github.com/zeebo/xxh3"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// dummyVersion stands for the weights in a digest, and changes when they do.
const dummyVersion = "dummy/1"

// dummy draws weights from their names, so that every node makes the same ones.
type dummy struct {
	// quantization gives them their formats. It may be nil.
	quantization *quant.Config
}

func (dummy) has(string) bool { return false }

func (dummy) differ(string, string) bool { return false }

func (dummy) pageScale(string) float32 { return 0 }

func (dummy) skip(string) {}

func (dummy) integers(string, []int64) {}

// fail has nothing to refuse, since random weights follow from a config.json that was checked.
func (dummy) fail(error) {}

func (d dummy) transposed(name string, experts, rows, cols int) *engine.Matrix {
	return d.matrix(name, experts, rows, cols)
}

func (d dummy) matrix(name string, shape ...int) *engine.Matrix {
	rows, cols := matrixShape(shape)
	seed := xxh3.HashString(name)
	if d.quantization != nil {
		if m := d.quantization.Random(name, seed, rows, cols); m != nil {
			return m
		}
	}
	// A variance of 1/cols keeps activations near 1 through any depth.
	scale := float32(math.Sqrt(3/float64(cols)) / (1 << 15))
	return &engine.Matrix{Rows: rows, Cols: cols, Read: func(row int, dst []uint16) {
		random := rand.NewPCG(seed, uint64(row)*0x9e3779b97f4a7c15)
		var bits uint64
		for i := range dst {
			bits >>= 16
			if i%4 == 0 {
				bits = random.Uint64()
			}
			dst[i] = safetensors.ToBF16(float32(int16(bits)) * scale)
		}
	}}
}

func (dummy) vector(name string, neutral float32, shape ...int) []float32 {
	rows, cols := matrixShape(shape)
	random := rand.NewPCG(xxh3.HashString(name), 0)
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = neutral + float32(int16(random.Uint64()))/(1<<18)
	}
	return values
}
