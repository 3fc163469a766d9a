package kvstore

import (
	"context"
	"fmt"
	"time"

	terracev1 "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// MaxHintedPrefixes is the most prefixes in one Hint.
const MaxHintedPrefixes = 64

// Hint says that prefixes of one chain of pages will be used again.
type Hint struct {
	// Full and Window are as for LookupWindowed. Window is nil without a window group.
	Full, Window []Key
	HintTerms
}

// HintTerms is all of a Hint but its keys.
type HintTerms struct {
	// Tenant is whose share the pages count toward.
	Tenant      string
	Prefixes    []HintedPrefix
	WindowPages int
	// Coming is nil, or has an entry for each key of Full and then of Window. It marks the pages
	// that are about to be written, with the sizes below. Other absent pages are left out.
	Coming                     []bool
	PageBytes, WindowPageBytes int64
}

// HintedPrefix is so many leading pages, with the window at their end.
type HintedPrefix struct {
	Pages int
	For   time.Duration
}

// Keep makes the store evict a hint's pages after all others, until their time is up or the
// store stops. It never shortens an earlier hint. Unlike a pin, a hint never keeps a page out.
//
// A hint is granted as far as it fits its tenant's share, in which it displaces that tenant's
// oldest hints. The result says which pages are kept, with those of Window last.
func (c *Client) Keep(ctx context.Context, h Hint) (kept []bool, err error) {
	request := h.Request()
	err = c.control(ctx, func(ctx context.Context) error {
		r, err := c.rpc.Keep(ctx, request)
		kept = r.GetKept()
		if err == nil && len(kept) != h.Answers() {
			return fmt.Errorf("a hint of %d pages got %d answers", h.Answers(), len(kept))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return kept, nil
}

// Request returns the hint as the store's protocol has it.
func (h Hint) Request() *terracev1.KeepRequest {
	request := &terracev1.KeepRequest{
		Tenant:          h.Tenant,
		Keys:            joinKeys(h.Full),
		WindowKeys:      joinKeys(h.Window),
		WindowPages:     uint32(h.WindowPages),
		Coming:          h.Coming,
		PageBytes:       uint64(h.PageBytes),
		WindowPageBytes: uint64(h.WindowPageBytes),
	}
	for _, p := range h.Prefixes {
		request.Prefixes = append(request.Prefixes, &terracev1.KeptPrefix{Pages: uint32(p.Pages), Milliseconds: uint64(p.For.Milliseconds())})
	}
	return request
}

// Answers is the length of a store's answer to the hint.
func (h Hint) Answers() int {
	if h.WindowPages > 0 {
		return 2 * len(h.Full)
	}
	return len(h.Full)
}

// Granted returns the longest usable prefix, in pages, that some stores keep between them.
// Each answer is one store's, and is nil if that store failed.
func (h Hint) Granted(answers ...[]bool) int {
	tiers := make([]Tier, h.Answers())
	for _, kept := range answers {
		for i := range min(len(kept), len(tiers)) {
			if kept[i] {
				tiers[i] = RAM // Match asks only whether a page has a tier
			}
		}
	}
	_, usable := Match(tiers[:len(h.Full)], tiers[len(h.Full):], h.WindowPages)
	return usable
}
