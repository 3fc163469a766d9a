package disk

import (
	"sync"

	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/internal/transport"
	"github.com/terrace-kv/terrace/kvstore"
)

// An allocation this large starts on a page of its own, as direct I/O needs.
var buffers = sync.Pool{New: func() any { return new([CallBytes]byte) }}

// Checksum reads a page, a part at a time, and returns its checksum.
func (e *Extents) Checksum(key kvstore.Key, runs []space.Run, size int64) (uint64, error) {
	buffer := buffers.Get().(*[CallBytes]byte)
	defer buffers.Put(buffer)
	h := transport.NewChecksum(key)
	for _, run := range runs {
		for at := run.Start; at < run.End(); at += CallBytes {
			part := buffer[:min(run.End()-at, CallBytes)]
			if err := e.Read(Transfer{Runs: []space.Run{{Start: at, Len: int64(len(part))}}, Memory: [][]byte{part}}); err != nil {
				return 0, err
			}
			n, _ := h.Write(part[:min(int64(len(part)), size)])
			size -= int64(n)
		}
	}
	return h.Sum64(), nil
}
