package cause

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestAMissAfterMidnightIsBlamedOnTheDate(t *testing.T) {
	system := chat.Message{Role: "system", Content: strings.Repeat("rules ", 50)}
	first := []chat.Message{system, {Role: "user", Content: "q"}}
	second := []chat.Message{system, first[1], {Role: "assistant", Content: "a"}, {Role: "user", Content: "more"}}
	for name, c := range map[string]struct {
		printedThen, printedNow string
		messages                []chat.Message
	}{
		"a conversation that has outlived its date": {"9 March", "10 March", second},
		"a new conversation":                        {"9 March", "10 March", []chat.Message{system, {Role: "user", Content: "new"}}},
		"an external engine's template":             {"", "", second},
	} {
		m := NewMemory()
		old := NewSketch("", "", &chat.Request{Messages: first, PrintedDate: c.printedThen}, []int32{1})
		old.day = "2026-03-09"
		m.Add(reqlog.NewID(), old.With(Match{Tokens: 100, PageTokens: 16}))
		now := NewSketch("", "", &chat.Request{Messages: c.messages, PrintedDate: c.printedNow}, []int32{2})
		if found := m.Find(now.With(Match{Tokens: 120, PageTokens: 16})); found.GetDifference() != pb.Difference_DIFFERENCE_DATE {
			t.Errorf("%s: got %v", name, found)
		}
	}
}
