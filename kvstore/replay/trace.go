// Package replay runs a trace of requests through the store's own matching and
// eviction, without payloads.
package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
)

// maxLineBytes holds a prompt of 16 million tokens in 16-token blocks.
const maxLineBytes = 32 << 20

// maxMilliseconds keeps times, in nanoseconds, within 63 bits.
const maxMilliseconds = 8e12

// maxKeepSeconds is the longest hint that a store takes.
const maxKeepSeconds = 30 * 24 * 60 * 60

// Trace is requests, in the order of their lines.
type Trace struct {
	PageSize int
	requests []request
	// tokens counts all prompt tokens, and repeated those in pages seen before.
	tokens, repeated int64
	pages            int
}

type request struct {
	tokens, output int
	// session is empty if the trace names no conversations.
	session string
	// at is its time in nanoseconds, and endsTurn says that its reply called no tool.
	at       int64
	endsTurn bool
	// keep is how long a hint asks that the prompt stay cached, or zero.
	keep time.Duration
	// pages numbers each whole page by its first appearance in the trace.
	pages []int32
}

// link is a page: a block, after the page before it.
type link struct {
	parent int32
	block  uint64
}

// Read reads a trace in Mooncake's format, whose blocks have pageSize tokens.
func Read(r io.Reader, pageSize int) (*Trace, error) {
	t := &Trace{PageSize: pageSize}
	pages := map[link]int32{}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLineBytes)
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		req, blocks, err := parse(line, pageSize)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		req.pages = make([]int32, len(blocks))
		parent := int32(0)
		for i, block := range blocks {
			id, seen := pages[link{parent, uint64(block)}]
			if seen {
				t.repeated += int64(pageSize)
			} else {
				id = int32(len(pages) + 1)
				pages[link{parent, uint64(block)}] = id
			}
			req.pages[i], parent = id, id
		}
		t.requests = append(t.requests, req)
		t.tokens += int64(req.tokens)
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is over %d MiB", number, maxLineBytes>>20)
	case err != nil:
		return nil, fmt.Errorf("line %d: %w", number, err)
	case t.tokens == 0:
		return nil, errors.New("it has no prompt tokens")
	}
	t.pages = len(pages)
	return t, nil
}

// blockID is a signed or unsigned 64-bit integer, as hashes are.
type blockID uint64

func (b *blockID) UnmarshalJSON(text []byte) error {
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	n, err := strconv.ParseUint(string(digits), 10, 64)
	*b = blockID(n)
	if negative {
		*b = -*b
	}
	if err != nil {
		return fmt.Errorf("hash_ids must hold 64-bit integers, not %.30s", text)
	}
	return nil
}

// parse returns a request without its pages, and its whole blocks.
func parse(line []byte, pageSize int) (r request, blocks []blockID, err error) {
	var fields struct {
		Length *float64  `json:"input_length"`
		Blocks []blockID `json:"hash_ids"`
		// These only refine the result, so a value of another type is left out.
		Timestamp, Stop any
		Session         json.RawMessage
		Output          any `json:"output_length"`
		Keep            any `json:"keep_seconds"`
	}
	if err := json.Unmarshal(line, &fields); err != nil {
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			return r, nil, fmt.Errorf("%s can't be a JSON %s", cmp.Or(wrong.Field, "a request"), wrong.Value)
		}
		return r, nil, fmt.Errorf("%w; each line must be one JSON object, uncompressed unless the file's name ends in .xz", err)
	}
	if fields.Length == nil || *fields.Length != float64(uint32(*fields.Length)) || fields.Blocks == nil {
		return r, nil, errors.New("a request needs hash_ids, and a whole input_length of 0 or more")
	}
	tokens := int(*fields.Length)
	blocks = fields.Blocks
	if ms, ok := fields.Timestamp.(float64); ok && 0 <= ms && ms < maxMilliseconds {
		// A load test's one-token reply ends by its length, whatever the original did.
		stop, _ := fields.Stop.(string)
		r.at, r.endsTurn = int64(ms*1e6), strings.EqualFold(stop, "end_turn") && fields.Output != 1.0
		if seconds, ok := fields.Keep.(float64); ok && seconds > 0 {
			r.keep = time.Duration(min(seconds, maxKeepSeconds) * float64(time.Second))
		}
	}
	if output, ok := fields.Output.(float64); ok {
		r.output = int(min(max(output, 0), math.MaxInt32))
	}
	r.tokens = tokens
	if string(fields.Session) != "null" {
		r.session = string(fields.Session)
	}
	if whole := tokens / pageSize; len(blocks) == whole || len(blocks) == whole+1 && tokens%pageSize != 0 {
		return r, blocks[:whole], nil
	}
	return r, nil, fmt.Errorf("%d tokens have %d hash_ids, which does not fit blocks of %d; give the trace's block size as --page-size",
		tokens, len(blocks), pageSize)
}
