// Package safetensors maps Hugging Face checkpoints into memory, read-only.
//
// Open checks every header against its file, so a tensor that it hands out
// always lies inside the mapping.
package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// SingleFile holds the weights of a checkpoint that is not sharded.
	SingleFile = "model.safetensors"
	// IndexFile lists the shards of a sharded checkpoint.
	IndexFile = "model.safetensors.index.json"
	// AdapterFile marks a folder whose weights transformers would change with an adapter.
	AdapterFile = "adapter_config.json"
)

// Tensor is a view of one tensor, valid until its checkpoint is closed.
type Tensor struct {
	// DType is the file's own name for the element type: "BF16", "F16", "F32", ...
	DType string
	Shape []int
	// Data is little-endian, row-major and read-only. It may be unaligned.
	Data []byte
}

// Checkpoint is a set of named tensors. Reading it is safe from many goroutines.
type Checkpoint struct {
	tensors  map[string]Tensor
	strays   map[string]string
	mappings [][]byte
}

// Open maps the checkpoint in dir. Like transformers, it prefers SingleFile to IndexFile.
func Open(dir string) (*Checkpoint, error) {
	c := &Checkpoint{}
	var err error
	switch single, index := filepath.Join(dir, SingleFile), filepath.Join(dir, IndexFile); {
	case exists(single):
		c.tensors, err = c.mapFile(single)
	case exists(index):
		c.tensors, err = c.mapShards(index)
	default:
		err = explainMissing(dir)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Tensor returns the tensor with the given name, if there is one.
func (c *Checkpoint) Tensor(name string) (Tensor, bool) {
	t, ok := c.tensors[name]
	return t, ok
}

// Names lists the tensors in sorted order.
func (c *Checkpoint) Names() []string {
	return slices.Sorted(maps.Keys(c.tensors))
}

// Strays returns the file of each tensor that is only in a shard that the index leaves out.
// Such a tensor is not part of the checkpoint.
func (c *Checkpoint) Strays() map[string]string { return c.strays }

// Release takes these tensors out of the process's resident memory. They can still be read,
// since they stay in the files and usually in the kernel's cache.
func (c *Checkpoint) Release(names ...string) {
	for _, name := range names {
		Release(c.tensors[name].Data)
	}
}

// Release is Checkpoint.Release for a part of a tensor's Data.
func Release(data []byte) {
	toNextPage := int(-uintptr(unsafe.Pointer(unsafe.SliceData(data))) % uintptr(os.Getpagesize()))
	if toNextPage < len(data) {
		_ = unix.Madvise(data[toNextPage:], unix.MADV_DONTNEED) // This is only advice.
	}
}

// ReadAhead starts reading a part of a tensor's Data from the disk, and does not wait for it.
func ReadAhead(data []byte) {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(data)))
	intoPage := start % uintptr(os.Getpagesize())
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start-intoPage, intoPage+uintptr(len(data)), unix.MADV_WILLNEED) // This is only advice.
}

// Close unmaps the files. No Tensor's Data may be read afterwards.
func (c *Checkpoint) Close() error {
	var errs []error
	for _, m := range c.mappings {
		errs = append(errs, unix.Munmap(m))
	}
	c.tensors, c.mappings = nil, nil
	return errors.Join(errs...)
}

// Shards returns the sorted names of the files that the index at path refers to.
// Each is a relative path that stays inside the index's folder.
func Shards(path string) ([]string, error) {
	index, err := readIndex(path)
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(index)), nil
}

// readIndex returns the sorted tensor names of each shard.
func readIndex(path string) (map[string][]string, error) {
	info, err := regularFile(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxHeaderBytes {
		return nil, fmt.Errorf("%s has %d bytes, over the limit of %d for an index", path, info.Size(), maxHeaderBytes)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := refuseLFSPointer(text); err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &index); err != nil {
		return nil, fmt.Errorf("%s is not a valid index: %w", path, err)
	}
	if len(index.WeightMap) == 0 {
		return nil, fmt.Errorf("%s lists no tensors in weight_map", path)
	}
	shards := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(index.WeightMap)) {
		shard := index.WeightMap[name]
		// The test is on the name alone: files in the hub cache are links out of their folder.
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s puts tensor %q in %q, which is not inside the model folder", path, name, shard)
		}
		shard = filepath.Clean(shard)
		shards[shard] = append(shards[shard], name)
	}
	return shards, nil
}

