package local

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/terrace-kv/terrace/internal/cluster/member"
)

// expectedFD is the descriptor, after its listener, on which serve's gateway inherits expectedNodes.
const expectedFD = member.MainFD + 1

// expectedNodes is how serve tells its gateway which decode nodes are worth waiting for. A node
// that is frozen, or has only just been started, cannot say so itself.
//
// The file, which is in memory, has a byte for each decode node. It is 1 while the node
// has a process, unless the last few died before they were ready.
type expectedNodes struct{ file *os.File }

func newExpectedNodes() (expectedNodes, error) {
	file, err := memoryFile("terrace-expected-nodes")
	return expectedNodes{file}, err
}

// follow returns the OnStart of the decode node with this number.
func (e expectedNodes) follow(number, maxFailedLoads int, ready func(context.Context) error) func(context.Context) {
	var turn sync.Mutex // held for the life of each process
	failed := 0
	write := func(expected byte) {
		_, _ = e.file.WriteAt([]byte{expected}, int64(number)) // if this fails, the gateway goes by heartbeats alone
	}
	return func(running context.Context) {
		go func() {
			turn.Lock()
			defer turn.Unlock()
			defer write(0)
			if failed < maxFailedLoads {
				write(1)
			}
			if ready(running) != nil {
				failed++
				return
			}
			failed = 0
			write(1)
			<-running.Done()
		}()
	}
}

// Expected is for the gateway that Run has started. The function that it returns reports
// whether one of these decode nodes is worth waiting for.
func Expected(decode []string) func(address string) bool {
	file := os.NewFile(expectedFD, "expected nodes")
	return func(address string) bool {
		var expected [1]byte
		_, err := file.ReadAt(expected[:], int64(slices.Index(decode, address)))
		return err == nil && expected[0] == 1
	}
}
