package responses

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file has the routes under /v1/responses/{id}. Another tenant's response is not found, like any unknown one.

// The sizes of a page of input items.
const usualPage, largestPage = 20, 100

func notFound(id string) error {
	return infer.Errorf(http.StatusNotFound, "response_not_found", "Response with id '%.80s' not found. %s", id, whyMissing)
}

// Retrieve answers GET /v1/responses/{id}.
func (m *Memory) Retrieve(caller infer.Caller, id string, query url.Values) (any, error) {
	if stream := query.Get("stream"); stream != "" && stream != "false" {
		return nil, infer.Invalid("stream", "is not supported for a stored response, whose events are not kept")
	}
	r, ok := m.get(caller.Tenant, id)
	if !ok {
		return nil, notFound(id)
	}
	if err := caller.Reserve(infer.ReplyCopies * int64(len(r.body)+r.instructions.bytes+r.tools.bytes)); err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(r.body, &fields); err != nil {
		return nil, err
	}
	fields["instructions"] = r.instructions.item.Text
	fields["tools"] = r.tools.item.Text
	return fields, nil
}

// Delete answers DELETE /v1/responses/{id}.
func (m *Memory) Delete(caller infer.Caller, id string, _ url.Values) (any, error) {
	if !m.remove(caller.Tenant, id) {
		return nil, notFound(id)
	}
	return object{"id": id, "object": "response.deleted", "deleted": true}, nil
}

// InputItems answers GET /v1/responses/{id}/input_items. The items include those of the previous responses.
func (m *Memory) InputItems(caller infer.Caller, id string, query url.Values) (any, error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(usualPage)))
	if err != nil || limit < 1 || limit > largestPage {
		return nil, infer.Invalid("limit", "must be from 1 to %d, not %.40q", largestPage, query.Get("limit"))
	}
	order := cmp.Or(query.Get("order"), "desc")
	if order != "asc" && order != "desc" {
		return nil, infer.Invalid("order", "must be asc or desc, not %.40q", order)
	}
	r, ok := m.get(caller.Tenant, id)
	if !ok {
		return nil, notFound(id)
	}
	items := r.last.history()
	items = items[:len(items)-r.outputs]
	if order == "desc" {
		slices.Reverse(items)
	}
	if after := query.Get("after"); after != "" {
		// Of items with the same id this takes the last, so that paging always comes to an end.
		start := 0
		for i, stored := range items {
			if stored.item.listedID(stored.unique()) == after {
				start = i + 1
			}
		}
		if start == 0 {
			return nil, infer.Invalid("after", "names %.80q, which is not an input item of this response", after)
		}
		items = items[start:]
	}

	page := items[:min(limit, len(items))]
	var size int64
	for _, stored := range page {
		size += int64(stored.bytes)
	}
	if err := caller.Reserve(infer.ReplyCopies * size); err != nil {
		return nil, err
	}
	data := make([]object, len(page))
	for i, stored := range page {
		data[i] = stored.item.listed(stored.unique())
	}
	list := object{"object": "list", "data": data, "has_more": len(items) > limit, "first_id": nil, "last_id": nil}
	if len(data) > 0 {
		list["first_id"] = data[0]["id"]
		list["last_id"] = data[len(data)-1]["id"]
	}
	return list, nil
}

// unique is the same in every listing of an item.
func (s storedItem) unique() string { return hex.EncodeToString(s.key[:16]) }
