package storebench

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A limit is the better of one stream and this many.
const (
	copyStreams = 4
	diskStreams = 8
)

// plain moves the same pages as the store does, with nothing else to do.
type plain struct {
	src, dst    []byte
	size, count int
}

func (p plain) page(b []byte, i int) []byte { return b[i*p.size:][:p.size] }

// best returns the higher rate in bytes a second. move handles every step-th page from first.
func (p plain) best(streams int, move func(first, step int) error, end func() error) (rate float64, err error) {
	for _, step := range []int{1, streams} {
		var group errgroup.Group
		start := time.Now()
		for first := range step {
			group.Go(func() error { return move(first, step) })
		}
		if err := errors.Join(group.Wait(), end()); err != nil {
			return 0, err
		}
		rate = max(rate, float64(len(p.src))/time.Since(start).Seconds())
	}
	return rate, nil
}

func nothing() error { return nil }

func (p plain) each(f func(i int) error) func(first, step int) error {
	return func(first, step int) (err error) {
		for i := first; i < p.count && err == nil; i += step {
			err = f(i)
		}
		return err
	}
}

func (p plain) memcpy() (float64, error) {
	return p.best(copyStreams, p.each(func(i int) error {
		copy(p.page(p.dst, i), p.page(p.src, i))
		return nil
	}), nothing)
}

func (p plain) tcp() (float64, error) {
	return p.best(copyStreams, func(first, step int) error {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer func() { _ = l.Close() }()
		reader, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			return err
		}
		writer, err := l.Accept()
		if err != nil {
			return errors.Join(err, reader.Close())
		}
		var ends errgroup.Group
		ends.Go(func() error {
			return errors.Join(p.each(func(i int) error { _, err := writer.Write(p.page(p.src, i)); return err })(first, step), writer.Close())
		})
		ends.Go(func() error {
			return errors.Join(p.each(func(i int) error { _, err := io.ReadFull(reader, p.page(p.dst, i)); return err })(first, step), reader.Close())
		})
		return ends.Wait()
	}, nothing)
}

// openDirect makes a file as the store makes its extents.
func openDirect(path string, size int) (*os.File, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT)
	_ = unix.Fallocate(int(file.Fd()), 0, 0, int64(size)) // a write reports a full disk
	return file, nil
}

func (p plain) write(file *os.File) (float64, error) {
	return p.best(diskStreams, p.each(func(i int) error {
		_, err := file.WriteAt(p.page(p.src, i), int64(i*p.size))
		return err
	}), func() error { return unix.Fdatasync(int(file.Fd())) })
}

func (p plain) read(file *os.File) (float64, error) {
	return p.best(diskStreams, p.each(func(i int) error {
		_, err := file.ReadAt(p.page(p.dst, i), int64(i*p.size))
		return err
	}), nothing)
}

// readAndCopy also hashes and copies each page, as a read through the store must.
func (p plain) readAndCopy(file *os.File) (float64, error) {
	return p.best(diskStreams, p.each(func(i int) error {
		_, err := file.ReadAt(p.page(p.src, i), int64(i*p.size))
		_ = xxh3.Hash(p.page(p.src, i))
		copy(p.page(p.dst, i), p.page(p.src, i))
		return err
	}), nothing)
}
