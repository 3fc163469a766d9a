package disk

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
)

// database is a Pebble database in the data folder. Pebble ends the process when a
// write fails, so with less than margin bytes free it is open for reading only.
type database struct {
	folder *Folder
	// name is its folder's. The other two are for messages.
	name, noun, contents string
	margin               int64

	db       *pebble.DB // nil if opening it failed
	writable bool
}

func (d *database) path() string { return filepath.Join(d.folder.Path, d.name) }

func (d *database) open() (err error) {
	room := d.folder.needRoom(d.margin)
	d.db, err = pebble.Open(d.path(), &pebble.Options{
		FS: orderedFS{d.folder.fs}, ReadOnly: room != nil, FormatMajorVersion: pebble.FormatVirtualSSTables, Logger: logger{d.noun},
	})
	switch d.writable = room == nil && err == nil; {
	case err == nil:
		return nil
	case room == nil || errors.Is(room, errReadOnly):
		return fmt.Errorf("open the %s %s (if it is damaged, delete it to start with an empty %s): %w", d.noun, d.path(), d.contents, err)
	}
	return fmt.Errorf("open the %s %s: %w (%w)", d.noun, d.path(), ErrFull, err)
}

// Close closes the database.
func (d *database) Close() (err error) {
	if d.db != nil {
		err, d.db, d.writable = d.db.Close(), nil, false
	}
	return err
}

// Writable returns an error if a write would fail for lack of room.
func (d *database) Writable() error {
	if err := d.folder.needRoom(d.margin); err != nil || d.writable {
		return err
	}
	if err := errors.Join(d.Close(), d.open()); err != nil || d.writable {
		return err
	}
	return ErrFull
}

// logger drops Pebble's routine messages.
type logger struct{ noun string }

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) {
	slog.Error(l.noun, "error", fmt.Sprintf(format, args...))
}

func (logger) Fatalf(format string, args ...any) { pebble.DefaultLogger.Fatalf(format, args...) }
