package responses

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

func message(text string) *item { return &item{Role: "user", Content: content{Text: &text}} }

func reply(id, text string) []*item {
	return []*item{{ID: id, Role: "assistant", Content: textContent("output_text", text), generated: true}}
}

func (m *Memory) has(tenant, id string) bool {
	_, ok := m.get(tenant, id)
	return ok
}

func (m *Memory) expectEmpty(t *testing.T) {
	t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Bytes() != 0 || len(m.links) != 0 || len(m.outputs) != 0 {
		t.Errorf("%d bytes, %d links and %d outputs are left", m.Bytes(), len(m.links), len(m.outputs))
	}
}

func TestMemoryIsPrivateBoundedFairAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 1 << 20
		m := newMemory(limit)
		m.put("quiet", response{ID: "0"}, nil, []*item{message("hi")}, nil)
		for i := range 600 {
			m.put("a", response{ID: fmt.Sprint(i)}, nil, nil, reply(fmt.Sprint("msg_", i), strings.Repeat("x", 1<<13)))
		}
		if m.has("a", "0") || !m.has("a", "599") || m.has("b", "599") || !m.has("quiet", "0") || m.Bytes() > limit {
			t.Errorf("it holds %d bytes", m.Bytes())
		}
		_, dropped := m.getItem("a", "msg_0")
		_, foreign := m.getItem("b", "msg_599")
		if _, own := m.getItem("a", "msg_599"); !own || dropped || foreign {
			t.Errorf("found its own item: %t, a dropped one: %t, another tenant's: %t", own, dropped, foreign)
		}
		time.Sleep(memoryLife)
		synctest.Wait()
		m.expectEmpty(t)
	})
}

func TestAReferenceKeepsItsResponseForAnotherHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMemory()
		m.put("a", response{ID: "resp"}, nil, nil, reply("msg", "ok"))
		for turn := range 5 {
			time.Sleep(memoryLife - time.Minute)
			if _, ok := m.getItem("a", "msg"); !ok {
				t.Fatalf("the item is gone in turn %d", turn)
			}
		}
		time.Sleep(memoryLife)
		synctest.Wait()
		m.expectEmpty(t)
	})
}

func TestSharedHistoryCountsOnce(t *testing.T) {
	const prompt, turns = 1 << 17, 270
	m := newMemory(12 * prompt)
	instructions := strings.Repeat("z", prompt)
	head := response{Instructions: &instructions, Tools: []any{strings.Repeat("y", prompt)}}
	items := []*item{message(strings.Repeat("x", prompt))}
	var past history
	for turn := range turns {
		head.ID = fmt.Sprint(turn)
		// Most turns name the previous response, and some send it all again.
		if turn%10 == 0 {
			past = nil
		}
		m.put("a", head, past, items[len(past):], nil)
		got, _ := m.get("a", head.ID)
		past = got.last.history()
		if !reflect.DeepEqual(past.items(), items) {
			t.Fatalf("turn %d came back as %d items", turn, len(past))
		}
		items = append(items, message("more"))
	}
	if first, ok := m.get("a", "0"); !ok || len(first.last.history()) != 1 {
		t.Errorf("the first response is gone, at %d bytes", m.Bytes())
	}
	for turn := range turns {
		m.remove("a", fmt.Sprint(turn))
	}
	m.expectEmpty(t)
}

func TestReferencesClaimTheMemoryOfTheirItemsOnce(t *testing.T) {
	const size = 1 << 16
	m := NewMemory()
	m.put("a", response{ID: "resp"}, nil, nil, reply("msg", strings.Repeat("x", size)))
	var claimed int64
	caller := infer.Caller{Model: new(infer.Model), Tenant: "a", Reserve: func(bytes int64) error {
		claimed += bytes
		return nil
	}}
	req, _, err := m.Parse([]byte(`{"input": [`+strings.Repeat(`{"id": "msg"},`, 100)+`{"role": "user", "content": ""}]}`), caller)
	if err != nil {
		t.Fatal(err)
	}
	if got := req.Prompt.TextBytes(); got != size || claimed < size || req.Prompt.Kept < size {
		t.Errorf("the prompt has %d bytes, of which %d are kept, and %d were claimed", got, req.Prompt.Kept, claimed)
	}
}
