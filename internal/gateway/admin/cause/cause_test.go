package cause

import (
	"strconv"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestATenantCannotWipeAnothersPrompts(t *testing.T) {
	sketch := func(tenant, salt, first, second string) Sketch {
		return NewSketch(tenant, salt, &chat.Request{Messages: []chat.Message{{Content: first}, {Content: second}}}, nil)
	}
	m := NewMemory()
	m.Add(reqlog.NewID(), sketch("a", "", "hi", "before"))
	for i := range 2 * openings {
		// Half are variants of the same opening, and half are new openings.
		m.Add(reqlog.NewID(), sketch("b", strconv.Itoa(i), "hi", ""))
		m.Add(reqlog.NewID(), sketch("b", "", strconv.Itoa(i), ""))
	}
	_, sent := m.Sent(sketch("a", "", "hi", "before"))
	if found := m.Find(sketch("a", "", "hi", "after")); !sent || found.GetDifference() != pb.Difference_DIFFERENCE_MESSAGE {
		t.Errorf("the prompt is known: %v; its edit is explained by %v", sent, found)
	}
}

func TestASummaryBeforeTheLastExchangeShortensTheHistory(t *testing.T) {
	sketch := func(texts ...string) Sketch {
		var messages []chat.Message
		for _, text := range texts {
			role := "user"
			if text[0] == 'A' {
				role = "assistant"
			}
			messages = append(messages, chat.Message{Role: role, Content: text})
		}
		return NewSketch("", "", &chat.Request{Messages: messages}, nil)
	}
	m := NewMemory()
	m.Add(reqlog.NewID(), sketch("Q1", "A1", "Q2"))
	m.Add(reqlog.NewID(), sketch("Q1", "A1", "Q2", "A2", "Summarise."))
	for _, compacted := range [][]string{{"So far: Q1.", "Q2", "A2", "Q3"}, {"So far: Q1.\nQ2", "A2", "Q3"}} {
		if found := m.Find(sketch(compacted...)); found.GetDifference() != pb.Difference_DIFFERENCE_HISTORY_SHORTENED {
			t.Errorf("%q is explained by %v", compacted, found)
		}
	}
	if found := m.Find(sketch("Q1", "A1", "Q2", "A2", "Q3")); found.GetDifference() != pb.Difference_DIFFERENCE_MESSAGE {
		t.Errorf("another last question is explained by %v", found)
	}
}
