package disk

import (
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// FS is Pebble's file system, with calls that move several buffers at once.
type FS interface {
	vfs.FS
	ReadAt(file vfs.File, buffers [][]byte, offset int64) error
	WriteAt(file vfs.File, buffers [][]byte, offset int64) error
}

// OS is the operating system's.
var OS FS = osFS{vfs.Default}

type osFS struct{ vfs.FS }

func (osFS) ReadAt(file vfs.File, buffers [][]byte, offset int64) error {
	return moveAll(unix.Preadv, file, buffers, offset)
}

func (osFS) WriteAt(file vfs.File, buffers [][]byte, offset int64) error {
	return moveAll(unix.Pwritev, file, buffers, offset)
}

// orderedFS makes a folder's entries durable before Pebble adds a marker to it.
// Pebble does not, so a power cut could keep a marker but lose the manifest it names.
type orderedFS struct{ vfs.FS }

func (fs orderedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasPrefix(filepath.Base(name), "marker.") {
		if err := syncDir(fs, filepath.Dir(name)); err != nil {
			return nil, err
		}
	}
	return fs.FS.Create(name, category)
}

func syncDir(fs vfs.FS, path string) error {
	dir, err := fs.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// moveAll goes on after a call that moved only a part.
func moveAll(move func(int, [][]byte, int64) (int, error), file vfs.File, buffers [][]byte, offset int64) error {
	for len(buffers) > 0 {
		n, err := move(int(file.Fd()), buffers, offset)
		switch {
		case err == unix.EINTR:
			continue
		case err != nil:
			return err
		case n == 0:
			return io.ErrUnexpectedEOF
		}
		for offset += int64(n); len(buffers) > 0 && n >= len(buffers[0]); buffers = buffers[1:] {
			n -= len(buffers[0])
		}
		if n > 0 {
			buffers[0] = buffers[0][n:]
		}
	}
	return nil
}
