package cpu

// #include "cpu.h"
import "C"

import (
	"github.com/terrace-kv/terrace/transfer/device"
)

// packedWeight is a weight in the runner's memory. Its codes are zero unless it is quantised.
type packedWeight struct {
	data  *C.uint32_t
	codes C.struct_codes
}

// matmul starts an operation that reads a weight.
func (c *compiler) matmul(kind C.int32_t, out C.struct_value, w weight, bias []float32) C.struct_op {
	packed, ok := c.weights[w]
	if !ok {
		packed = c.pack(w)
		c.weights[w] = packed
	}
	return C.struct_op{kind: kind, out: out, packed: packed.data, codes: packed.codes, bias: c.floats(w.bias(bias)),
		panels: C.int32_t(w.panels()), pairs: C.int32_t(w.pairs())}
}

func (c *compiler) pack(w weight) packedWeight {
	if w.matrix.Format.Quantized() {
		layout, ok := codesOf(w.matrix)
		if !ok {
			c.refuse("weights of the format %+v", w.matrix.Format)
			return packedWeight{}
		}
		return c.packCodes(w, layout)
	}
	b := c.take(w.bytes())
	if b != nil {
		w.pack(device.View[int32](b), c.backend.threads)
	}
	return packedWeight{data: (*C.uint32_t)(address(b))}
}

// roundedShape is what decides the size of rounded activations. Matmuls of one shape share their memory.
type roundedShape struct{ rows, rowBytes int }

// input returns what a matmul reads for an operand that has so many rows for each token. If the
// weight has integer codes, that is the operand rounded to 8 bits, by an operation that it emits.
func (c *compiler) input(matmul C.struct_op, in C.struct_value, rowsPerToken int) C.struct_value {
	codes := matmul.codes
	if codes.kind == C.CODE_NONE || codes.kind == C.CODE_E4M3 {
		return in
	}
	// An odd number of lines keeps rows off the same cache sets.
	lines := ceilDiv(int(C.cpu_rounded_bytes(codes)), C.LINE) | 1
	shape := roundedShape{c.rows * rowsPerToken, lines * C.LINE}
	rounded, ok := c.rounded[shape]
	if !ok {
		rounded = C.struct_value{data: (*C.char)(address(c.take(shape.rows * shape.rowBytes))), row_bytes: C.int64_t(shape.rowBytes)}
		c.rounded[shape] = rounded
	}
	c.ops = append(c.ops, C.struct_op{kind: C.OP_QUANTIZE, out: rounded, in: in, codes: codes, rows_per_token: C.int32_t(rowsPerToken)})
	return rounded
}
