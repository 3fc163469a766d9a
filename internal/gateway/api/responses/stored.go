package responses

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
)

// linkBytes is what a stored item takes beside its own fields.
const linkBytes = 256

type key = [sha256.Size]byte

// storedItem is an item of a history.
type storedItem struct {
	item *item
	// key covers the tenant, the item and all before it.
	key key
	// bytes is the memory that the item holds, and cost what a request needs to convert it again.
	bytes int
	cost  int64
}

// history is a conversation, without its instructions and its field "tools".
type history []storedItem

func (h history) items() []*item {
	items := make([]*item, len(h))
	for i, stored := range h {
		items[i] = stored.item
	}
	return items
}

// extend returns a copy of a tenant's history with more items.
func (h history) extend(tenant string, items ...*item) history {
	last := sha256.Sum256([]byte(tenant))
	if len(h) > 0 {
		last = h[len(h)-1].key
	}
	longer := append(make(history, 0, len(h)+len(items)), h...)
	digest := sha256.New()
	writer := bufio.NewWriter(digest)
	for _, it := range items {
		digest.Reset()
		digest.Write(last[:])
		w := itemWalker{out: writer}
		w.walk(reflect.ValueOf(it))
		_ = writer.Flush() // a hash never fails
		digest.Sum(last[:0])
		// A request joins an item's parts, and decodes or writes out again the JSON in it.
		cost := int64(linkBytes+2*w.bytes) + w.jsonCost
		longer = append(longer, storedItem{item: it, key: last, bytes: linkBytes + w.bytes, cost: cost})
	}
	return longer
}

// itemWalker writes out all of an item, and measures it. It uses reflection, so that
// no new field can be left out of an item's key or size.
type itemWalker struct {
	out      *bufio.Writer // to a hash, which never fails
	bytes    int
	jsonCost int64
}

func (w *itemWalker) number(n int64) {
	_, _ = w.out.Write(binary.AppendVarint(w.out.AvailableBuffer(), n))
}

func (w *itemWalker) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		w.bytes += v.Len()
		w.number(int64(v.Len()))
		_, _ = w.out.WriteString(v.String())
	case reflect.Int:
		w.number(v.Int())
	case reflect.Bool:
		_, _ = fmt.Fprint(w.out, v.Bool())
	case reflect.Pointer:
		if v.IsNil() {
			w.number(0)
			return
		}
		w.number(1)
		w.bytes += int(v.Type().Elem().Size())
		w.walk(v.Elem())
	case reflect.Slice:
		w.walkSlice(v)
	default: // it panics if the value is no struct
		for i := range v.NumField() {
			w.walk(v.Field(i))
		}
	}
}

func (w *itemWalker) walkSlice(v reflect.Value) {
	w.number(int64(v.Len()))
	w.bytes += v.Cap() * int(v.Type().Elem().Size())
	if v.Type().Elem().Kind() != reflect.Uint8 {
		for i := range v.Len() {
			w.walk(v.Index(i))
		}
		return
	}
	if v.Len() > 0 {
		_, _ = w.out.Write(v.Bytes())
		cost, _ := jsonshape.Cost(v.Bytes()) // the body that held it was within the limits
		w.jsonCost += cost
	}
}
