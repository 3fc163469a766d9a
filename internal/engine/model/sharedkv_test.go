package model_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

func opsOf[T engine.Op](ops []engine.Op) (found []T) {
	for _, op := range ops {
		if op, ok := op.(T); ok {
			found = append(found, op)
		}
	}
	return found
}

// attendsAfterSelect counts the layers whose attention only the sampled rows go through.
func attendsAfterSelect(p *engine.Program) int {
	at := slices.IndexFunc(p.Ops, func(op engine.Op) bool {
		_, ok := op.(engine.Select)
		return ok
	})
	return len(opsOf[engine.Attend](p.Ops[at:]))
}

func TestLayersThatShareKVTakeNoRoomAndSkipPrompts(t *testing.T) {
	p := open(t, testmodel.Dir("gemma4shared"), model.Options{}).Program
	want := []engine.Group{{Layers: 1}, {Layers: 2, Window: 40, Heads: 1, HeadDim: 16}}
	if !slices.Equal(p.KV.Groups, want) {
		t.Errorf("the groups are %+v, want %+v", p.KV.Groups, want)
	}
	if got := attendsAfterSelect(p); got != 5 {
		t.Errorf("%d layers attend for the sampled rows alone, want the four that share and the one before", got)
	}
}

func TestALayerThatSharesKVHasItsSourcesScales(t *testing.T) {
	all := readTensors(t, "gemma4shared")
	for layer := range 7 {
		bits := safetensors.ToBF16(float32(layer + 1))
		all[fmt.Sprintf("model.layers.%d.self_attn.k_scale", layer)] = safetensors.Tensor{
			DType: "BF16", Shape: []int{1}, Data: []byte{byte(bits), byte(bits >> 8)},
		}
	}
	var got []float32
	for _, op := range opsOf[engine.Attend](open(t, withTensors(t, "gemma4shared", all), model.Options{}).Program.Ops) {
		got = append(got, op.PageScales.Key)
	}
	if want := []float32{1, 2, 3, 2, 2, 3, 3}; !slices.Equal(got, want) {
		t.Errorf("the layers' key scales are %v, want %v", got, want)
	}
}

func TestADraftKeepsEveryRowUntilItsLastTap(t *testing.T) {
	for tap, want := range map[int]int{0: 5, 4: 2, 6: 0} {
		draft := with(t, "qwen3-dspark", fmt.Sprintf(`"hidden_size": 44, "num_key_value_heads": 1, "head_dim": 32, "target_layer_ids": [%d]`, tap))
		m := open(t, testmodel.Dir("gemma4shared"), model.Options{Random: true, Draft: draft})
		if got := attendsAfterSelect(m.Program); got != want {
			t.Errorf("with a tap at %d, %d layers attend for the sampled rows alone, want %d", tap, got, want)
		}
	}
}
