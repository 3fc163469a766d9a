package model_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

type tensors map[string]safetensors.Tensor

func readTensors(t *testing.T, name string) tensors {
	files, err := safetensors.Open(testmodel.Dir(name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = files.Close() })
	all := tensors{}
	for _, name := range files.Names() {
		all[name], _ = files.Tensor(name)
	}
	return all
}

// withTensors copies a small checkpoint, and replaces its weights.
func withTensors(t *testing.T, name string, all tensors) string {
	header := map[string]any{}
	var data []byte
	for name, tensor := range all {
		offsets := []int{len(data), len(data) + len(tensor.Data)}
		header[name] = map[string]any{"dtype": tensor.DType, "shape": tensor.Shape, "data_offsets": offsets}
		data = append(data, tensor.Data...)
	}
	text, err := json.Marshal(header)
	if err != nil {
		t.Fatal(err)
	}
	dir := testmodel.WithOptions(t, name, []byte("{}"))
	file := slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data)
	if err := os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// expertWeights returns every number of the routers and experts, in the program's order.
func expertWeights(t *testing.T, dir string) (numbers []uint16) {
	m, err := model.Open(dir, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	for _, op := range m.Program.Ops {
		experts, ok := op.(engine.Experts)
		if !ok {
			continue
		}
		for _, matrix := range []*engine.Matrix{experts.Router, experts.GateUp, experts.Down} {
			row := make([]uint16, matrix.Cols)
			for i := range matrix.Rows {
				matrix.Read(i, row)
				numbers = append(numbers, row...)
			}
		}
	}
	if len(numbers) == 0 {
		t.Fatalf("%s has no experts", dir)
	}
	return numbers
}

func expectSameExperts(t *testing.T, name string, all tensors) {
	if !slices.Equal(expertWeights(t, withTensors(t, name, all)), expertWeights(t, testmodel.Dir(name))) {
		t.Error("the two layouts give different weights")
	}
}

// transformers writes this layout and the next with save_original_format=False.
func TestQwen3MoeReadsFusedExperts(t *testing.T) {
	const experts, hidden, width = 40, 48, 18
	all := readTensors(t, "qwen3moe")
	for _, layer := range []int{0, 2} {
		prefix := fmt.Sprintf("model.layers.%d.mlp.experts.", layer)
		fuse := func(shape []int, projections ...string) safetensors.Tensor {
			fused := safetensors.Tensor{DType: "BF16", Shape: shape}
			for expert := range experts {
				for _, projection := range projections {
					name := fmt.Sprintf("%s%d.%s.weight", prefix, expert, projection)
					fused.Data = append(fused.Data, all[name].Data...)
					delete(all, name)
				}
			}
			return fused
		}
		all[prefix+"gate_up_proj"] = fuse([]int{experts, 2 * width, hidden}, "gate_proj", "up_proj")
		all[prefix+"down_proj"] = fuse([]int{experts, hidden, width}, "down_proj")
	}
	expectSameExperts(t, "qwen3moe", all)
}

func TestGraniteMoeReadsTheNamesOfTransformers(t *testing.T) {
	newNames := strings.NewReplacer(
		"input_linear.weight", "experts.gate_up_proj",
		"output_linear.weight", "experts.down_proj",
		"router.layer.weight", "router.weight",
	)
	renamed := tensors{}
	for name, tensor := range readTensors(t, "granitemoe") {
		renamed[newNames.Replace(name)] = tensor
	}
	expectSameExperts(t, "granitemoe", renamed)
}

func TestATiedHeadThatIsStoredTwiceIsHeldOnce(t *testing.T) {
	all := readTensors(t, "smollm3")
	all["lm_head.weight"] = all["model.embed_tokens.weight"]
	if digestOf(t, withTensors(t, "smollm3", all)) != digestOf(t, testmodel.Dir("smollm3")) {
		t.Error("the copy was read as a head of its own")
	}
}

func TestAStoredHeadWinsOverTiedEmbeddings(t *testing.T) {
	for _, name := range []string{"qwen2", "gemma3", "smollm3", "granitemoe"} {
		all := readTensors(t, name)
		head := all["model.embed_tokens.weight"]
		head.Data = make([]byte, len(head.Data))
		all["lm_head.weight"] = head
		m, err := model.Open(withTensors(t, name, all), model.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		w := m.Program.Ops[len(m.Program.Ops)-1].(engine.Linear).W
		row := make([]uint16, w.Cols)
		w.Read(0, row)
		if !m.Config.Tied || slices.Max(row) != 0 {
			t.Errorf("%s (tied: %t) did not get its head of zeros: %x", name, m.Config.Tied, row)
		}
	}
}
