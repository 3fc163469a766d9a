package model

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"sort"

	"github.com/zeebo/xxh3"

	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
)

// hostTable is an embedding that is too large to load. It can still be read after its model is closed.
type hostTable interface {
	// lookUp fills dst with these rows in turn, as BF16. It is safe for concurrent use.
	lookUp(rows []int, dst []uint16)
}

// mappedTable reads rows straight from a checkpoint's files, so the kernel's cache decides which are in RAM.
type mappedTable struct {
	// owner keeps the files mapped for as long as it is reachable.
	owner *checkpoint
	parts []safetensors.Tensor
	// starts has each part's first row.
	starts []int
	cols   int
	scale  float32
}

func (c *checkpoint) hostTable(module string, rows, cols int) hostTable {
	t := &mappedTable{owner: c, cols: cols, scale: 1}
	found := 0
	for _, name := range c.tableParts(module) {
		part, ok := c.files.Tensor(name)
		switch {
		case !ok:
			c.fail(fmt.Errorf("the checkpoint has no tensor %s", name))
		case len(part.Shape) != 2 || part.Shape[1] != cols:
			c.fail(fmt.Errorf("tensor %s has shape %v, but config.json implies rows of %d", name, part.Shape, cols))
		case !part.IsPlain() && part.DType != "F8_E4M3":
			c.fail(fmt.Errorf("tensor %s is %s; Terrace reads an n-gram table in BF16, F16, F32 or F8_E4M3", name, part.DType))
		case len(t.parts) > 0 && part.DType != t.parts[0].DType:
			c.fail(fmt.Errorf("tensor %s is %s, unlike the table's first part", name, part.DType))
		}
		if c.err != nil {
			return t
		}
		c.tables = append(c.tables, name)
		t.parts = append(t.parts, part)
		t.starts = append(t.starts, found)
		found += part.Shape[0]
	}
	if found != rows {
		c.fail(fmt.Errorf("%s has %d rows, but config.json implies %d", module, found, rows))
	}
	if !t.parts[0].IsPlain() {
		c.tensor(module+".weight_scale", 1)
		t.scale = c.pageScale(module + ".weight_scale")
	}
	return t
}

// tableParts names the tensors that hold a table's rows, in order.
func (c *checkpoint) tableParts(module string) (names []string) {
	for {
		name := fmt.Sprintf("%s.shard_%d.weight", module, len(names))
		if !c.has(name) {
			break
		}
		names = append(names, name)
	}
	if names == nil {
		return []string{module + ".weight"}
	}
	return names
}

func (t *mappedTable) row(row int) safetensors.Tensor {
	i := sort.SearchInts(t.starts, row+1) - 1
	part := t.parts[i]
	rowBytes := len(part.Data) / part.Shape[0]
	part.Data = part.Data[(row-t.starts[i])*rowBytes:][:rowBytes]
	return part
}

func (t *mappedTable) lookUp(rows []int, dst []uint16) {
	// Asking for every row first lets the disk read them all at once.
	for _, row := range rows {
		safetensors.ReadAhead(t.row(row).Data)
	}
	for i, row := range rows {
		values := t.row(row)
		for col := range t.cols {
			dst[i*t.cols+col] = safetensors.ToBF16(values.Float(col) * t.scale)
		}
	}
	runtime.KeepAlive(t.owner)
}

// digestTables covers every byte of the host tables, and holds only a piece of them at a time.
func (c *checkpoint) digestTables(w io.Writer) {
	const pieceBytes = 16 << 20
	for _, name := range c.tables {
		t, _ := c.files.Tensor(name)
		hash := xxh3.New()
		for piece := range slices.Chunk(t.Data, pieceBytes) {
			_, _ = hash.Write(piece)
			safetensors.Release(piece)
		}
		_, _ = fmt.Fprintf(w, "%s %s %x\n", name, t.DType, hash.Sum128().Bytes())
	}
}

// randomTable draws each row when it is looked up.
type randomTable struct {
	cols int
	read func(row int, dst []uint16)
}

func (dummy) hostTable(module string, rows, cols int) hostTable {
	return randomTable{cols, dummy{}.matrix(module+".weight", rows, cols).Read}
}

func (t randomTable) lookUp(rows []int, dst []uint16) {
	for i, row := range rows {
		t.read(row, dst[i*t.cols:][:t.cols])
	}
}
