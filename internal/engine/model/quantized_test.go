package model_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/quant"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

// quantizedFormats has each small quantised checkpoint, with the formats of its matrices in the order in which they run.
var quantizedFormats = map[string]string{
	"fp8-block":       "bf16 e4m3/32 e4m3/32 bf16 e4m3/32 e4m3/32 bf16",
	"mxfp4":           "bf16 bf16 bf16 bf16 e2m1/32 e2m1/32 bf16",
	"awq":             "bf16 int4/32z int4/32z bf16 int4/32z int4/32z bf16",
	"gptq":            "bf16 int4/32z int4/32z int4/32z int4/32z bf16",
	"gptq-sym":        "bf16 int4/32 int4/32 int4/32 int4/32 bf16",
	"modelopt-block":  "bf16 e4m3/128 e4m3/128 e4m3/128 e4m3/128 bf16",
	"modelopt-mxfp8":  "bf16 e4m3/32 e4m3/32 e4m3/32 e4m3/32 bf16",
	"gptq-rows":       "bf16 int4/128z int4/128z int4/128z int4/128z bf16",
	"gptq-int8":       "bf16 int8/32 int8/32 int8/32 int8/32 bf16",
	"modelopt-fp8":    "bf16 e4m3 e4m3 e4m3 e4m3 bf16",
	"modelopt-nvfp4":  "bf16 e2m1/16 e2m1/16 e2m1/16 e2m1/16 bf16 e2m1/16 e2m1/16 bf16",
	"qwen35-fp8":      "bf16 e4m3/32 bf16 e4m3/32 bf16 e4m3/32 e4m3/32 bf16 e4m3/32 e4m3/32 e4m3/32 e4m3/32 bf16 e4m3/32 e4m3/32 bf16 e4m3/32 e4m3/32 bf16",
	"qwen35-nvfp4":    "bf16 e4m3 bf16 e4m3 bf16 e2m1/16 e2m1/16 bf16 e2m1/16 e2m1/16 e4m3 e4m3 bf16 e2m1/16 e2m1/16 bf16 e2m1/16 e2m1/16 bf16",
	"compressed-fp8":  "bf16 e4m3 e4m3 e4m3/128 e4m3/128 bf16",
	"compressed-fp4":  "bf16 e2m1/32 e2m1/32 e2m1/16 e2m1/16 bf16",
	"compressed-int4": "bf16 int4/32z bf16 int4/32z int4/32z int4/32",
	"compressed-int8": "bf16 bf16 int8 int8/32 int8/32 bf16",
}

func matrices(m *model.Model) (all []*engine.Matrix) {
	for _, op := range m.Program.Ops {
		all = append(all, engine.Weights(op)...)
	}
	return all
}

