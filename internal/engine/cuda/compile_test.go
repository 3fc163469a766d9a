package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
	"github.com/terrace-kv/terrace/internal/testutil/testgpu"
)

func TestKernelsCompileWithoutSpills(t *testing.T) {
	compiler := must(nvidia.OpenCompiler([]string{filepath.Join(testgpu.Toolkit(t), "lib")}, 13000))
	spills := regexp.MustCompile(`properties for (attend_\w+|matmul|experts_\w+|delta_rule|score_runs)\n.* (\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads`)
	check := func(s source, kernels int) {
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			t.Parallel()
			image, log, err := compiler.Compile(s.file, sourceFiles(), append(s.options(), "--ptxas-options=-v", "--no-cache"))
			found := spills.FindAllStringSubmatch(log, -1)
			// The assembler reports a loss when it has to run warpgroup matmuls one at a time.
			if err != nil || len(image) == 0 || len(found) != kernels || strings.Contains(log, "warning") || strings.Contains(log, "Performance Loss") {
				t.Fatalf("%v\n%s", err, log)
			}
			for _, f := range found {
				if f[2]+f[3]+f[4] != "000" {
					t.Errorf("%s keeps registers in memory: %s", f[1], f[0])
				}
			}
		})
	}
	for arch := range sharedBytesByArch {
		check(mainSource(arch), 3)
		for _, f := range awkwardFormats {
			check(packedSource(arch, f), 3)
		}
		check(deltaSource(arch, deltaVariant{keyDim: 128, valueDim: 128}), 1)
	}
	// These have no instruction that differs between cards, so each shape is compiled for one. The heads are Qwen4's.
	sparse := engine.KVShape{HeadDim: 256, Groups: []engine.Group{{}}, Index: engine.IndexShape{Dim: 256}}
	check(sparseSource(90, sparse), 2)
	sparse.FP8 = true
	check(sparseSource(120, sparse), 2)
	check(stateSource(90), 0)
	check(streamsSource(80), 0)
	for _, kv := range []engine.KVShape{{HeadDim: 64}, {HeadDim: 128}, {HeadDim: 128, FP8: true}, {HeadDim: 256}, {HeadDim: 256, FP8: true}, {HeadDim: 512}, {HeadDim: 512, FP8: true}} {
		plain := variantOf(kv, 256)
		for arch, sharedBytes := range sharedBytesByArch {
			variants := map[variant]bool{}
			for _, paths := range []Paths{0, OverlappedFP8, CompactTiles, OverlappedFP8 | CompactTiles} {
				variants[plain.with(paths, nvidia.Card{SharedBytes: sharedBytes})] = true
			}
			for v := range variants {
				check(attentionSource(arch, v), kinds+1)
			}
		}
		if plain.suitsHopper() {
			check(hopperSource(plain), 1)
		}
	}
}

// sharedBytesByArch is what a processor has.
var sharedBytesByArch = map[int]int{80: 164 << 10, 90: 228 << 10, 120: 100 << 10}

func TestEveryVariantFitsTheSmallestCard(t *testing.T) {
	card := nvidia.Card{SharedBytes: sharedBytesByArch[120]}
	for dim := 2; dim <= maxHeadDim; dim += 2 {
		for _, fp8 := range []bool{false, true} {
			plain := variantOf(engine.KVShape{HeadDim: dim, FP8: fp8}, 256)
			for kind := range kinds {
				if plain.blocksThatFit(kind, card) < 1 || plain.with(OverlappedFP8, card).blocksThatFit(kind, card) < 1 {
					t.Errorf("kernel %d of %+v does not fit", kind, plain)
				}
				compact := plain.with(OverlappedFP8|CompactTiles, card)
				if (dim <= 128 || !fp8 && dim <= maxSliceDim) && compact.blocksThatFit(kind, card) < 2 {
					t.Errorf("kernel %d of %+v fits only once", kind, compact)
				}
			}
		}
	}
}

func TestADamagedCacheIsCompiledAgain(t *testing.T) {
	compiler, dir := testgpu.Device(t).Host.Compiler, t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir)
	s := mainSource(80)
	image := must(s.cubin(compiler))
	files := must(filepath.Glob(filepath.Join(dir, "*", "*.cubin")))
	written := must(os.Stat(files[0])).ModTime()
	must(s.cubin(compiler))
	if must(os.Stat(files[0])).ModTime() != written {
		t.Error("the cached file was not used")
	}
	if err := os.Truncate(files[0], 1000); err != nil {
		t.Fatal(err)
	}
	if again := must(s.cubin(compiler)); len(again) != len(image) {
		t.Errorf("got %d bytes, want %d", len(again), len(image))
	}
}
