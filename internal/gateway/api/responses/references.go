package responses

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// resolve gives a turn its input, and the stored items that previous_response_id and item references name.
func (m *Memory) resolve(t *turn) error {
	// generated has the ids of the outputs that are in the conversation already, and of their calls. The Vercel
	// AI SDK names them again beside previous_response_id, and the model must see each once.
	generated := map[string]bool{}
	var cost int64
	take := func(stored storedItem) {
		t.storedBytes += stored.bytes
		cost += stored.cost
		if stored.item.generated {
			generated[stored.item.ID] = true
			generated[stored.item.CallID] = stored.item.CallID != ""
		}
	}

	if t.Previous != nil && *t.Previous != "" {
		previous, ok := m.get(t.caller.Tenant, *t.Previous)
		if !ok {
			return infer.Errorf(http.StatusBadRequest, "previous_response_not_found",
				"Previous response with id '%.80s' not found. %s", *t.Previous, whyMissing).At("previous_response_id")
		}
		t.past = previous.last.history()
		for _, stored := range t.past {
			take(stored)
		}
	}

	given := t.Input.List(func(text string) *item { return &item{Role: "user", Content: content{Text: &text}} })
	t.input = make([]*item, 0, len(given))
	for i, it := range given {
		switch {
		case it == nil:
			return infer.Invalid(fmt.Sprintf("input[%d]", i), "must be an object")
		case it.kind() == "item_reference" && generated[it.ID]:
		case strings.HasSuffix(it.kind(), "_call") && generated[it.CallID]:
		case it.kind() == "item_reference":
			stored, ok := m.getItem(t.caller.Tenant, it.ID)
			if !ok {
				return infer.Errorf(http.StatusBadRequest, "item_not_found",
					"Item with id '%.80s' not found. %s Set store to false, and send whole items in place of each item_reference.",
					it.ID, whyMissing).At(fmt.Sprintf("input[%d].id", i))
			}
			take(stored)
			t.input = append(t.input, stored.item)
		default:
			t.input = append(t.input, it)
		}
	}
	if cost == 0 || t.caller.Reserve == nil {
		return nil
	}
	return t.caller.Reserve(cost)
}

const whyMissing = "It has expired, was deleted or not stored, or came from another gateway."
