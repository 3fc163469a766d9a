package kvstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	terracev1 "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// Lease makes the store keep a copy of each page, in RAM or on disk, whether it
// is written yet or not. It returns once the lease is in force. The lease lasts
// until ctx ends, the client or the store stops, or 30 minutes have passed.
func (c *Client) Lease(ctx context.Context, keys []Key) error {
	leaseCtx, end := context.WithCancel(ctx)
	err := c.call(ctx, func(callCtx context.Context, _ *session) error {
		defer context.AfterFunc(callCtx, end)()
		for part := range slices.Chunk(keys, keysPerCall) {
			if err := c.lease(leaseCtx, end, part); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(keys) == 0 {
		end()
	}
	return err
}

func (c *Client) lease(ctx context.Context, end context.CancelFunc, keys []Key) error {
	timer := time.AfterFunc(stallTimeout, end)
	stream, err := c.rpc.Lease(ctx, &terracev1.LeaseRequest{Keys: joinKeys(keys)})
	if err == nil {
		_, err = stream.Recv()
	}
	if !timer.Stop() {
		return errors.New("lease timed out")
	}
	if err == nil {
		go func() { // frees the stream if the store ends it first
			_, _ = stream.Recv()
			end()
		}()
	}
	return err
}

// Pin makes the store keep a copy of each page that it has, and of those before it,
// for up to 30 days and through restarts. It returns how many of keys the store has.
// It never shortens a pin, but a time of zero ends those of exactly these keys.
//
// Pins hold at most half of the store's larger tier, and half of its RAM in pages
// that the disk lacks. Past that, Pin fails and pins nothing.
func (c *Client) Pin(ctx context.Context, keys []Key, limit time.Duration) (pages int, err error) {
	if limit < 0 {
		return 0, fmt.Errorf("a pin cannot last %s", limit)
	}
	request := &terracev1.PinRequest{Keys: joinKeys(keys), Milliseconds: (uint64(limit) + 1e6 - 1) / 1e6}
	err = c.control(ctx, func(ctx context.Context) error {
		r, err := c.rpc.Pin(ctx, request)
		pages = int(r.GetPages())
		return err
	})
	return pages, err
}

// Demote says that pages are not expected soon, as when an agent has finished its
// turn. They count as last used three minutes ago, until the next Lookup.
func (c *Client) Demote(ctx context.Context, keys []Key) error {
	return c.control(ctx, func(ctx context.Context) error {
		_, err := c.rpc.Demote(ctx, &terracev1.DemoteRequest{Keys: joinKeys(keys)})
		return err
	})
}

// control makes a call that a sound store may refuse, or be too old to know.
func (c *Client) control(ctx context.Context, f func(context.Context) error) error {
	var refusal error
	err := c.call(ctx, func(ctx context.Context, _ *session) error {
		ctx, cancel := context.WithTimeout(ctx, stallTimeout)
		defer cancel()
		switch err := f(ctx); status.Code(err) {
		case codes.InvalidArgument, codes.ResourceExhausted, codes.Unimplemented:
			refusal = fmt.Errorf("store %s: %s", c.addr, status.Convert(err).Message())
			return nil
		default:
			return err
		}
	})
	if err != nil {
		return err
	}
	return refusal
}
