package quant

// #cgo CFLAGS: -O3
// #include "round.h"
import "C"

import (
	"sync"

	"github.com/terrace-kv/terrace/internal/engine"
)

// RoundVersion stands for Round's arithmetic in a digest, and changes when that does.
const RoundVersion = "round/2"

// Round returns a 16-bit matrix in Int8 or Int4, with an F16 scale for every 32 columns.
// Each row is quantised when it is read, so nothing is held.
func Round(m *engine.Matrix, code engine.Code) *engine.Matrix {
	bits := C.int(8)
	if code == engine.Int4 {
		bits = 4
	}
	buffers := sync.Pool{New: func() any { return new(make([]uint16, m.Cols)) }}
	format := engine.Format{Code: code, Group: C.GROUP, Scales: engine.ScaleFloat16}
	return newMatrix(m.Rows, m.Cols, format, func(row int, dst *engine.CodedRow) {
		buffer := buffers.Get().(*[]uint16)
		defer buffers.Put(buffer)
		values := *buffer
		m.Read(row, values)
		scale := C.round_row((*C.uint16_t)(&values[0]), C.int(m.Cols), bits, (*C.uint8_t)(&dst.Codes[0]), (*C.float)(&dst.Scales[0]))
		dst.Scale = float32(scale)
	})
}
