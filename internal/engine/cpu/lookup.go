package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"sync"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/transfer/device"
)

// lookup is a HostEmbed, with room for a step's rows in BF16.
type lookup struct {
	engine.HostEmbed
	rows []uint16
}

func (c *compiler) hostEmbed(op engine.HostEmbed) C.struct_op {
	if !c.allRows {
		c.refuse("%T after Select or in a draft", op)
	}
	rowBytes := 2 * op.Out.Width
	// The last row's last vector may read on into the extra line.
	b := c.take(c.rows*rowBytes + C.LINE)
	c.lookups = append(c.lookups, lookup{op, device.View[uint16](b)})
	in := C.struct_value{data: (*C.char)(address(b)), row_bytes: C.int64_t(rowBytes)}
	return C.struct_op{kind: C.OP_WIDEN, out: c.value(op.Out), in: in}
}

// lookUp fills the rows of every HostEmbed. All sequences do so at once, since each may wait for a disk.
func (r *runner) lookUp(batch []engine.Seq) error {
	if len(r.lookups) == 0 {
		return nil
	}
	for _, s := range batch {
		if len(s.Before) != s.Pos {
			return fmt.Errorf("sequence at position %d lists %d tokens before it", s.Pos, len(s.Before))
		}
	}
	var wg sync.WaitGroup
	for _, l := range r.lookups {
		rest := l.rows
		for _, s := range batch {
			own := rest[:len(s.Tokens)*l.Out.Width]
			rest = rest[len(own):]
			wg.Go(func() { l.Fill(s.Before, s.Tokens, own) })
		}
	}
	wg.Wait()
	return nil
}
