package responses

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/prompt/fair"
)

const (
	memoryBytes = 512 << 20
	memoryLife  = time.Hour
	// responseBytes is about what a response takes beside its history and its JSON, and
	// outputBytes what it takes to find one of its output items by id.
	responseBytes, outputBytes = 512, 192
)

// link is one item of a stored history. Histories that start alike share their first links,
// whether a client names the previous response or sends it all again. Only users ever changes.
type link struct {
	storedItem
	previous *link
	// users counts the responses that end here, and the links that follow.
	users int
}

// history returns all that leads up to a link, which may be nil.
func (l *link) history() (h history) {
	for ; l != nil; l = l.previous {
		h = append(h, l.storedItem)
	}
	slices.Reverse(h)
	return h
}

// remembered is one stored response.
type remembered struct {
	// model is the served name of the model that wrote it.
	model string
	// last ends the conversation, whose last outputs items are the response's own.
	last    *link
	outputs int
	// body is the response's JSON without its instructions and tools. Those are the same in
	// turn after turn, so each is the Text of a link of its own.
	body                []byte
	instructions, tools *link
	expiry              *time.Timer
}

// outputID names an output item within its tenant.
type outputID struct{ tenant, id string }

// output is where an output item is stored.
type output struct {
	response string
	link     *link
}

// Memory has the stored responses. It never reaches a disk.
type Memory struct {
	mu      sync.Mutex
	entries *fair.Cache[string, remembered]
	links   map[key]*link
	outputs map[outputID]output
}

// NewMemory returns an empty memory.
func NewMemory() *Memory { return newMemory(memoryBytes) }

func newMemory(limit int) *Memory {
	m := &Memory{links: map[key]*link{}, outputs: map[outputID]output{}}
	m.entries = fair.New[string](limit, m.release)
	return m
}

// Bytes is the memory that the responses take.
func (m *Memory) Bytes() int { return m.entries.Size() }

// eachOutput visits the links of a response's output items.
func (r remembered) eachOutput(visit func(*link)) {
	l := r.last
	for range r.outputs {
		if l.item.generated {
			visit(l)
		}
		l = l.previous
	}
}

// release frees what only a dropped response used.
func (m *Memory) release(tenant string, r remembered) {
	r.expiry.Stop()
	r.eachOutput(func(l *link) { delete(m.outputs, outputID{tenant, l.item.ID}) })
	for _, last := range []*link{r.last, r.instructions, r.tools} {
		for l := last; l != nil; l = l.previous {
			l.users--
			if l.users > 0 {
				break
			}
			delete(m.links, l.key)
			m.entries.Refund(tenant, l.bytes)
		}
	}
}

func (m *Memory) get(tenant, id string) (remembered, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries.Get(tenant, id)
}

// ModelOf returns the served name of the model that wrote a tenant's stored response, or "" if there is none.
func (m *Memory) ModelOf(tenant, id string) string {
	r, _ := m.get(tenant, id)
	return r.model
}

// getItem finds an output item. It starts its response's life anew, since a client that
// uses references names every earlier reply in each turn, for as long as its conversation lasts.
func (m *Memory) getItem(tenant, id string) (storedItem, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found, ok := m.outputs[outputID{tenant, id}]
	if !ok {
		return storedItem{}, false
	}
	r, _ := m.entries.Get(tenant, found.response)
	r.expiry.Reset(memoryLife)
	return found.link.storedItem, true
}

// remove reports whether the response was there.
func (m *Memory) remove(tenant, id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, ok := m.entries.Peek(tenant, id)
	m.entries.Remove(tenant, id)
	return ok
}

// put stores a response, whose conversation is past, input and then outputs.
func (m *Memory) put(tenant string, r response, past history, input, outputs []*item) {
	conversation := past.extend(tenant, slices.Concat(input, outputs)...)
	alone := func(value any) history {
		text, _ := json.Marshal(value) // it came from JSON
		return history{}.extend(tenant, &item{Text: text})
	}
	instructions, tools := alone(r.Instructions), alone(r.Tools)
	r.Instructions = nil
	r.Tools = nil
	body, _ := json.Marshal(r) // a response that cannot be encoded fails its own request

	m.mu.Lock()
	defer m.mu.Unlock()
	added := 0
	entry := remembered{
		model:        r.Model,
		last:         m.linkUp(conversation, &added),
		outputs:      len(outputs),
		body:         body,
		instructions: m.linkUp(instructions, &added),
		tools:        m.linkUp(tools, &added),
	}
	id := r.ID // the timer must not hold all of r
	entry.expiry = time.AfterFunc(memoryLife, func() { m.remove(tenant, id) })
	entry.eachOutput(func(l *link) { m.outputs[outputID{tenant, l.item.ID}] = output{id, l} })
	m.entries.AddShared(tenant, id, entry, responseBytes+cap(body)+outputBytes*len(outputs), added)
}

// linkUp returns a history's last link, with one more user, or nil if the history is empty.
// It adds the size of the links that are new to added.
func (m *Memory) linkUp(h history, added *int) (last *link) {
	for _, stored := range h {
		l := m.links[stored.key]
		if l == nil {
			l = &link{storedItem: stored, previous: last}
			m.links[stored.key] = l
			*added += stored.bytes
			if last != nil {
				last.users++
			}
		}
		last = l
	}
	if last != nil {
		last.users++
	}
	return last
}
