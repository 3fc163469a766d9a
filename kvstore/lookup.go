package kvstore

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	terracev1 "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// keysPerCall keeps a message at 1 MiB, so that each has time to arrive.
const keysPerCall = 1 << 15

// Presence is what the store knows of a key.
type Presence struct {
	// Tier is the fastest tier that has the page, or None.
	Tier Tier
	// Evicted says that the page is absent and the store remembers dropping it.
	Evicted bool
	// Continued says that a full page in the store names this key as its parent.
	Continued bool
}

// Lookup says where each page is, and marks those it finds as used. Keys come
// root first. There is a result for every key, also with an error.
func (c *Client) Lookup(ctx context.Context, keys []Key) ([]Presence, error) {
	found := make([]Presence, len(keys))
	return found, c.call(ctx, func(ctx context.Context, _ *session) error {
		// The root goes last, to be the most recently used.
		for end := len(keys); end > 0; end -= keysPerCall {
			start := max(0, end-keysPerCall)
			if err := c.lookup(ctx, &terracev1.LookupRequest{Keys: joinKeys(keys[start:end])}, found[start:end]); err != nil {
				return err
			}
		}
		return nil
	})
}

// LookupWindowed is Lookup for a prefix that has a window page beside each full
// page, and needs the last windowPages of them. The answers for window follow
// those for full. The store keeps the windows that the prefix may need again,
// and evicts its others first. Window pages must name their Parent to be found.
func (c *Client) LookupWindowed(ctx context.Context, full, window []Key, windowPages int) ([]Presence, error) {
	found := make([]Presence, len(full)+len(window))
	if len(window) != len(full) || windowPages < 0 {
		return found, fmt.Errorf("got %d full keys, %d window keys and a window of %d pages", len(full), len(window), windowPages)
	}
	request := &terracev1.LookupRequest{Keys: joinKeys(full), WindowKeys: joinKeys(window), WindowPages: uint32(min(windowPages, len(full)))}
	return found, c.call(ctx, func(ctx context.Context, _ *session) error { return c.lookup(ctx, request, found) })
}

func (c *Client) lookup(ctx context.Context, request *terracev1.LookupRequest, found []Presence) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	r, err := c.rpc.Lookup(ctx, request, grpc.MaxCallRecvMsgSize(1<<20+4*len(found)))
	if err != nil {
		return err
	}
	if n := len(found); len(r.Tiers) != n || len(r.Evicted) != n || len(r.Continued) != n {
		return fmt.Errorf("lookup of %d keys got the wrong number of answers", n)
	}
	for i := range found {
		found[i] = Presence{Tier: Tier(r.Tiers[i]), Evicted: r.Evicted[i], Continued: r.Continued[i]}
	}
	return nil
}

func joinKeys(keys []Key) []byte {
	b := make([]byte, 0, len(keys)*len(Key{}))
	for i := range keys {
		b = append(b, keys[i][:]...)
	}
	return b
}
