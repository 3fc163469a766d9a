package model

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"unsafe"

	"github.com/zeebo/xxh3"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// checkpoint reads weights from safetensors files. It keeps the first error, so
// that a family's file reads as a description of the model.
type checkpoint struct {
	dir    string
	config *Config
	files  *safetensors.Checkpoint
	used   []string
	// tables are the tensors of host tables, which are not among those used.
	tables []string
	// skipped are the tensors and modules that the family has no use for.
	skipped []string
	// settings has whatever decides the quantised weights' values, apart from their tensors.
	settings []string
	// frugal has each weight leave resident memory once it is read. Otherwise the mapped files
	// would count beside the packed weights, and a quantised model would peak above a 16-bit one's size.
	frugal bool
	err    error
}

func (c *checkpoint) tensor(name string, shape ...int) safetensors.Tensor {
	t, ok := c.files.Tensor(name)
	switch {
	case c.err != nil:
	case !ok:
		c.err = fmt.Errorf("the checkpoint has no tensor %s", name)
	case !slices.Equal(t.Shape, shape):
		c.err = fmt.Errorf("tensor %s has shape %v, but config.json implies %v", name, t.Shape, shape)
	case !t.IsPlain():
		c.err = fmt.Errorf("tensor %s is %s; Terrace reads BF16, F16 and F32, and the weights that a quantization_config describes", name, t.DType)
	}
	c.used = append(c.used, name)
	return t
}

func (c *checkpoint) has(name string) bool {
	_, ok := c.files.Tensor(name)
	return ok
}

func (c *checkpoint) skip(name string) { c.skipped = append(c.skipped, name) }

func (c *checkpoint) fail(err error) { c.err = cmp.Or(c.err, err) }

// integers leaves the tensor out of the digest, so the operation that uses the values must name them in its own.
func (c *checkpoint) integers(name string, values []int64) {
	t, ok := c.files.Tensor(name)
	if !ok {
		return
	}
	if t.DType != "I64" || !slices.Equal(t.Shape, []int{len(values)}) {
		c.fail(fmt.Errorf("tensor %s is %s of shape %v, but config.json implies I64 of shape [%d]", name, t.DType, t.Shape, len(values)))
		return
	}
	_, _ = binary.Decode(t.Data, binary.LittleEndian, values) // whose size was just checked
	c.skip(name)
}

// close unmaps the files, or has that done once no program can read their host tables.
func (c *checkpoint) close() {
	unmap := func(files *safetensors.Checkpoint) { _ = files.Close() } // unmapping read-only files loses nothing
	if c.tables == nil {
		unmap(c.files)
		return
	}
	c.files.Release(c.used...)
	runtime.AddCleanup(c, unmap, c.files)
}

func (c *checkpoint) differ(a, b string) bool {
	first, hasFirst := c.files.Tensor(a)
	second, hasSecond := c.files.Tensor(b)
	return hasFirst && hasSecond && !bytes.Equal(first.Data, second.Data)
}

// quantized returns nil for a weight that is not quantised, and after an error.
func (c *checkpoint) quantized(name string, shape ...int) *engine.Matrix {
	if c.config.quantization == nil || c.err != nil {
		return nil
	}
	w, err := c.config.quantization.Read(c.files, name, shape)
	c.err = err
	if w == nil {
		return nil
	}
	c.used = append(c.used, w.Tensors...)
	c.settings = append(c.settings, w.Settings)
	c.release(w.Tensors...) // which were searched for NaNs
	return c.releasing(w.Matrix, w.Tensors...)
}

func (c *checkpoint) release(tensors ...string) {
	if c.frugal {
		c.files.Release(tensors...)
	}
}

// releasing returns a matrix that releases its tensors after its last row, since backends read rows roughly in order.
func (c *checkpoint) releasing(m *engine.Matrix, tensors ...string) *engine.Matrix {
	after := func(row int) {
		if row == m.Rows-1 {
			c.release(tensors...)
		}
	}
	wrapped := *m
	wrapped.Read = func(row int, dst []uint16) {
		m.Read(row, dst)
		after(row)
	}
	if m.ReadCodes != nil {
		wrapped.ReadCodes = func(row int, dst *engine.CodedRow) {
			m.ReadCodes(row, dst)
			after(row)
		}
	}
	return &wrapped
}

func (c *checkpoint) matrix(name string, shape ...int) *engine.Matrix {
	if m := c.quantized(name, shape...); m != nil {
		return m
	}
	t := c.tensor(name, shape...)
	rows, cols := matrixShape(shape)
	m := &engine.Matrix{Rows: rows, Cols: cols, Read: func(row int, dst []uint16) {
		if t.DType == "BF16" {
			copy(unsafe.Slice((*byte)(unsafe.Pointer(&dst[0])), 2*cols), t.Data[2*row*cols:])
			return
		}
		for i := range dst {
			dst[i] = safetensors.ToBF16(t.Float(row*cols + i))
		}
	}}
	return c.releasing(m, name)
}

func (c *checkpoint) transposed(name string, experts, rows, cols int) *engine.Matrix {
	if !c.has(name) {
		return c.matrix(name, experts, rows, cols)
	}
	t := c.tensor(name, experts, cols, rows)
	m := &engine.Matrix{Rows: experts * rows, Cols: cols, Read: func(row int, dst []uint16) {
		first := row/rows*rows*cols + row%rows
		for i := range dst {
			dst[i] = safetensors.ToBF16(t.Float(first + i*rows))
		}
	}}
	return c.releasing(m, name)
}

func (c *checkpoint) vector(name string, _ float32, shape ...int) []float32 {
	t := c.tensor(name, shape...)
	rows, cols := matrixShape(shape)
	values := make([]float32, rows*cols)
	if c.err != nil {
		return values
	}
	for i := range values {
		values[i] = t.Float(i)
	}
	return values
}

// pageScale takes the largest of a tensor that has a scale for each head, so that no head saturates.
func (c *checkpoint) pageScale(name string) (largest float32) {
	t, _ := c.files.Tensor(name)
	c.tensor(name, t.Shape...)
	for i := 0; c.err == nil && i < t.Len(); i++ {
		scale := t.Float(i)
		if !(scale >= minNormal && scale <= math.MaxFloat32) {
			c.err = fmt.Errorf("tensor %s has a scale of %v", name, scale)
		}
		largest = max(largest, scale)
	}
	return largest
}

// minNormal is the least float32 with all of its precision. Its inverse is finite.
const minNormal = 0x1p-126

// digest covers every byte of the tensors in use, however they are sharded.
// Their hash is XXH3-128, which keeps up with memory where SHA-256 would add
// ten seconds to the start of a large model.
func (c *checkpoint) digest(w io.Writer) {
	for _, name := range c.used {
		t, _ := c.files.Tensor(name)
		_, _ = fmt.Fprintf(w, "%s %s %x\n", name, t.DType, xxh3.Hash128(t.Data).Bytes())
		c.release(name)
	}
	c.digestTables(w)
	for _, line := range c.settings {
		_, _ = io.WriteString(w, line)
	}
}
