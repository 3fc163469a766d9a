package local

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/terrace-kv/terrace/internal/cluster/supervise"
)

// historiesFD is the descriptor on which serve's gateway inherits histories.
const historiesFD = expectedFD + 1

// slotBytes has room for any historySlot.
const slotBytes = 512

// histories is how serve tells its gateway of each child's restarts, which the gateway would
// otherwise forget at its own. The file has a slot of JSON for each child, padded with spaces.
type histories struct {
	file  *os.File
	slots int
}

type historySlot struct {
	// Address is empty for the gateway.
	Address string
	supervise.History
}

// memoryFile returns an empty file that no folder lists.
func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make a file in memory: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

func newHistories() (*histories, error) {
	file, err := memoryFile("terrace-histories")
	return &histories{file: file}, err
}

// follow returns the OnHistory of the child at an address.
func (h *histories) follow(address string) func(supervise.History) {
	offset := int64(h.slots * slotBytes)
	h.slots++
	return func(history supervise.History) {
		text, _ := json.Marshal(historySlot{address, history}) // which has only text, numbers and times of the present
		slot := bytes.Repeat([]byte(" "), slotBytes)
		copy(slot, text)
		_, _ = h.file.WriteAt(slot, offset) // if this fails, the gateway goes by heartbeats alone
	}
}

// read leaves out a slot that has not been written yet, or is being written.
func (h *histories) read() map[string]supervise.History {
	all := map[string]supervise.History{}
	content, _ := io.ReadAll(io.NewSectionReader(h.file, 0, math.MaxInt64))
	for text := range slices.Chunk(content, slotBytes) {
		var slot historySlot
		if json.Unmarshal(text, &slot) == nil {
			all[slot.Address] = slot.History
		}
	}
	return all
}

// Histories is for the gateway that Run has started. The function that it returns has the history
// of each store and node by its address, and the gateway's own under the empty address.
func Histories() func() map[string]supervise.History {
	return (&histories{file: os.NewFile(historiesFD, "histories")}).read
}
