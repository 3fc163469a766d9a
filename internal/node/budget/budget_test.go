package budget

import (
	"math"
	"strings"
	"testing"
)

func TestSplit(t *testing.T) {
	const gib = int64(1 << 30)
	for _, c := range []struct {
		request     Request
		device, ram int64
		err         string
	}{
		{Request{Nodes: 2, Footprint: gib, Context: gib}, 2 * gib, 4 * gib, ""},
		{Request{Nodes: 2, Footprint: gib, Context: 3 * gib}, 3 * gib, 4 * gib, ""},
		{Request{Nodes: 2, Footprint: gib, Context: 50 * gib}, 4 * gib, 4 * gib, ""},
		{Request{Nodes: 1, Footprint: gib, DeviceCache: new(gib), RAMCache: new(20 * gib)}, gib, 20 * gib, ""},
		{Request{Nodes: 2, Footprint: gib, DeviceCache: new(16 * gib)}, 0, 0, "2 × 16 GiB of --device-cache"},
		{Request{Nodes: 2, DeviceCache: new(int64(math.MaxInt64))}, 0, 0, "do not fit"},
		{Request{RAMCache: new(33 * gib)}, 0, 0, "33 GiB of --ram-cache"},
		{Request{Nodes: 2, Footprint: 10 * gib}, 0, 0, "leaves none for the cache"},
		{Request{Nodes: 1, Footprint: gib, Beside: []Request{{Nodes: 3, Footprint: 3 * gib}}}, gib / 2, 2 * gib, ""},
		{Request{Nodes: 1, Footprint: gib, Beside: []Request{{Nodes: 1, Footprint: gib, DeviceCache: new(8 * gib)}}}, 2 * gib, 2 * gib, ""},
		{Request{Nodes: 1, Footprint: gib, Beside: []Request{{Nodes: 2, Footprint: 16 * gib}}}, 0, 0, "2 × 16 GiB for another model"},
	} {
		device, ram, err := Split(c.request, 32*gib, 18*gib)
		if device != c.device || ram != c.ram || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%+v: got %d, %d and %v", c, device, ram, err)
		}
	}
}

func TestCard(t *testing.T) {
	const gib = int64(1 << 30)
	for _, c := range []struct {
		request Request
		want    int64
		err     string
	}{
		{Request{Nodes: 1, Footprint: 10 * gib}, 40 * gib, ""},
		{Request{Nodes: 2, Footprint: 10 * gib}, 15 * gib, ""},
		{Request{Nodes: 1, Footprint: 10 * gib, DeviceCache: new(60 * gib)}, 60 * gib, ""},
		{Request{Nodes: 2, Footprint: 10 * gib, DeviceCache: new(26 * gib)}, 0, "70 GiB that are free"},
		{Request{Nodes: 1, Footprint: 50 * gib}, 0, "--mem-fraction-static 0.75"},
		{Request{Nodes: 1, Footprint: 10 * gib, Beside: []Request{{Nodes: 1, Footprint: 20 * gib}}}, 10 * gib, ""},
		{Request{Nodes: 1, Footprint: 10 * gib, Beside: []Request{{Nodes: 1, Footprint: 20 * gib, DeviceCache: new(5 * gib)}}}, 15 * gib, ""},
		{Request{Nodes: 1, Footprint: 10 * gib, DeviceCache: new(45 * gib), Beside: []Request{{Nodes: 1, Footprint: 20 * gib}}}, 0, "do not fit"},
	} {
		got, err := Card(c.request, 0.75, 80*gib, 70*gib)
		if got != c.want || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%+v: got %d and %v", c.request, got, err)
		}
	}
}
