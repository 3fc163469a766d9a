package disk

import (
	"encoding/hex"
	"reflect"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/store/index"
	"github.com/terrace-kv/terrace/internal/store/space"
	"github.com/terrace-kv/terrace/kvstore"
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
	record.PinnedUntil, record.Tenant = 9, "ab"
	longer := encode(record)
	if want := "0f" + hex.EncodeToString(b[1:]) + "09" + "026162"; hex.EncodeToString(longer) != want {
		t.Errorf("with a pin and a tenant, encoded as %x", longer)
	}
	record.Model = kvstore.Model{Name: "m", Fingerprint: "0f", Pool: "p", PageTokens: 256, WindowPages: 2}
	if b = encode(record); hex.EncodeToString(b) != "3f"+hex.EncodeToString(longer[1:])+"016d"+"023066"+"8002"+"02"+"0170" {
		t.Errorf("with a model, encoded as %x", b)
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

func FuzzDecode(f *testing.F) {
	f.Add(encode(index.Record{Page: index.Page{Size: 1, Tenant: "a"}, PinnedUntil: 5, Runs: []space.Run{{Start: space.StripeBytes, Len: 4096}}}))
	f.Add(encode(index.Record{Page: index.Page{Parent: kvstore.Key{2}, Size: 5000}, Runs: []space.Run{{Start: 8192, Len: 4096}, {Len: 4096}}}))
	f.Fuzz(func(t *testing.T, b []byte) {
		record, ok := decode(kvstore.Key{1}, b)
		if !ok {
			return
		}
		if again, ok := decode(record.Key, encode(record)); !ok || !reflect.DeepEqual(again, record) {
			t.Errorf("%+v came back as %+v", record, again)
		}
		x := index.New(index.Budgets{Stripes: []int64{1 << 19, 1 << 19}, DiskQuotas: map[string]int64{"a": 8192}})
		x.Restore(record)
		x.Fit()
		if s := x.Stats(kvstore.Disk); s.Capacity != 1<<20 || s.InUse != x.Pinned() || s.Cached > s.Capacity {
			t.Errorf("%+v left %+v", record, s)
		}
	})
}
