package model_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/model/safetensors"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
)

const (
	ngramEmbedding = "model.language_model.layers.2.ple.ple_embedding."
	ngramTable     = ngramEmbedding + "ngram_embedding."
)

// ngramRows returns what the last n-gram layer looks up for a prompt with an end of text in it.
func ngramRows(m *model.Model) []uint16 {
	ops := opsOf[engine.HostEmbed](m.Program.Ops)
	op := ops[len(ops)-1]
	tokens := []int32{7, 300, 2, 41, 41, 5, 330}
	rows := make([]uint16, len(tokens)*op.Out.Width)
	op.Fill(nil, tokens, rows)
	return rows
}

// withWholeTable returns the small checkpoint's tensors, with the parts of its last table joined.
func withWholeTable(t *testing.T) tensors {
	all := readTensors(t, "qwen4moe")
	whole := safetensors.Tensor{DType: "BF16", Shape: []int{0, 5}}
	for i := range 3 {
		name := fmt.Sprintf("%sshard_%d.weight", ngramTable, i)
		whole.Data = append(whole.Data, all[name].Data...)
		whole.Shape[0] += all[name].Shape[0]
		delete(all, name)
	}
	all[ngramTable+"weight"] = whole
	return all
}

func TestNgramRowsAreTheSameHoweverTheyAreStored(t *testing.T) {
	want := ngramRows(open(t, testmodel.Dir("qwen4moe"), model.Options{}))
	unhashed := readTensors(t, "qwen4moe")
	maps.DeleteFunc(unhashed, func(_ string, tensor safetensors.Tensor) bool { return tensor.DType == "I64" })
	for name, all := range map[string]tensors{"in one part": withWholeTable(t), "without its hash": unhashed} {
		if !slices.Equal(ngramRows(open(t, withTensors(t, "qwen4moe", all), model.Options{})), want) {
			t.Errorf("a table %s gives other rows", name)
		}
	}
}

func TestNgramsReachBackToTheLastEndOfText(t *testing.T) {
	op := opsOf[engine.HostEmbed](open(t, testmodel.Dir("qwen4moe"), model.Options{}).Program.Ops)[0]
	after := func(before ...int32) []uint16 {
		rows := make([]uint16, 2*op.Out.Width)
		op.Fill(before, []int32{41, 5}, rows)
		return rows
	}
	const endOfText = 2
	if !slices.Equal(after(7, endOfText), after()) {
		t.Error("an n-gram reaches past the end of a text")
	}
	if slices.Equal(after(7, 9), after(8, 9)) || !slices.Equal(after(1, 7, 9), after(7, 9)) {
		t.Error("the longest n-gram does not have three tokens")
	}
}

func TestAnNgramTableInFP8IsScaled(t *testing.T) {
	const scale = 0.25
	coded := withWholeTable(t)
	plain := maps.Clone(coded)
	shape := coded[ngramTable+"weight"].Shape
	var codes, values []byte
	for i := range shape[0] * shape[1] {
		code := byte(i % 127)
		codes = append(codes, code)
		values = binary.LittleEndian.AppendUint16(values, safetensors.ToBF16(scale*safetensors.E4M3[code]))
	}
	plain[ngramTable+"weight"] = safetensors.Tensor{DType: "BF16", Shape: shape, Data: values}
	coded[ngramTable+"weight"] = safetensors.Tensor{DType: "F8_E4M3", Shape: shape, Data: codes}
	expectRefusal(t, withTensors(t, "qwen4moe", coded), "", "weight_scale")

	scaleBytes := binary.LittleEndian.AppendUint32(nil, math.Float32bits(scale))
	coded[ngramTable+"weight_scale"] = safetensors.Tensor{DType: "F32", Shape: []int{1}, Data: scaleBytes}
	got := ngramRows(open(t, withTensors(t, "qwen4moe", coded), model.Options{}))
	if !slices.Equal(got, ngramRows(open(t, withTensors(t, "qwen4moe", plain), model.Options{}))) {
		t.Error("the table gives other rows than its values in BF16")
	}
}

