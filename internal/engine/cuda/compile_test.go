package cuda

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/nvidia"
	"github.com/terrace-kv/terrace/internal/testgpu"
)

func TestKernelsCompileWithoutSpills(t *testing.T) {
	compiler := must(nvidia.OpenCompiler([]string{filepath.Join(testgpu.Toolkit(t), "lib")}, 13000))
	spills := regexp.MustCompile(`properties for (attend_\w+)\n.* (\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads`)
	for _, arch := range []int{80, 90, 120} {
		for _, kv := range []engine.KVShape{{HeadDim: 64}, {HeadDim: 128}, {HeadDim: 128, FP8: true}, {HeadDim: 256}, {HeadDim: 256, FP8: true}} {
			t.Run(fmt.Sprintf("sm_%d/%d/%s", arch, kv.HeadDim, kv.DType()), func(t *testing.T) {
				t.Parallel()
				options := append(variantOf(kv, 256).options(arch), "--ptxas-options=-v", "--no-cache")
				image, log, err := compiler.Compile("all.cu", sourceFiles(), options)
				found := spills.FindAllStringSubmatch(log, -1)
				if err != nil || len(image) == 0 || len(found) != kinds+1 || strings.Contains(log, "warning") {
					t.Fatalf("%v\n%s", err, log)
				}
				for _, f := range found {
					if f[2]+f[3]+f[4] != "000" {
						t.Errorf("%s keeps registers in memory: %s", f[1], f[0])
					}
				}
			})
		}
	}
}

func TestEveryVariantFitsTheSmallestCard(t *testing.T) {
	for dim := 2; dim <= maxHeadDim; dim += 2 {
		if _, _, bytes := variantOf(engine.KVShape{HeadDim: dim, FP8: true}, 256).block(prefill); bytes > 99<<10 {
			t.Errorf("heads of %d need %d bytes of shared memory", dim, bytes)
		}
	}
}

func TestADamagedCacheIsCompiledAgain(t *testing.T) {
	compiler, dir := testgpu.Device(t).Host.Compiler, t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir)
	v := variantOf(engine.KVShape{HeadDim: 16}, 16)
	image := must(cubin(compiler, 80, v))
	files := must(filepath.Glob(filepath.Join(dir, "*", "*.cubin")))
	written := must(os.Stat(files[0])).ModTime()
	if must(cubin(compiler, 80, v)); must(os.Stat(files[0])).ModTime() != written {
		t.Error("the cached file was not used")
	}
	if err := os.Truncate(files[0], 1000); err != nil {
		t.Fatal(err)
	}
	if again := must(cubin(compiler, 80, v)); len(again) != len(image) {
		t.Errorf("got %d bytes, want %d", len(again), len(image))
	}
}
