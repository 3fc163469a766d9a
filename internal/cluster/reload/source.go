package reload

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
)

const maxFileBytes = 64 << 20

// snapshot is the content of each file, or why one could not be read.
type snapshot struct {
	contents [][]byte
	err      error
}

func (s snapshot) equal(other snapshot) bool {
	if s.err != nil || other.err != nil {
		return fmt.Sprint(s.err) == fmt.Sprint(other.err)
	}
	return slices.EqualFunc(s.contents, other.contents, bytes.Equal)
}

// source reads a set of files.
type source struct {
	paths []string
	// piped has the content of those that were pipes at start, which can be read only once.
	piped map[string][]byte
}

func newSource(paths []string) (source, error) {
	s := source{paths: paths, piped: map[string][]byte{}}
	for _, path := range paths {
		_, done := s.piped[path]
		if done || !isPipe(path) {
			continue
		}
		content, err := readFile(path)
		if err != nil {
			return source{}, err
		}
		s.piped[path] = content
	}
	return s, nil
}

func (s source) read() snapshot {
	contents := make([][]byte, len(s.paths))
	for i, path := range s.paths {
		var err error
		content, piped := s.piped[path]
		switch {
		case piped:
		case isPipe(path): // opening it could wait for ever
			err = fmt.Errorf("%s is no longer a plain file", path)
		default:
			content, err = readFile(path)
		}
		if err != nil {
			return snapshot{err: err}
		}
		contents[i] = content
	}
	return snapshot{contents: contents}
}

// isPipe is also true of a terminal and of other devices.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileBytes>>20)
	}
	return content, err
}
