package cuda

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/model"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/engine/trial"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
)

// everyKernelDoesNothing is a fault of the emulator's. It makes a test of launches alone quick.
const everyKernelDoesNothing = "wrong-ARCH=90"

// asH100 returns every fast path on an emulated card that plans its work as an H100 would.
func asH100(t *testing.T) *Backend {
	d := testgpu.Device(t)
	d.Processors = 132
	return New(d).With(AllPaths)
}

// narrowNanbeige has Nanbeige4.2-3B's layers and heads. Launches do not depend on the widths that it changes.
func narrowNanbeige(t *testing.T) *engine.Program {
	var config map[string]any
	if err := json.Unmarshal(must(os.ReadFile("../../../scripts/gpu/nanbeige4.2-3b/config.json")), &config); err != nil {
		t.Fatal(err)
	}
	maps.Copy(config, map[string]any{"hidden_size": 48, "intermediate_size": 16})
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.json"), must(json.Marshal(config)), 0o600); err != nil {
		t.Fatal(err)
	}
	m := must(model.Open(dir, model.Options{Random: true}))
	t.Cleanup(m.Close)
	return m.Program
}

func TestAPlainDecodeStepOfNanbeigeHasAtMost270Launches(t *testing.T) {
	trace := traced(t, "hopper", everyKernelDoesNothing)
	b := asH100(t)
	p := narrowNanbeige(t)
	r := must(b.Load(p, engine.Limits{PageSize: 256, Tokens: 16, Seqs: 16, Context: 9000})).(*runner)
	defer r.Close()
	kv := must(b.Device().Alloc(r.layout.BlockBytes()))
	defer kv.Free()

	for _, streams := range []int{1, 5, 16} {
		batch := slices.Repeat([]engine.Seq{{
			Tokens: []int32{1}, Pos: 8200, Blocks: [][]int32{make([]int32, 33*r.layout.PageBlocks(0))},
			Sample: &sample.Request{Params: sample.Params{Temperature: 0.6, TopK: 20, TopP: 0.95}},
		}}, streams)
		if err := r.Start(kv, batch); err != nil {
			t.Fatal(err)
		}
		// The first is launched by itself, and the last replays a graph.
		for step := range 3 {
			if step > 0 {
				r.Repeat()
			}
			must(r.Finish())
			launches := slices.DeleteFunc(trace.take(), func(line string) bool { return line == "capture\n" })
			if len(launches) > 270 || countWith(launches, "attend_decode") != 44 {
				t.Errorf("step %d of %d streams has %d launches:\n%v", step, streams, len(launches), launches)
			}
		}
	}
}

// Streams come and go on nested prefixes, and each step verifies any number of their drafts.
func TestASpeculationRunOf128StreamsCapturesNoGraphTwice(t *testing.T) {
	const streams, block, mostDrafts, pageSize, pages, steps = 128, 7, 512, 256, 40, 700
	trace := traced(t, "hopper", everyKernelDoesNothing, "wrong-cublasLtMatmul")
	b := asH100(t)
	builder := trial.NewBuilder(engine.KVShape{Heads: 8, HeadDim: 16, Groups: []engine.Group{{Layers: 2}}}, 16, 16)
	builder.Draft(48, block)
	attend := builder.AttentionAt(48, 0)
	builder.Emit(attend)
	limits := engine.Limits{PageSize: pageSize, Tokens: streams + mostDrafts, Seqs: streams, Context: pages * pageSize, Drafts: mostDrafts}
	r := must(b.Load(builder.Finish(builder.Normed), limits)).(*runner)
	defer r.Close()
	kv := must(b.Device().Alloc(r.layout.BlockBytes()))
	defer kv.Free()

	random := rand.New(rand.NewPCG(1, 1))
	table := [][]int32{make([]int32, pages*r.layout.PageBlocks(0))}
	all := make([]engine.Seq, streams)
	for i := range all {
		all[i] = engine.Seq{Pos: 8192 + random.IntN(1000), Blocks: table, Sample: &sample.Request{}}
		all[i].Shared = oneOf(random, 0, 2048, 2048, 8192, 8192, 8192)
	}
	captures := 0
	for step := range steps {
		// The streams arrive, all run for a while, and then end, the oldest first.
		batch := slices.Clone(all[max(streams-1-(steps-step)/2, 0):min(streams, 1+step/2)])
		batch[0].Shared = 0
		drafted := slices.Clone(batch[:min(len(batch), mostDrafts/block)])
		for i := range drafted {
			drafted[i].Tokens = make([]int32, block)
		}
		must(r.Draft(kv, drafted))
		most := random.IntN(block + 1)
		for i := range batch {
			if i < len(drafted) {
				batch[i].Drafts = random.IntN(most + 1)
			}
			batch[i].Tokens = make([]int32, 1+batch[i].Drafts)
		}
		must(r.Step(kv, batch))
		captures += countWith(trace.take(), "capture")
	}
	kept := r.graphs.kept.Len()
	t.Logf("%d graphs serve %d passes", kept, 2*steps)
	if captures != kept || kept == 0 || kept+r.graphs.seen.Len() > keptGraphs {
		t.Errorf("%d graphs were captured, %d are kept, and %d kinds of step came once", captures, kept, r.graphs.seen.Len())
	}
}

func TestStepsGoOnWithoutRoomForAGraph(t *testing.T) {
	traced(t, "no-graphs")
	log := capturedLog(t)
	b := trial.NewBuilder(smallKV(false), 32, 100)
	b.EmitLayer(b.NewLayer(4, 32), 0)
	expectTheCPUsLogits(t, New(testgpu.Device(t)).With(AllPaths), b.Finish(b.Normed), trial.Setup{PageSize: 64, Chunk: 1}, 0, 1, 2, 3, 4)
	if strings.Count(log.String(), "cannot keep a CUDA graph") != 1 {
		t.Errorf("the log has %s", log)
	}
}

func TestBucketsAddLittlePadding(t *testing.T) {
	for n := 1; n <= 2000; n++ {
		most := n + n/2
		if n > 128 {
			most = n + n/4
		}
		if got := bucket(n); got < n || got > most || bucket(got) != got {
			t.Errorf("%d rows are padded to %d", n, got)
		}
	}
}
