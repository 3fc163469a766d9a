package model

import (
	"log/slog"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
)

// weights hands out tensors by their checkpoint names.
type weights interface {
	// has reports whether a tensor that may be left out is there.
	has(name string) bool
	// differ reports whether both tensors are there, with different bytes.
	differ(a, b string) bool
	// matrix returns a tensor of two or more dimensions. The last is its columns.
	matrix(name string, shape ...int) *engine.Matrix
	// transposed is matrix for experts whose tensor, unless it is quantised, has a row for each input.
	transposed(name string, experts, rows, cols int) *engine.Matrix
	// vector returns the values of a norm or a bias, which a random model draws
	// around neutral.
	vector(name string, neutral float32, shape ...int) []float32
	// pageScale returns the scale for FP8 pages in a tensor that is there.
	pageScale(name string) float32
	// integers overwrites values with a tensor of as many, if that is there.
	integers(name string, values []int64)
	// hostTable returns a module's embedding, which may be stored in parts.
	hostTable(module string, rows, cols int) hostTable
	// fail refuses the checkpoint.
	fail(err error)
	// skip notes that a tensor, or a module's tensors, have no part in the result if they are there.
	skip(name string)
}

func matrixShape(shape []int) (rows, cols int) {
	rows = 1
	for _, n := range shape[:len(shape)-1] {
		rows *= n
	}
	return rows, shape[len(shape)-1]
}

// reader reads the parts of a model whose tensors' names start with a prefix.
type reader struct {
	*Config
	weights weights
	prefix  string
	// rounding is the code that matrices are quantised to at load, or BF16 to leave them as they are.
	rounding engine.Code
}

// in returns the reader of a module within this one.
func (r reader) in(module string) reader {
	r.prefix += module + "."
	return r
}

func (r reader) has(name string) bool { return r.weights.has(r.prefix + name) }

func (r reader) skip(names ...string) {
	for _, name := range names {
		r.weights.skip(r.prefix + name)
	}
}

func (r reader) matrix(name string, shape ...int) *engine.Matrix {
	return r.round(r.weights.matrix(r.prefix+name, shape...))
}

func (r reader) transposed(name string, experts, rows, cols int) *engine.Matrix {
	return r.round(r.weights.transposed(r.prefix+name, experts, rows, cols))
}

func (r reader) round(m *engine.Matrix) *engine.Matrix {
	if r.rounding == engine.BF16 {
		return m
	}
	return quant.Round(m, r.rounding)
}

// table reads an embedding, a head or the like. Their errors reach the logits undamped, so they keep at least 8 bits.
func (r reader) table(name string, rows, cols int) *engine.Matrix {
	if r.rounding == engine.Int4 {
		r.rounding = engine.Int8
	}
	return r.matrix(name, rows, cols)
}

// wide reads a matrix that is small and decides much, and so is always held in BF16.
func (r reader) wide(name string, rows, cols int) *engine.Matrix {
	return quant.Widen(r.weights.matrix(r.prefix+name, rows, cols))
}

// router reads a router, or a gate that is like one.
func (r reader) router(name string, rows int) *engine.Matrix { return r.wide(name, rows, r.Hidden) }

func (r reader) vector(name string, n int, neutral float32) []float32 {
	return r.weights.vector(r.prefix+name, neutral, n)
}

// biases reads each expert's bias in turn.
func (r reader) biases(name string, experts, n int) []float32 {
	return r.weights.vector(r.prefix+name, 0, experts, n)
}

func (r reader) norm(name string, n int) []float32 { return r.vector(name+".weight", n, 1) }

// linear is a weight, and a bias that may be nil.
type linear struct {
	weight *engine.Matrix
	bias   []float32
}

type projection struct {
	name string
	rows int
}

// linear joins projections of one input, so that they run as one matmul.
func (r reader) linear(cols int, biased bool, projections ...projection) linear {
	var matrices []*engine.Matrix
	var bias []float32
	for _, p := range projections {
		matrices = append(matrices, r.matrix(p.name+".weight", p.rows, cols))
		if biased {
			bias = append(bias, r.vector(p.name+".bias", p.rows, 0)...)
		}
	}
	return linear{r.stack(matrices), bias}
}

// stack returns the rows of each matrix in turn.
func (r reader) stack(matrices []*engine.Matrix) *engine.Matrix {
	stacked := quant.Stack(matrices)
	if !stacked.Format.Quantized() && slices.ContainsFunc(matrices, func(m *engine.Matrix) bool { return m.Format.Quantized() }) {
		slog.Warn("weights that run as one matmul differ in type, so they are held in BF16", "module", strings.TrimSuffix(r.prefix, "."))
	}
	return stacked
}
