package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/terrace-kv/terrace/internal/store/space"
)

// extentBytes is the size of every extent file but the last.
const extentBytes = 1 << 30

// Extents is one range of bytes, spread over files that are made as it fills.
// It is safe for concurrent use.
type Extents struct {
	dir    string
	budget int64

	mu    sync.Mutex
	files map[int64]*extent
}

type extent struct {
	*os.File
	allocated, unsynced bool
}

// ExtentBytes returns the size of the extent files that the folder has now.
func (f *Folder) ExtentBytes() (total int64) {
	for _, size := range listExtents(filepath.Join(f.Path, extentsName)) {
		total += size
	}
	return total
}

func listExtents(dir string) map[int64]int64 {
	sizes := map[int64]int64{}
	files, _ := os.ReadDir(dir) // a new folder has none
	for _, file := range files {
		n, nameErr := strconv.ParseInt(file.Name(), 10, 32)
		if info, err := file.Info(); err == nil && nameErr == nil {
			sizes[n] = info.Size()
		}
	}
	return sizes
}

// OpenExtents returns a range that is written only below budget.
func (f *Folder) OpenExtents(budget int64) (*Extents, error) {
	e := &Extents{dir: filepath.Join(f.Path, extentsName), budget: budget, files: map[int64]*extent{}}
	return e, os.MkdirAll(e.dir, 0o700)
}

// Read fills memory from the runs. Both have the same whole blocks, and the
// memory is aligned to them.
func (e *Extents) Read(runs []space.Run, memory [][]byte) error {
	return e.transfer(runs, memory, false)
}

// Write is the reverse of Read. Sync makes it durable.
func (e *Extents) Write(runs []space.Run, memory [][]byte) error {
	return e.transfer(runs, memory, true)
}

func (e *Extents) transfer(runs []space.Run, memory [][]byte, write bool) error {
	var part []byte
	for _, run := range runs {
		for at := run.Start; at < run.End(); {
			if len(part) == 0 {
				part, memory = memory[0], memory[1:]
			}
			file, err := e.open(at/extentBytes, write)
			if err != nil {
				return err
			}
			move, offset := file.ReadAt, at%extentBytes
			if write {
				move = file.WriteAt
			}
			n := min(int64(len(part)), run.End()-at, extentBytes-offset)
			if _, err := move(part[:n], offset); err != nil {
				return fmt.Errorf("extent %s at %d: %w", file.Name(), offset, err)
			}
			part, at = part[n:], at+n
		}
	}
	return nil
}

func (e *Extents) path(n int64) string { return filepath.Join(e.dir, fmt.Sprintf("%06d", n)) }

func (e *Extents) size(n int64) int64 { return min(max(e.budget-n*extentBytes, 0), extentBytes) }

func (e *Extents) open(n int64, write bool) (*os.File, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	x := e.files[n]
	if x == nil {
		flags := os.O_RDWR
		if write {
			flags |= os.O_CREATE
		}
		file, err := os.OpenFile(e.path(n), flags, 0o600)
		if err != nil {
			return nil, err
		}
		// A file system without direct I/O refuses this, and uses its cache.
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT)
		x = &extent{File: file}
		e.files[n] = x
	}
	if write && !x.allocated {
		// Writes that extend a file are slower, and run one at a time.
		if err := unix.Fallocate(int(x.Fd()), 0, 0, e.size(n)); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
			return nil, fmt.Errorf("allocate extent %s: %w", x.Name(), err)
		}
		x.allocated = true
	}
	x.unsynced = x.unsynced || write
	return x.File, nil
}

// Sync makes the writes that have returned durable. None may be under way.
func (e *Extents) Sync() (err error) {
	var files []*os.File
	e.mu.Lock()
	for _, x := range e.files {
		if x.unsynced {
			x.unsynced, files = false, append(files, x.File)
		}
	}
	e.mu.Unlock()
	for _, file := range files {
		err = errors.Join(err, unix.Fdatasync(int(file.Fd())))
	}
	return err
}

// Trim gives back the disk space beyond the budget. Nothing may be under way.
func (e *Extents) Trim() error {
	err := e.Close()
	for n, size := range listExtents(e.dir) {
		if want := e.size(n); want == 0 {
			err = errors.Join(err, os.Remove(e.path(n)))
		} else if size > want {
			err = errors.Join(err, os.Truncate(e.path(n), want))
		}
	}
	return err
}

// Close closes the files that are open.
func (e *Extents) Close() (err error) {
	for _, x := range e.files {
		err = errors.Join(err, x.Close())
	}
	clear(e.files)
	return err
}
