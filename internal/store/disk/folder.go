// Package disk is the store's data folder: a version marker, Pebble databases of
// page records and of requests, and extent files that hold the payloads. Stripe
// folders on other disks hold more extent files.
package disk

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

const (
	markerName  = "FORMAT"
	recordsName = "index"
	extentsName = "extents"
	logName     = "requests"
	// Each line of a data folder's stripesName is the idName of a stripe folder,
	// and its number is the line's.
	stripesName = "STRIPES"
	idName      = "ID"

	// maxStripes keeps every offset within 63 bits.
	maxStripes = 1 << 12
)

// kind is what a folder is for.
type kind struct{ noun, flag, marker string }

var (
	dataFolder   = kind{"data folder", "--data-dir", "terrace-store 1"}
	stripeFolder = kind{"stripe folder", "--stripe-dir", "terrace-stripe 1"}
)

// Folder is a folder that this process has locked.
type Folder struct {
	Path string
	fs   FS
	dir  vfs.File
}

// Folders is a data folder and its stripe folders, by stripe number. One that
// the store has used before but was not given is nil.
type Folders []*Folder

// Lock makes or opens a data folder and its stripe folders. One that is in use,
// or of another format or store, is left untouched.
func Lock(files FS, data string, stripes ...string) (Folders, error) {
	first, err := lock(files, data, dataFolder)
	if err != nil {
		return nil, err
	}
	folders := Folders{first}
	list, err := first.read(stripesName)
	ids := strings.Fields(list)
	folders = append(folders, make(Folders, len(ids))...)
	for _, path := range stripes {
		var f *Folder
		if err != nil {
			break
		} else if f, err = lock(files, path, stripeFolder); err != nil {
			break
		}
		var n int
		if n, err = first.enrol(f, &ids); err == nil {
			folders = append(folders, make(Folders, 1+len(ids)-len(folders))...)
			if folders[n] == nil {
				folders[n] = f
				continue
			}
			err = fmt.Errorf("it is a copy of %s", folders[n].Path)
		}
		err = errors.Join(fmt.Errorf("stripe folder %s: %w", f.Path, err), f.dir.Close())
	}
	if err != nil {
		folders.Unlock()
		return nil, err
	}
	return folders, nil
}

// Unlock lets another store have the folders.
func (folders Folders) Unlock() {
	for _, f := range folders {
		if f != nil {
			_ = f.dir.Close()
		}
	}
}

// enrol returns a stripe folder's number, which a new one is given.
func (f *Folder) enrol(stripe *Folder, ids *[]string) (int, error) {
	id, err := stripe.read(idName)
	switch n := slices.Index(*ids, id); {
	case err != nil || n >= 0:
		return n + 1, err
	case id != "":
		return 0, fmt.Errorf("it belongs to another data folder than %s; delete its FORMAT, ID and extents, or choose another --stripe-dir", f.Path)
	case len(*ids)+1 >= maxStripes:
		return 0, fmt.Errorf("%s has had %d stripe folders, which is the limit", f.Path, len(*ids))
	}
	slog.Info("adding a new stripe folder", "stripe_dir", stripe.Path)
	id = rand.Text()
	*ids = append(*ids, id)
	if err := f.write(stripesName, strings.Join(*ids, "\n")); err != nil {
		return 0, err
	}
	return len(*ids), stripe.write(idName, id)
}

func lock(files FS, path string, k kind) (*Folder, error) {
	if path == "" {
		return nil, fmt.Errorf("%s is empty; give the folder for the cache", k.flag)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := files.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("make the %s: %w", k.noun, err)
	}
	dir, err := files.OpenDir(path)
	if err != nil {
		return nil, fmt.Errorf("open the %s: %w", k.noun, err)
	}
	f := &Folder{path, files, dir}
	how, busy := unix.LOCK_EX, "locked by another running store or a command that reads it, or given twice; stop that one, or choose another "+k.flag
	if files == ReadOnly {
		how, busy = unix.LOCK_SH, "locked by a running store; leave out "+k.flag+" to ask its gateway"
	}
	if err = unix.Flock(int(dir.Fd()), how|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		err = errors.New(busy)
	}
	if err == nil {
		err = f.checkFormat(k)
	}
	if err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("%s %s: %w", k.noun, path, err)
	}
	return f, nil
}

func (f *Folder) checkFormat(k kind) error {
	switch found, err := f.read(markerName); {
	case err != nil || found == k.marker:
		return err
	case found == dataFolder.marker || found == stripeFolder.marker:
		return fmt.Errorf("a store uses it, but not as a %s; choose another %s", k.noun, k.flag)
	case found != "":
		return fmt.Errorf("its format is %.40q, and this version of Terrace reads %q; upgrade Terrace, or choose another %s", found, k.marker, k.flag)
	case f.fs == ReadOnly:
		return fmt.Errorf("it has no %s file, so no store has used it", markerName)
	}
	for _, name := range []string{recordsName, extentsName, stripesName, idName} {
		if _, err := f.fs.Stat(filepath.Join(f.Path, name)); err == nil {
			return fmt.Errorf("it holds %q but no %s file, so a store did not make it; choose another %s", name, markerName, k.flag)
		}
	}
	return f.write(markerName, k.marker)
}

// read returns the text of a small file, which is empty if there is none.
func (f *Folder) read(name string) (string, error) {
	file, err := f.fs.Open(filepath.Join(f.Path, name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	b, err := io.ReadAll(io.LimitReader(file, 1<<20))
	return strings.TrimSpace(strings.TrimPrefix(string(b), "\uFEFF")), errors.Join(err, file.Close())
}

// write replaces a small file durably, and all at once.
func (f *Folder) write(name, text string) error {
	path := filepath.Join(f.Path, name)
	draft, err := f.fs.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.WriteString(draft, text+"\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := f.fs.Rename(path+".new", path); err != nil {
		return err
	}
	return f.dir.Sync()
}