// A node closes its model once the backend has loaded it.
func TestNgramsCanBeLookedUpAfterClose(t *testing.T) {
	m, err := model.Open(testmodel.Dir("qwen4moe"), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	want := ngramRows(m)
	m.Close()
	programOnly := &model.Model{Program: m.Program}
	runtime.GC()
	runtime.GC()
	if !slices.Equal(ngramRows(programOnly), want) {
		t.Error("the rows changed")
	}
}

func TestPageKeysCoverTheNgramTableAndItsHash(t *testing.T) {
	original := digestOf(t, testmodel.Dir("qwen4moe"))
	for _, name := range []string{ngramTable + "shard_2.weight", ngramEmbedding + "layer_multipliers", ngramEmbedding + "ngram_heads_offsets"} {
		all := readTensors(t, "qwen4moe")
		changed := all[name]
		changed.Data = bytes.Clone(changed.Data)
		changed.Data[0] ^= 2
		all[name] = changed
		if digestOf(t, withTensors(t, "qwen4moe", all)) == original {
			t.Errorf("a change to %s leaves the digest as it is", name)
		}
	}
	dir := testmodel.WithOptions(t, "qwen4moe", []byte("{}"))
	if digestOf(t, withTextOptions(t, dir, dir, map[string]any{"eos_token_id": 1})) == original {
		t.Error("another end of text leaves the digest as it is")
	}
}

func TestBadNgramLayersAreRefusedByName(t *testing.T) {
	for option, value := range map[string]any{"ple_layer_ids": []int{2}, "ple_embed_dim": 31, "ngram_size": 1, "eos_token_id": nil} {
		dir := withTextOptions(t, testmodel.Dir("qwen4moe"), t.TempDir(), map[string]any{option: value})
		expectRefusal(t, dir, "", option)
	}
	all := readTensors(t, "qwen4moe")
	delete(all, ngramTable+"shard_2.weight")
	expectRefusal(t, withTensors(t, "qwen4moe", all), "", "rows, but config.json implies")
	expectRefusal(t, withExtra(t, "qwen4moe", ngramTable+"shard_1.weight", one), "", "shard_1")
	expectRefusal(t, withExtra(t, "qwen4moe", ngramTable+"shard_4.weight", one), "", "shard_4")
	expectRefusal(t, withExtra(t, "qwen4moe", ngramEmbedding+"layer_multipliers", one), "", "layer_multipliers")
	far := safetensors.Tensor{DType: "I64", Shape: []int{6}, Data: bytes.Repeat([]byte{0x7f}, 48)}
	expectRefusal(t, withExtra(t, "qwen4moe", ngramEmbedding+"ngram_heads_offsets", far), "", "outside the table")
	expectRefusal(t, testmodel.Dir("qwen4moe"), testmodel.Dir("qwen3-dspark"), "several streams")
}

func TestARandomNgramTableTakesNoMemory(t *testing.T) {
	// That is 120 GB in BF16.
	dir := withTextOptions(t, testmodel.Dir("qwen4moe"), t.TempDir(), map[string]any{"ngram_vocab_size_base": 2_000_000_000})
	rows := ngramRows(open(t, dir, model.Options{Random: true}))
	if !slices.Equal(rows, ngramRows(open(t, dir, model.Options{Random: true}))) || slices.Max(rows) == 0 {
		t.Errorf("random rows are not seeded: %v", rows)
	}
}

func TestQwen4ExpIsQwen4Moe(t *testing.T) {
	preview := strings.NewReplacer("Qwen4Moe", "Qwen4Exp", "qwen4_moe", "qwen4_exp")
	_, ref := testmodel.Open(t, "qwen4moe")
	expectLogits(t, "qwen4_exp", open(t, edited(t, "qwen4moe", "config.json", preview.Replace), model.Options{}), ref, tolerance/2)
}
