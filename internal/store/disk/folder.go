// Package disk is the store's data folder: a version marker, a Pebble database
// of page records, and extent files that hold the payloads.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	markerName  = "FORMAT"
	marker      = "terrace-store 1"
	recordsName = "index"
	extentsName = "extents"
)

// Folder is a data folder that this process has locked.
type Folder struct {
	Path string
	dir  *os.File
}

// Lock makes or opens a data folder. One that is in use, or of another format,
// is left untouched.
func Lock(path string) (*Folder, error) {
	if path == "" {
		return nil, errors.New("--data-dir is empty; give the folder for the cache")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("make the data folder: %w", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open the data folder: %w", err)
	}
	f := &Folder{path, dir}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = errors.New("locked by another running store; stop that one, or choose another --data-dir")
	}
	if err == nil {
		err = f.checkFormat()
	}
	if err != nil {
		f.Unlock()
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	return f, nil
}

// Unlock lets another store have the folder.
func (f *Folder) Unlock() { _ = f.dir.Close() }

func (f *Folder) checkFormat() error {
	b, err := os.ReadFile(filepath.Join(f.Path, markerName))
	if errors.Is(err, fs.ErrNotExist) {
		return f.mark()
	}
	if found := strings.TrimSpace(strings.TrimPrefix(string(b), "\uFEFF")); err == nil && found != marker {
		return fmt.Errorf("its format is %.40q, and this version of Terrace reads %q; upgrade Terrace, or choose another --data-dir", found, marker)
	}
	return err
}

func (f *Folder) mark() error {
	for _, name := range []string{recordsName, extentsName} {
		if _, err := os.Lstat(filepath.Join(f.Path, name)); err == nil {
			return fmt.Errorf("it holds %q but no %s file, so a store did not make it; choose another --data-dir", name, markerName)
		}
	}
	draft, err := os.Create(filepath.Join(f.Path, markerName+".new"))
	if err != nil {
		return err
	}
	_, err = draft.WriteString(marker + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), filepath.Join(f.Path, markerName)); err != nil {
		return err
	}
	return f.dir.Sync()
}
