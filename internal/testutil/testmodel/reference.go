package testmodel

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine/model"
)

// Reference is what transformers computes in float32: at each position, all the
// logits or the top ones.
type Reference struct {
	// Name is set for a real model.
	Name      string `json:"-"`
	Tokens    []int32
	Positions []int
	Logits    [][]float32
	TopIDs    [][]int     `json:"top_ids"`
	TopLogits [][]float32 `json:"top_logits"`
}

// Open opens a small checkpoint, with its reference.
func Open(t testing.TB, name string) (*model.Model, Reference) { return OpenDir(t, Dir(name)) }

// OpenDir is Open for a checkpoint in any folder.
func OpenDir(t testing.TB, dir string) (*model.Model, Reference) {
	return open(t, dir, filepath.Join(dir, "reference.json"))
}

// realReferences names each real model's reference by its vocabulary's size, since
// the model may be given as a folder of any name.
var realReferences = map[int]string{
	49152:  "smollm2",
	49155:  "granite-1b",
	128256: "smollm3-3b",
}

// OpenReal opens the real model, with its reference. It must be SmolLM2-135M-Instruct,
// granite-3.1-1b-a400m-instruct or SmolLM3-3B.
func OpenReal(t testing.TB) (*model.Model, Reference) {
	dir := Real(t)
	config, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	name, ok := realReferences[config.Vocab]
	if !ok {
		t.Fatalf("there are no reference logits for %s", dir)
	}
	m, ref := open(t, dir, Data(name+"-reference.json"))
	ref.Name = name
	return m, ref
}

func open(t testing.TB, dir, referencePath string) (m *model.Model, ref Reference) {
	m, err := model.Open(dir, model.Options{})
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

// differences returns how far each logit of the reference is from those given.
func (r Reference) differences(got [][]float32) (all []float64) {
	for i := range r.Logits {
		for id, want := range r.Logits[i] {
			all = append(all, math.Abs(float64(got[i][id]-want)))
		}
	}
	for i := range r.TopIDs {
		for rank, id := range r.TopIDs[i] {
			all = append(all, math.Abs(float64(got[i][id]-r.TopLogits[i][rank])))
		}
	}
	return all
}

// Worst returns the largest difference from the reference.
func (r Reference) Worst(got [][]float32) float64 { return slices.Max(r.differences(got)) }

// Mean returns the mean difference from the reference.
func (r Reference) Mean(got [][]float32) float64 {
	all := r.differences(got)
	var sum float64
	for _, difference := range all {
		sum += difference
	}
	return sum / float64(len(all))
}
