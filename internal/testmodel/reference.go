package testmodel

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
)

// Reference is what transformers computes in float32: at each position, all the
// logits or the top ones.
type Reference struct {
	Tokens    []int32
	Positions []int
	Logits    [][]float32
	TopIDs    [][]int     `json:"top_ids"`
	TopLogits [][]float32 `json:"top_logits"`
}

// Open opens a small checkpoint, with its reference.
func Open(t testing.TB, name string) (*model.Model, Reference) {
	return open(t, Dir(name), filepath.Join(Dir(name), "reference.json"))
}

// realReferences names each real model's reference by its vocabulary's size, since
// the model may be given as a folder of any name.
var realReferences = map[int]string{
	49152:  "smollm2-reference.json",
	49155:  "granite-1b-reference.json",
	128256: "smollm3-3b-reference.json",
}

// OpenReal opens the real model, with its reference. It must be SmolLM2-135M-Instruct,
// granite-3.1-1b-a400m-instruct or SmolLM3-3B.
func OpenReal(t testing.TB) (*model.Model, Reference) {
	dir := Real(t)
	config, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	reference, ok := realReferences[config.Vocab]
	if !ok {
		t.Fatalf("there are no reference logits for %s", dir)
	}
	return open(t, dir, Data(reference))
}

func open(t testing.TB, dir, referencePath string) (m *model.Model, ref Reference) {
	m, err := model.Open(dir, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	b, _ := os.ReadFile(referencePath)
	if err := json.Unmarshal(b, &ref); err != nil || len(ref.Positions) == 0 {
		t.Fatalf("bad reference %s: %v", referencePath, err)
	}
	return m, ref
}

// Worst returns the largest difference from the reference.
func (r Reference) Worst(got [][]float32) (worst float64) {
	for i := range r.Logits {
		for id, want := range r.Logits[i] {
			worst = max(worst, math.Abs(float64(got[i][id]-want)))
		}
	}
	for i := range r.TopIDs {
		for rank, id := range r.TopIDs[i] {
			worst = max(worst, math.Abs(float64(got[i][id]-r.TopLogits[i][rank])))
		}
	}
	return worst
}
