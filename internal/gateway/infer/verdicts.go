package infer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"io"
	"sync"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/fair"
)

// An agent sends the same tools every turn, and compiling their schemas only to check them is slow.
// So what a check found is remembered. It is for all of a request's schemas together, since they share
// a grammar's limits. Tenants share no verdicts, or one could tell from the time what another has sent.

// verdictBytes bounds the verdicts, each of which takes about verdictOverhead and a byte for each tool.
const verdictBytes, verdictOverhead = 2 << 20, 256

var verdicts = struct {
	sync.Mutex
	*fair.Cache[verdictKey, []bool]
}{Cache: fair.New[verdictKey, []bool](verdictBytes, nil)}

// verdictKey is a hash of all that a check depends on.
type verdictKey [sha256.Size]byte

// remembered returns what check did for the same tenant and key, or else runs it. The result must not be changed.
// A refusal is not remembered, since its client does not come back with it every turn.
func remembered(ctx context.Context, tenant string, key verdictKey, check func() ([]bool, error)) (verdict []bool, err error) {
	verdicts.Lock()
	verdict, found := verdicts.Get(tenant, key)
	verdicts.Unlock()
	if found {
		return verdict, nil
	}
	err = whileCompiling(ctx, func() error {
		verdict, err = check()
		return err
	})
	if err != nil {
		return nil, err
	}
	verdicts.Lock()
	defer verdicts.Unlock()
	verdicts.Add(tenant, key, verdict, verdictOverhead+len(verdict))
	return verdict, nil
}

// newVerdictKey takes the name of a check, and its inputs. format may be nil.
func newVerdictKey(check string, tools Tools, notation parse.Notation, format *Format) (key verdictKey) {
	h := &verdictHash{Hash: sha256.New()}
	h.text(check)
	h.number(int(notation))
	h.format(format)
	for _, tool := range tools.All {
		h.text(tool.Name)
		h.flags(tools.mayCall(tool.Name), tool.Strict, tool.StrictIfPossible)
		h.bytes(tool.Schema)
		h.format(tool.Input)
	}
	h.Sum(key[:0])
	return key
}

// verdictHash writes each value with its length, so that no two lists of values have the same bytes.
type verdictHash struct {
	hash.Hash
	scratch [binary.MaxVarintLen64]byte
}

func (h *verdictHash) number(n int) { _, _ = h.Write(binary.AppendVarint(h.scratch[:0], int64(n))) }

func (h *verdictHash) flags(flags ...bool) {
	bits := 0
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	h.number(bits)
}

func (h *verdictHash) bytes(b []byte) {
	h.number(len(b))
	_, _ = h.Write(b)
}

func (h *verdictHash) text(s string) {
	h.number(len(s))
	_, _ = io.WriteString(h, s)
}

func (h *verdictHash) format(f *Format) {
	h.flags(f != nil, f != nil && f.Strict)
	if f == nil {
		return
	}
	h.number(int(f.Syntax))
	h.bytes(f.Schema)
	h.text(f.Source)
	h.number(len(f.Choices))
	for _, choice := range f.Choices {
		h.text(choice)
	}
}
