package nvidia

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Compiler is NVRTC. It needs no card and no driver.
type Compiler struct {
	library
	// Version is its CUDA version, such as 12080 for 12.8.
	Version int
}

// OpenCompiler loads an NVRTC whose output the driver can run.
func OpenCompiler(dirs []string, driverVersion int) (*Compiler, error) {
	l, err := findToolkit(dirs, driverVersion, "libnvrtc", "nvidia-cuda-nvrtc")
	if err != nil {
		return nil, err
	}
	c := &Compiler{library: l}
	c.explain = func(status int32) string { return l.statusText("nvrtcGetErrorString", status) }
	var major, minor int32
	err = c.call("nvrtcVersion", &major, &minor)
	c.Version = int(1000*major + 10*minor)
	// NVRTC opens this by its bare name, which finds it outside the system's
	// folders only if it is loaded already.
	_, _ = dlopen(filepath.Join(filepath.Dir(l.path), fmt.Sprintf("libnvrtc-builtins.so.%d.%d", major, minor)))
	return c, err
}

// Compile turns one of the files, which may include the others, into a cubin.
func (c *Compiler) Compile(main string, files map[string]string, options []string) (cubin []byte, log string, err error) {
	var names, texts, flags []*byte
	for name, text := range files {
		names, texts = append(names, cString(name)), append(texts, cString(text))
	}
	for _, option := range options {
		flags = append(flags, cString(option))
	}
	var program handle
	if err := c.call("nvrtcCreateProgram", &program, cString(files[main]), cString("module.cu"), len(names), texts, names); err != nil {
		return nil, "", err
	}
	defer func() { err = errors.Join(err, c.call("nvrtcDestroyProgram", &program)) }()
	failure := keepingSignals(func() error { return c.call("nvrtcCompileProgram", program, len(flags), flags) })

	var size uint64
	if c.call("nvrtcGetProgramLogSize", program, &size) == nil {
		text := make([]byte, size+1)
		_ = c.call("nvrtcGetProgramLog", program, text)
		log = strings.TrimSpace(unix.ByteSliceToString(text))
	}
	if failure != nil {
		return nil, log, fmt.Errorf("%w: %s", failure, log)
	}
	if err := c.call("nvrtcGetCUBINSize", program, &size); err != nil {
		return nil, log, err
	}
	cubin = make([]byte, size)
	return cubin, log, c.call("nvrtcGetCUBIN", program, cubin)
}
