package cuda

// #include "kernels/args.h"
import "C"

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/nvidia"
)

//go:embed kernels
var sources embed.FS

const (
	warp = 32
	// band is the queries in one matrix instruction, and in a decode block.
	band       = 16
	blockWarps = 4
	maxHeadDim = 256
)

// variant is what the kernels are compiled for.
type variant struct {
	dim int // a head, padded
	fp8 bool
	// keys is the positions in a tile, and bands what a prefill warp takes.
	keys, bands int
	// verifyBlocks have the registers of one processor between them.
	verifyBlocks int
}

func variantOf(kv engine.KVShape, pageSize int) variant {
	v := variant{dim: pad(kv.HeadDim), fp8: kv.FP8, keys: 64, bands: 2, verifyBlocks: 3}
	if v.dim > 128 { // to fit in registers, and in sm_120's shared memory
		v.keys, v.bands, v.verifyBlocks = 32, 1, 2
	}
	for v.keys > C.STRIP && pageSize%v.keys != 0 {
		v.keys /= 2
	}
	return v
}

func pad(n int) int { return ceilDiv(n, C.STRIP) * C.STRIP }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// The attention kernels, by the queries in a block.
const (
	decode = iota
	verify
	prefill
	kinds
)

// block returns an attention kernel's threads, queries and shared memory, as
// attend.cu lays that out.
func (v variant) block(kind int) (threads, queries, sharedBytes int) {
	threads = [kinds]int{warp, blockWarps * warp, blockWarps * warp}[kind]
	queries = [kinds]int{band, blockWarps * band, blockWarps * v.bands * band}[kind]
	if sharedBytes = (queries + 2*v.keys) * (2*v.dim + 16); v.fp8 {
		sharedBytes += v.keys * v.dim
	}
	return threads, queries, sharedBytes
}

func (v variant) options(arch int) []string {
	return []string{
		fmt.Sprint("--gpu-architecture=sm_", arch), "--std=c++17",
		fmt.Sprint("-DDIM=", v.dim), fmt.Sprint("-DFP8=", flag(v.fp8)),
		fmt.Sprint("-DKEYS=", v.keys), fmt.Sprint("-DBLOCK_WARPS=", blockWarps),
		fmt.Sprint("-DPREFILL_BANDS=", v.bands), fmt.Sprint("-DVERIFY_BLOCKS=", v.verifyBlocks),
	}
}

func flag(b bool) C.int {
	if b {
		return 1
	}
	return 0
}

func sourceFiles() map[string]string {
	files := map[string]string{}
	entries, _ := sources.ReadDir("kernels")
	for _, e := range entries {
		text, _ := fs.ReadFile(sources, "kernels/"+e.Name())
		files[e.Name()] = string(text)
	}
	return files
}

// cubin compiles the kernels, unless the user's cache folder has them. A cached
// file ends in its own digest, since the driver trusts what it is given.
func cubin(compiler *nvidia.Compiler, arch int, v variant) ([]byte, error) {
	files, options := sourceFiles(), v.options(arch)
	cache, noCache := os.UserCacheDir()
	name := sha256.Sum256(fmt.Append(nil, files, options, compiler.Version, compiler.Path()))
	path := filepath.Join(cache, "terrace-kernels", fmt.Sprintf("%x.cubin", name[:16]))
	if b, err := os.ReadFile(path); noCache == nil && err == nil && len(b) > sha256.Size {
		image := b[:len(b)-sha256.Size]
		if sum := sha256.Sum256(image); bytes.HasSuffix(b, sum[:]) {
			return image, nil
		}
	}
	slog.Info("compiling the GPU kernels", "arch", fmt.Sprint("sm_", arch), "head_dim", v.dim, "fp8", v.fp8)
	image, _, err := compiler.Compile("all.cu", files, options)
	if err != nil {
		return nil, fmt.Errorf("NVRTC %s cannot compile for sm_%d (sm_100 and later need 12.8 or newer): %w", nvidia.VersionText(compiler.Version), arch, err)
	}
	if err = noCache; err == nil {
		// Nodes that start together write the same bytes, and a torn file fails its digest.
		sum := sha256.Sum256(image)
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, append(image, sum[:]...), 0o600))
	}
	if err != nil {
		slog.Warn("cannot cache the GPU kernels, so each start compiles them", "error", err)
	}
	return image, nil
}

// kernels is the loaded module.
type kernels struct {
	embed, norm, cast, bias, gate, gather, copy nvidia.Kernel
	sample, countPicks, advance, noteGuess      nvidia.Kernel
	angles, writeKV, merge, smallMerge          nvidia.Kernel
	attend                                      [kinds]nvidia.Kernel
}

func findKernels(m *nvidia.Module, v variant) (k kernels, err error) {
	find := func(name string, threads, sharedBytes int) nvidia.Kernel {
		kernel, failure := m.Kernel(name, threads, sharedBytes)
		err = errors.Join(err, failure)
		return kernel
	}
	k.embed, k.bias = find("embed", C.ROW_THREADS, 0), find("add_bias", C.ROW_THREADS, 0)
	k.gate, k.gather = find("gate", C.ROW_THREADS, 0), find("gather", C.ROW_THREADS, 0)
	k.angles, k.writeKV = find("angles", C.ROW_THREADS, 0), find("write_kv", C.ROW_THREADS, 0)
	k.norm, k.advance = find("rms_norm", C.ROW_THREADS, C.REDUCE_BYTES), find("advance", warp, 0)
	merge := func(threads int) nvidia.Kernel {
		return find("attend_merge", threads, C.REDUCE_BYTES+C.ROW_THREADS/warp*v.dim*4)
	}
	k.merge, k.smallMerge = merge(C.ROW_THREADS), merge(2*warp)
	k.cast, k.copy = find("cast", C.ROW_THREADS, 0), find("copy_words", C.ROW_THREADS, 0)
	k.countPicks, k.noteGuess = find("count_picks", warp, 0), find("note_guess", warp, 0)
	k.sample = find("sample", C.SAMPLE_THREADS, C.REDUCE_BYTES+4)
	for kind, name := range [...]string{decode: "attend_decode", verify: "attend_verify", prefill: "attend_prefill"} {
		threads, _, sharedBytes := v.block(kind)
		k.attend[kind] = find(name, threads, sharedBytes)
	}
	return k, err
}
