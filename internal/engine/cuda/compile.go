package cuda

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

	"github.com/terrace-kv/terrace/internal/engine/cuda/nvidia"
)

//go:embed kernels
var sources embed.FS

func sourceFiles() map[string]string {
	files := map[string]string{}
	entries, _ := sources.ReadDir("kernels")
	for _, e := range entries {
		text, _ := fs.ReadFile(sources, "kernels/"+e.Name())
		files[e.Name()] = string(text)
	}
	return files
}

// source is what one module is compiled from.
type source struct {
	file, target string
	defines      []string
}

func moduleSource(file string, arch int, defines ...string) source {
	return source{file, fmt.Sprint("sm_", arch), append([]string{fmt.Sprint("-DARCH=", arch)}, defines...)}
}

func mainSource(arch int) source { return moduleSource("all.cu", arch) }

func attentionSource(arch int, v variant) source {
	return source{"attention.cu", fmt.Sprint("sm_", arch), v.tileDefines(arch)}
}

func hopperSource(v variant) source {
	return source{"attend_hopper.cu", "sm_90a", v.tileDefines(hopperArch)}
}

func (s source) options() []string {
	return append([]string{"--gpu-architecture=" + s.target, "--std=c++17"}, s.defines...)
}

// cacheDir returns the kernels' folder in the user's cache, and makes it.
func cacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "terrace-kernels")
	return dir, os.MkdirAll(dir, 0o700)
}

// cachePath names a file there by the kernels' text, and by all else that its contents depend on.
func cachePath(extension string, depends ...any) (string, error) {
	dir, err := cacheDir()
	name := sha256.Sum256(fmt.Append(nil, sourceFiles(), depends))
	return filepath.Join(dir, fmt.Sprintf("%x.%s", name[:16], extension)), err
}

// cubin compiles the module, unless the user's cache folder has it. A cached
// file ends in its own digest, since the driver trusts what it is given.
func (s source) cubin(compiler *nvidia.Compiler) ([]byte, error) {
	path, noCache := cachePath("cubin", s, compiler.Version, compiler.Path())
	cached, err := os.ReadFile(path)
	if errors.Join(noCache, err) == nil && len(cached) > sha256.Size {
		image := cached[:len(cached)-sha256.Size]
		sum := sha256.Sum256(image)
		if bytes.HasSuffix(cached, sum[:]) {
			return image, nil
		}
	}
	slog.Info("compiling the GPU kernels", "file", s.file, "arch", s.target)
	image, _, err := compiler.Compile(s.file, sourceFiles(), s.options())
	if err != nil {
		return nil, fmt.Errorf("NVRTC %s cannot compile %s for %s: %w", nvidia.VersionText(compiler.Version), s.file, s.target, err)
	}
	err = noCache
	if err == nil {
		// Nodes that start together write the same bytes, and a torn file fails its digest.
		sum := sha256.Sum256(image)
		err = os.WriteFile(path, append(image, sum[:]...), 0o600)
	}
	if err != nil {
		slog.Warn("cannot cache the GPU kernels, so each start compiles them", "error", err)
	}
	return image, nil
}
