package serve

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/cluster/machine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/gpu"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/external"
)

func TestTheBuiltInEngineKeepsOffAnExternalEnginesCards(t *testing.T) {
	config := Config{Models: []Model{{External: new(external.Options), Node: node.Builtin{Devices: node.Devices{GPU: []int{1}}}}}}
	for _, c := range []struct {
		found, named []int
		deviceCache  *machine.Size
		want         string
	}{
		{[]int{0, 1, 2}, nil, nil, "[0 2] <nil>"},
		{[]int{1}, nil, nil, "card 1 is an external engine's"},
		{[]int{0, 1}, []int{0, 1}, nil, "card 1 is an external engine's"},
		{[]int{1}, []int{1}, new(machine.Size(1 << 30)), "[1] <nil>"},
	} {
		var found []*gpu.Device
		for _, index := range c.found {
			card := new(gpu.Device)
			card.Index = index
			found = append(found, card)
		}
		cards, err := config.withoutExternal(Model{Node: node.Builtin{Devices: node.Devices{GPU: c.named}, DeviceCache: c.deviceCache}}, found)
		var indexes []int
		for _, card := range cards {
			indexes = append(indexes, card.Index)
		}
		if got := fmt.Sprint(indexes, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