func (c *Checkpoint) mapShards(indexPath string) (map[string]Tensor, error) {
	index, err := readIndex(indexPath)
	if err != nil {
		return nil, err
	}
	tensors := map[string]Tensor{}
	for _, shard := range slices.Sorted(maps.Keys(index)) {
		path := filepath.Join(filepath.Dir(indexPath), shard)
		if !exists(path) {
			return nil, fmt.Errorf("%s is missing: %s lists it as a shard", path, IndexFile)
		}
		held, err := c.mapFile(path)
		if err != nil {
			return nil, err
		}
		for _, name := range index[shard] {
			if _, ok := held[name]; !ok {
				return nil, fmt.Errorf("%s lacks tensor %q, which %s places in it", path, name, IndexFile)
			}
		}
		// transformers also loads tensors that the index leaves out. Where a name
		// is in several shards, the index decides.
		for name, t := range held {
			_, seen := tensors[name]
			if _, listed := slices.BinarySearch(index[shard], name); listed || !seen {
				tensors[name] = t
			}
		}
	}
	c.strays = c.findStrays(filepath.Dir(indexPath), index, tensors)
	return tensors, nil
}

var shardNumber = regexp.MustCompile(`-\d+(-of-\d+\.safetensors)$`)

// findStrays looks in the files that are numbered like the index's shards, and are not among them.
func (c *Checkpoint) findStrays(dir string, index map[string][]string, tensors map[string]Tensor) map[string]string {
	seriesOf := func(shard string) string { return shardNumber.ReplaceAllString(shard, "$1") }
	series := map[string]bool{}
	for shard := range index {
		series[seriesOf(shard)] = true
	}
	strays := map[string]string{}
	entries, _ := os.ReadDir(dir) // What cannot be read is no part of the checkpoint.
	for _, entry := range entries {
		file := entry.Name()
		if index[file] != nil || !series[seriesOf(file)] {
			continue
		}
		held, _ := c.mapFile(filepath.Join(dir, file))
		for name := range held {
			if _, known := tensors[name]; !known {
				strays[name] = file
			}
		}
	}
	return strays
}

func (c *Checkpoint) mapFile(path string) (map[string]Tensor, error) {
	info, err := regularFile(path)
	if err != nil {
		return nil, err
	}
	var data []byte
	if info.Size() > 0 { // mmap refuses an empty range.
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		data, err = unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
		_ = f.Close() // The mapping keeps the file open.
		if err != nil {
			return nil, fmt.Errorf("map %s: %w", path, err)
		}
		c.mappings = append(c.mappings, data)
	}
	tensors, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return tensors, nil
}

// exists is true of a dangling link too, so that opening it reports the real fault.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func regularFile(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && exists(path):
		return nil, fmt.Errorf("%s is a link to a file that does not exist", path)
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, nil
}

// explainMissing says what dir holds in place of a checkpoint.
func explainMissing(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("read model folder: %w", err)
	}
	other := ""
	for _, e := range entries {
		switch filepath.Ext(e.Name()) {
		case ".safetensors":
			return fmt.Errorf("%s has %s but neither %s nor %s", dir, e.Name(), SingleFile, IndexFile)
		case ".bin", ".pt", ".pth", ".gguf":
			if other == "" {
				other = e.Name()
			}
		}
	}
	if other != "" {
		return fmt.Errorf("%s has %s but no safetensors weights, the only format that Terrace reads", dir, other)
	}
	return fmt.Errorf("%s has no weights: neither %s nor %s is there", dir, SingleFile, IndexFile)
}
