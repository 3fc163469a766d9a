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
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/kvstore"
)

// maxLineBytes holds a prompt of 16 million tokens in 16-token blocks.
const maxLineBytes = 32 << 20

// maxMilliseconds keeps times, in nanoseconds, within 63 bits.
const maxMilliseconds = 8e12

// maxKeepSeconds is the longest hint that a store takes.
const maxKeepSeconds = 30 * 24 * 60 * 60

// link is a page: a block, after the page before it. The parent of a first page is below zero, and stands for its model.
type link struct {
	parent int
	block  blockID
}

// reader builds a trace from its lines.
type reader struct {
	trace *Trace
	// pageSize is for lines that name none.
	pageSize int
	pages    map[link]int
	models   map[Model]int
}

// Read reads a trace in Mooncake's format. Its blocks have pageSize tokens, unless Terrace recorded it.
func Read(r io.Reader, pageSize int) (*Trace, error) {
	t := &Trace{Quotas: map[int]Quota{}}
	building := reader{trace: t, pageSize: pageSize, pages: map[link]int{}, models: map[Model]int{}}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLineBytes)
	number := 1
	for ; lines.Scan(); number++ {
		text := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		if err := building.add(text); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, fmt.Errorf("line %d is over %d MiB", number, maxLineBytes>>20)
	case err != nil:
		return nil, fmt.Errorf("line %d: %w", number, err)
	case t.Totals().Tokens == 0:
		return nil, errors.New("it has no prompt tokens")
	}
	return t, nil
}

func (b *reader) add(text []byte) error {
	l, err := parse(text)
	if err != nil {
		return err
	}
	model := Model{PageSize: b.pageSize}
	if l.Record != nil {
		model = l.Record.model()
	}
	r, blocks, err := l.request(model.PageSize)
	if err != nil {
		return err
	}
	if l.Record != nil {
		l.Record.apply(b.trace, &r)
		blocks = append(blocks, l.Record.ReplyIDs...)
	}
	if _, known := b.models[model]; !known {
		b.models[model] = len(b.trace.Models)
		b.trace.Models = append(b.trace.Models, model)
	}
	r.Model = b.models[model]
	b.number(&r, blocks)
	b.trace.Append(r)
	return nil
}

// number finds the pages that a request shares, and numbers the others as Append will.
func (b *reader) number(r *Request, blocks []blockID) {
	r.Pages = len(blocks)
	parent := -1 - r.Model
	for _, block := range blocks {
		number, seen := b.pages[link{parent, block}]
		if !seen {
			break
		}
		parent = number
		r.Shared++
	}
	earlier := b.trace.requests
	r.From = sort.Search(len(earlier), func(i int) bool { return earlier[i].before >= parent }) - 1
	for _, block := range blocks[r.Shared:] {
		number := len(b.pages) + 1
		b.pages[link{parent, block}] = number
		parent = number
	}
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

// line is a line's fields.
type line struct {
	Length *float64  `json:"input_length"`
	Blocks []blockID `json:"hash_ids"`
	Record *record   `json:"terrace_record"`
	// These only refine the result, so a value of another type is left out.
	Timestamp, Stop any
	Session         json.RawMessage
	Output          any `json:"output_length"`
	Keep            any `json:"keep_seconds"`
}

func parse(text []byte) (l line, err error) {
	if err := json.Unmarshal(text, &l); err != nil {
		if wrong := (*json.UnmarshalTypeError)(nil); errors.As(err, &wrong) {
			return l, fmt.Errorf("%s can't be a JSON %s", cmp.Or(wrong.Field, "a request"), wrong.Value)
		}
		return l, fmt.Errorf("%w; each line must be one JSON object, uncompressed unless the file's name ends in .xz", err)
	}
	if l.Length == nil || *l.Length != float64(uint32(*l.Length)) || l.Blocks == nil {
		return l, errors.New("a request needs hash_ids, and a whole input_length of 0 or more")
	}
	if l.Record != nil {
		return l, l.Record.check(int(*l.Length))
	}
	return l, nil
}

// request returns a request without its pages, and its prompt's whole blocks.
func (l line) request(pageSize int) (r Request, blocks []blockID, err error) {
	r.Tokens = int(*l.Length)
	whole := r.Tokens / pageSize
	endsInPart := len(l.Blocks) == whole+1 && r.Tokens%pageSize != 0
	if len(l.Blocks) != whole && !endsInPart {
		return r, nil, fmt.Errorf("%d tokens have %d hash_ids, which does not fit blocks of %d; give the trace's block size as --page-size",
			r.Tokens, len(l.Blocks), pageSize)
	}
	r.Reusable = whole
	if ms, ok := l.Timestamp.(float64); ok && 0 <= ms && ms < maxMilliseconds {
		r.At = time.Duration(ms * 1e6)
		// A load test's one-token reply ends by its length, whatever the original did.
		stop, _ := l.Stop.(string)
		r.EndsTurn = strings.EqualFold(stop, "end_turn") && (l.Output != 1.0 || l.Record != nil)
		if seconds, ok := l.Keep.(float64); ok && seconds > 0 {
			r.Hints = []kvstore.HintedPrefix{{Pages: whole, For: time.Duration(min(seconds, maxKeepSeconds) * float64(time.Second))}}
		}
	}
	if output, ok := l.Output.(float64); ok {
		r.Output = int(min(max(output, 0), math.MaxInt32))
	}
	if string(l.Session) != "null" {
		r.Session = string(l.Session)
	}
	return r, l.Blocks[:whole], nil
}