// formats names each matrix's code, its group, and with a z its zero points.
func formats(m *model.Model) string {
	codes := map[engine.Code]string{engine.BF16: "bf16", engine.Int8: "int8", engine.Int4: "int4", engine.E4M3: "e4m3", engine.E2M1: "e2m1"}
	var names []string
	for _, matrix := range matrices(m) {
		name := codes[matrix.Format.Code]
		if matrix.Format.Group != 0 {
			name += fmt.Sprint("/", matrix.Format.Group)
		}
		if matrix.Format.Zeros {
			name += "z"
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

// widen has the backend take every matrix in BF16, so that its integer kernels add no error.
func widen(m *model.Model) *model.Model {
	for i, op := range m.Program.Ops {
		switch op := op.(type) {
		case engine.Embed:
			op.Table = quant.Widen(op.Table)
			m.Program.Ops[i] = op
		case engine.Linear:
			op.W = quant.Widen(op.W)
			m.Program.Ops[i] = op
		case engine.Gated:
			op.W = quant.Widen(op.W)
			m.Program.Ops[i] = op
		case engine.Experts:
			op.GateUp = quant.Widen(op.GateUp)
			op.Down = quant.Widen(op.Down)
			m.Program.Ops[i] = op
		}
	}
	return m
}

func TestQuantizedCheckpointsMatchTransformers(t *testing.T) {
	for name, want := range quantizedFormats {
		m, ref := testmodel.Open(t, "quantized/"+name)
		if got := formats(m); got != want {
			t.Errorf("%s has the formats %s, want %s", name, got, want)
		}
		expectLogits(t, name, m, ref, tolerance)
		expectLogits(t, name+" in BF16", widen(m), ref, tolerance)
	}
}

func TestRandomWeightsHaveTheCheckpointsFormats(t *testing.T) {
	for name, want := range quantizedFormats {
		m := open(t, testmodel.Dir("quantized/"+name), model.Options{Random: true})
		if got := formats(m); got != want {
			t.Errorf("%s has the formats %s, want %s", name, got, want)
		}
		for _, matrix := range matrices(m) {
			if norm := rowNorm(matrix); matrix.Format.Quantized() && !(0.75 < norm && norm < 1.25) {
				t.Errorf("%s: rows in %+v have a norm of %v", name, matrix.Format, norm)
			}
		}
	}
}

func TestRandomWeightsFollowTargetsAndExclusions(t *testing.T) {
	for section, want := range map[string]string{
		`"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": {
			"model.layers.0.self_attn.o_proj": {"quant_algo": "FP8"}, "lm_head": {"quant_algo": "W4A16_NVFP4"}}`: "bf16 bf16 e4m3 bf16 bf16 e2m1/16",
		`"quant_algo": "NVFP4", "ignore": ["lm_head", "model.layers.0.self_attn*"]`:                 "bf16 bf16 bf16 e2m1/16 e2m1/16 bf16",
		`"quant_method": "fp8", "modules_to_not_convert": ["mlp.gate", "model.layers.*.self_attn"]`: "bf16 bf16 bf16 e4m3 e4m3 bf16",
		`"quant_method": "gptq", "bits": 4, "dynamic": {"-:.*o_proj": {}, "+:.*down": {"bits": 8}}`: "bf16 int4/128 bf16 int4/128 int8/128 bf16",
	} {
		dir := testmodel.WithOptions(t, "quantized/gptq", []byte(`{"quantization_config": {`+section+`}}`))
		if got := formats(open(t, dir, model.Options{Random: true})); got != want {
			t.Errorf("%s gives the formats %s, want %s", section, got, want)
		}
	}
}

// rowNorm returns the root mean square of the rows' norms.
func rowNorm(m *engine.Matrix) float64 {
	row := make([]uint16, m.Cols)
	var squares float64
	for i := range m.Rows {
		m.Read(i, row)
		for _, bits := range row {
			value := float64(math.Float32frombits(uint32(bits) << 16))
			squares += value * value
		}
	}
	return math.Sqrt(squares / float64(m.Rows))
}

// withStart returns a small quantised checkpoint in which a tensor starts with other bytes.
func withStart(t *testing.T, name, tensor string, start ...byte) string {
	all := readTensors(t, "quantized/"+name)
	changed, ok := all[tensor]
	if !ok {
		t.Fatalf("%s has no %s", name, tensor)
	}
	changed.Data = slices.Concat(start, changed.Data[len(start):])
	all[tensor] = changed
	return withTensors(t, "quantized/"+name, all)
}

func TestBadQuantizedTensorsAreRefusedByName(t *testing.T) {
	const layer = "model.layers.0."
	nan := []byte{0, 0, 0xc0, 0x7f}
	for _, c := range []struct {
		model, tensor string
		start         []byte
	}{
		{"fp8-block", "self_attn.q_proj.weight", []byte{1, 0xff}},
		{"fp8-block", "mlp.experts.2.up_proj.weight_scale_inv", nan},
		{"mxfp4", "mlp.experts.down_proj_scales", []byte{0xff}},
		{"modelopt-nvfp4", "mlp.up_proj.weight_scale", []byte{0x7f}},
		{"modelopt-nvfp4", "mlp.up_proj.weight_scale_2", nan},
		{"modelopt-fp8", "self_attn.k_proj.k_scale", make([]byte, 4)},
		{"compressed-fp4", "mlp.up_proj.weight_global_scale", make([]byte, 4)},
		{"awq", "self_attn.o_proj.scales", []byte{0, 0x7c}},
		{"gptq", "mlp.down_proj.g_idx", []byte{1}},
		{"gptq-int8", "mlp.down_proj.qzeros", []byte{1}},
	} {
		expectRefusal(t, withStart(t, c.model, layer+c.tensor, c.start...), "", c.tensor)
	}
	for _, c := range [][2]string{
		{"fp8-block", "self_attn.q_proj.weight_scale_inv"},
		{"modelopt-nvfp4", "mlp.up_proj.weight_scale_2"},
		{"compressed-fp4", "mlp.up_proj.weight_global_scale"},
		{"compressed-int4", "mlp.up_proj.weight_zero_point"},
		{"awq", "self_attn.o_proj.qzeros"},
	} {
		all := readTensors(t, "quantized/"+c[0])
		all[layer+c[1]] = safetensors.Tensor{DType: "F32", Shape: []int{7}, Data: bytes.Repeat([]byte{0x3f}, 28)}
		expectRefusal(t, withTensors(t, "quantized/"+c[0], all), "", strings.TrimSuffix(c[1], "_inv"))
		delete(all, layer+c[1])
		expectRefusal(t, withTensors(t, "quantized/"+c[0], all), "", strings.TrimSuffix(c[1], "_inv"))
	}
	expectRefusal(t, withExtra(t, "quantized/modelopt-fp8", layer+"mlp.up_proj.pre_quant_scale", one), "", "pre_quant_scale")
	expectRefusal(t, with(t, "quantized/fp8-block", `"quantization_config": null`), "", "F8_E4M3")
}

func TestOtherQuantizationsAreRefusedByName(t *testing.T) {
	compressed := func(weights string) string {
		return `"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {` + weights + `}}}`
	}
	for section, cause := range map[string]string{
		`"quant_method": "bitsandbytes"`:                                                "bitsandbytes",
		`"quant_method": "fp8", "fmt": "e5m2"`:                                          "e5m2",
		`"quant_method": "fp8", "weight_block_size": [128]`:                             "weight_block_size",
		`"quant_method": "awq", "version": "GEMV"`:                                      "gemv",
		`"quant_method": "awq", "group_size": 24`:                                       "24 columns",
		`"quant_method": "gptq", "bits": 3`:                                             "3 bits",
		`"quant_method": "gptq", "bits": 4, "desc_act": true`:                           "desc_act",
		`"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"`:              "marlin",
		`"quant_method": "gptq", "bits": 4, "dynamic": {"+:.*up": {"bits": 2}}`:         "2 bits",
		`"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"`:                          "W4A8_AWQ",
		`"quant_method": "compressed-tensors", "transform_config": {"a": 1}`:            "transform_config",
		`"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse"}`: "sparse",
		compressed(`"num_bits": 2`):                                                     "num_bits 2",
		compressed(`"num_bits": 4, "actorder": "group"`):                                "actorder",
	} {
		_, err := model.ReadConfig(with(t, "qwen3", `"quantization_config": {`+section+`}`))
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", section, err)
		}
	}
}

const gptqV2 = `"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": false, "checkpoint_format": "gptq_v2"}`

func TestGPTQV2StoresZeroPointsAsTheyAre(t *testing.T) {
	all := readTensors(t, "quantized/gptq")
	for name, tensor := range all {
		if !strings.HasSuffix(name, ".qzeros") {
			continue
		}
		var words []byte
		for i := range tensor.Len() {
			words = binary.LittleEndian.AppendUint32(words, tensor.Word(i)+0x11111111)
		}
		tensor.Data = words
		all[name] = tensor
	}
	_, ref := testmodel.Open(t, "quantized/gptq")
	dir := withTensors(t, "quantized/gptq", all)
	if err := os.Rename(filepath.Join(with(t, "quantized/gptq", gptqV2), "config.json"), filepath.Join(dir, "config.json")); err != nil {
		t.Fatal(err)
	}
	expectLogits(t, "gptq_v2", widen(open(t, dir, model.Options{})), ref, tolerance)
}

func TestPageKeysCoverEveryQuantizedTensor(t *testing.T) {
	for name := range quantizedFormats {
		original := digestOf(t, testmodel.Dir("quantized/"+name))
		for tensor, stored := range readTensors(t, "quantized/"+name) {
			if !strings.Contains(tensor, "self_attn.k_proj.") && !strings.Contains(tensor, "experts.down_proj_") {
				continue
			}
			m, err := model.Open(withStart(t, name, tensor, stored.Data[0]^2), model.Options{})
			if err != nil { // as with a g_idx
				continue
			}
			idle := strings.Contains(tensor, ".input_") || strings.HasSuffix(tensor, "weight_shape")
			if same := m.Digest() == original; same != idle {
				t.Errorf("%s: after a change to %s, the digest should be the same: %v", name, tensor, idle)
			}
			m.Close()
		}
	}
	if digestOf(t, with(t, "quantized/gptq", gptqV2)) == digestOf(t, testmodel.Dir("quantized/gptq")) {
		t.Error("both of GPTQ's formats have one digest")
	}
}

func TestKVScalesReachBothOperations(t *testing.T) {
	all := readTensors(t, "quantized/modelopt-fp8")
	key := all["model.layers.0.self_attn.k_proj.k_scale"]
	value := all["model.layers.0.self_attn.v_proj.v_scale"]
	want := engine.KVScales{Key: key.Float(0), Value: value.Float(0)}
	var got []engine.KVScales
	for _, op := range open(t, testmodel.Dir("quantized/modelopt-fp8"), model.Options{}).Program.Ops {
		switch op := op.(type) {
		case engine.WriteKV:
			got = append(got, op.PageScales)
		case engine.Attend:
			got = append(got, op.PageScales)
		}
	}
	if want.Key == want.Value || !slices.Equal(got, []engine.KVScales{want, want}) {
		t.Errorf("got %v, want %v twice", got, want)
	}
}

func TestQuantizationAtLoad(t *testing.T) {
	digests := map[string]bool{}
	for flag, want := range map[string]string{
		"":     "bf16 bf16 bf16 bf16 bf16 bf16 ",
		"int8": "int8/32 int8/32 int8/32 bf16 int8/32 int8/32 ",
		"int4": "int8/32 int4/32 int4/32 bf16 int4/32 int4/32 ",
	} {
		m := open(t, testmodel.Dir("granitemoe"), model.Options{Quantization: flag})
		all := matrices(m)
		if got := formats(m); !strings.HasPrefix(got, want) || all[0] != all[len(all)-1] {
			t.Errorf("%q gives the formats %s, want %s and a tied head", flag, got, want)
		}
		digests[m.Digest()] = true
	}
	if len(digests) != 3 {
		t.Error("two precisions share page keys")
	}
	// Here the reference has the weights before their rounding, which costs several times what BF16 arithmetic does.
	_, ref := testmodel.Open(t, "smollm3")
	expectLogits(t, "smollm3 in int8", widen(open(t, testmodel.Dir("smollm3"), model.Options{Quantization: "int8"})), ref, 0.5)
}

func TestQuantizationAtLoadKeepsKVScales(t *testing.T) {
	for _, section := range []string{
		`{"quant_method": "modelopt", "quant_algo": null, "kv_cache_quant_algo": "FP8"}`,
		`{"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}, "kv_cache_scheme": {"num_bits": 8, "type": "float"}}`,
	} {
		dir := withExtra(t, "qwen3", "model.layers.0.self_attn.k_scale", one)
		config := filepath.Join(with(t, "qwen3", `"quantization_config": `+section), "config.json")
		if err := os.Rename(config, filepath.Join(dir, "config.json")); err != nil {
			t.Fatal(err)
		}
		for _, flag := range []string{"int8", "int4"} {
			m := open(t, dir, model.Options{Quantization: flag})
			if got, want := formats(m), formats(open(t, testmodel.Dir("qwen3"), model.Options{Quantization: flag})); got != want {
				t.Errorf("%s with %s has the formats %s, want %s", section, flag, got, want)
			}
			if got := opsOf[engine.Attend](m.Program.Ops)[0].PageScales; got.Key != 1 {
				t.Errorf("%s with %s has the scales %v", section, flag, got)
			}
		}
		if _, err := model.Open(dir, model.Options{Quantization: "awq"}); err == nil || !strings.Contains(err.Error(), "not quantised") {
			t.Errorf("%s with awq: got %v", section, err)
		}
	}
}

func TestTheQuantizationFlagMustFitTheCheckpoint(t *testing.T) {
	for _, c := range [][3]string{
		{"qwen3", "fp8", "not quantised"},
		{"qwen3", "int3", `"int3"`},
		{"quantized/awq", "int4", "already quantised with awq"},
		{"quantized/awq", "gptq", "already quantised with awq"},
	} {
		if _, err := model.Open(testmodel.Dir(c[0]), model.Options{Quantization: c[1]}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s with %s: got %v", c[0], c[1], err)
		}
	}
	dir := testmodel.Dir("quantized/awq")
	if open(t, dir, model.Options{Quantization: "awq_marlin"}).Digest() != digestOf(t, dir) {
		t.Error("naming the checkpoint's own method changed its page keys")
	}
}
