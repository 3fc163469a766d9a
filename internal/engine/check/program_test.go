package check

import (
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
)

func TestProgramChecksOnlyTheHybridOperationsThatItUses(t *testing.T) {
	rule := engine.DeltaRule{DeltaShape: engine.DeltaShape{KeyHeads: 16, KeyDim: 128, ValueHeads: 48, ValueDim: 128}}
	names := []string{"delta rule, 6/2 heads of 128 × 128", "sparse attention", "residual streams", "rows from the host"}
	for _, c := range []struct {
		program engine.Program
		want    []string
	}{
		{engine.Program{}, nil},
		{engine.Program{Ops: []engine.Op{rule, rule}}, names[:1]},
		{engine.Program{
			Ops: []engine.Op{engine.HostEmbed{}, engine.MixStreams{}, rule},
			KV:  engine.KVShape{Index: engine.IndexShape{Dim: 16, Ratio: 4}},
		}, names},
	} {
		var got []string
		for _, check := range Program(nil, &c.program, Shapes[0]) {
			if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(check.Name, name) }); i >= 0 {
				got = append(got, names[i])
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
