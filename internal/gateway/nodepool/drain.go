package nodepool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// ErrNoSuchNode is wrapped by Drain when the name fits no node, or several.
var ErrNoSuchNode = errors.New("cannot drain")

// Drain makes a node, given by name or address, refuse new work from every gateway,
// or with undo take it again. After grace, its requests move to other nodes.
func (r *roster) Drain(ctx context.Context, node string, grace time.Duration, undo bool) (Status, error) {
	named := slices.DeleteFunc(r.Statuses(), func(s Status) bool { return s.Name != node && s.Address != node })
	switch {
	case len(named) == 0:
		return Status{}, fmt.Errorf("%w: the pool has no %.200q, and terrace nodes lists what it has", ErrNoSuchNode, node)
	case len(named) > 1:
		return Status{}, fmt.Errorf("%w: %d are called %q, so give an address", ErrNoSuchNode, len(named), node)
	case named[0].Role == Store:
		return Status{}, fmt.Errorf("%w: %s is a store, which saves its pages when it is stopped", ErrNoSuchNode, node)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*beatTimeout)
	defer cancel()
	if _, err := pb.NewNodeServiceClient(named[0].conn).Drain(ctx, &pb.DrainRequest{Milliseconds: uint64(grace.Milliseconds()), Undo: undo}); err != nil {
		return Status{}, fmt.Errorf("%s: %w", named[0].Name, statusMessage(err))
	}
	return named[0], nil
}
