package responses

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/terrace-kv/terrace/internal/chat"
)

const (
	memoryBytes   = 512 << 20
	memoryEntries = 1 << 16
	memoryLife    = time.Hour
	// overhead is about what a message, call or tool takes beside its text.
	overhead = 128
)

// history is a conversation up to the end of a response, without its instructions.
type history struct {
	messages    []chat.Message
	head, later []tool
}

// bytes counts text that other responses share too, so the bound always holds.
func (h history) bytes() (n int) {
	for _, m := range h.messages {
		n += overhead + len(m.Content) + len(m.Reasoning) + len(m.ToolCallID)
		for _, call := range m.ToolCalls {
			n += overhead + len(call.ID) + len(call.Name) + len(call.Arguments)
		}
	}
	for _, tools := range [][]tool{h.head, h.later} {
		for _, t := range tools {
			n += overhead + 2*len(t.Name) + len(t.Description) + len(t.Schema)
		}
	}
	return n
}

type memoryKey struct{ tenant, id string }

type remembered struct {
	history
	size   int
	expiry *time.Timer
}

// Memory has the conversations that previous_response_id can name. It never reaches a disk.
type Memory struct {
	mu      sync.Mutex
	entries *simplelru.LRU[memoryKey, remembered]
	bytes   int
}

// NewMemory returns an empty memory.
func NewMemory() *Memory {
	m := new(Memory)
	m.entries, _ = simplelru.NewLRU(memoryEntries, func(_ memoryKey, r remembered) {
		m.bytes -= r.size
		r.expiry.Stop()
	})
	return m
}

func (m *Memory) get(tenant, id string) (history, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, ok := m.entries.Peek(memoryKey{tenant, id})
	return r.history, ok
}

func (m *Memory) put(tenant, id string, h history) {
	key, size := memoryKey{tenant, id}, h.bytes()
	if size > memoryBytes/4 { // it would push out everyone's
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries.Add(key, remembered{h, size, time.AfterFunc(memoryLife, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.entries.Remove(key)
	})})
	for m.bytes += size; m.bytes > memoryBytes; {
		m.entries.RemoveOldest()
	}
}
