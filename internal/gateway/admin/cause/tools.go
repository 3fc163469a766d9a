package cause

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"math"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// toolsHash has two hashes of some JSON. Like the prompt, neither depends on spelling or on the order of keys.
type toolsHash struct {
	// listed depends on the order of every list, and sorted only on the orders that --sort-tools leaves alone.
	listed, sorted uint64
}

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// add takes a list's next item.
func (h *toolsHash) add(item toolsHash, isSet bool) {
	h.listed = mix(h.listed, item.listed)
	if isSet {
		h.sorted += item.sorted
	} else {
		h.sorted = mix(h.sorted, item.sorted)
	}
}

// hashTools returns zeros if there are none.
func hashTools(tools []json.RawMessage) (sum toolsHash) {
	d := new(jsontext.Decoder)
	for _, tool := range tools {
		d.Reset(bytes.NewBuffer(tool), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		sum.add(hashValue(d, false), true)
	}
	return sum
}

// hashValue hashes the next value. The APIs have checked that it is JSON, of limited depth.
func hashValue(d *jsontext.Decoder, isSet bool) (sum toolsHash) {
	token, _ := d.ReadToken()
	kind := token.Kind()
	more := func() bool { return d.PeekKind() != '}' && d.PeekKind() != ']' && d.PeekKind() != 0 }
	switch kind {
	case '[':
		for more() {
			sum.add(hashValue(d, false), isSet)
		}
		_, _ = d.ReadToken()
	case '{':
		for more() {
			name, _ := d.ReadToken()
			key := name.String()
			value := hashValue(d, chat.IsSet(key))
			sum.listed += mix(hash(key), value.listed)
			sum.sorted += mix(hash(key), value.sorted)
		}
		_, _ = d.ReadToken()
	case '0':
		number, _ := json.Number(token.String()).Float64() // which is infinite if it is out of range
		sum = toolsHash{math.Float64bits(number), math.Float64bits(number)}
	case '"':
		text := hash(token.String())
		sum = toolsHash{text, text}
	}
	return toolsHash{mix(uint64(kind), sum.listed), mix(uint64(kind), sum.sorted)}
}
