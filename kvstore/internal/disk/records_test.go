package disk

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/internal/index"
	"github.com/terrace-kv/terrace/kvstore/internal/space"
)

// Data folders hold these bytes, so they must always decode.
func TestRecordFormat(t *testing.T) {
	record := index.Record{
		Page: index.Page{Key: kvstore.Key{1}, Parent: kvstore.Key{2}, Size: 8193, Depth: 5, Window: true},
		Used: 300, Sum: 7, Runs: []space.Run{{Start: 4096, Len: 8192}, {Start: 40960, Len: 4096}},
	}
	b := encode(record)
	if want := "0302" + strings.Repeat("00", 31) + "8140" + "05" + "ac02" + "07" + "02" + "0102" + "0a01"; hex.EncodeToString(b) != want {
		t.Errorf("encoded as %x", b)
	}
	if got, ok := decode(record.Key, b); !ok || !reflect.DeepEqual(got, record) {
		t.Errorf("decoded as %+v", got)
	}
	for n := range b {
		if _, ok := decode(record.Key, b[:n]); ok {
			t.Errorf("the first %d bytes decoded", n)
		}
	}
}
