package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/kvstore"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const maxPinSeconds = 30 * 24 * 60 * 60

// PinRequest asks the stores to keep a prefix. The tenant is that of a body.
type PinRequest struct {
	Target
	Tenant  string  `json:"tenant,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Pinned says what is kept. Pages that are only on a device cannot be.
type Pinned struct {
	Key string `json:"key"`
	Kind
	Pages       int       `json:"pages"`
	WindowPages int       `json:"window_pages"`
	Bytes       uint64    `json:"bytes"`
	Until       time.Time `json:"until"`
	// Snapshot is set if the window is a snapshot of recurrent state.
	Snapshot bool `json:"snapshot,omitempty"`
	// Unstored counts the prefix's pages that no store has.
	Unstored int `json:"missing_pages"`
	Partial
}

// Pin pins a prefix's full pages, and its last whole window or state snapshot.
func (pool Pool) Pin(ctx context.Context, q PinRequest) (Pinned, error) {
	if !(q.Seconds >= 1 && q.Seconds <= maxPinSeconds) {
		return Pinned{}, invalid("a pin lasts from a second to 30 days")
	}
	pool = pool.stores()
	c, err := pool.follow(ctx, q.Target)
	if err != nil {
		return Pinned{}, err
	}
	prefix := c.describe()
	ids := make([][]byte, len(pool))
	out := Pinned{Key: prefix.Key, Kind: prefix.Kind, Until: time.Now().Add(time.Duration(q.Seconds * float64(time.Second))).Truncate(time.Second)}
	take := func(s *chainPage, part func(*pb.Link) *pb.PageInfo) (pages int) {
		var size uint64
		for p, link := range s.links {
			if page := part(link); held(page) {
				ids[p] = append(ids[p], page.Id...)
				pages = 1
				size = page.Size
				out.Snapshot = out.Snapshot || page.GetKind().GetModel().GetPool() == kvstore.StatePool
			}
		}
		out.Bytes += size
		return pages
	}
	for _, s := range c.path {
		out.Pages += take(s, (*pb.Link).GetPage)
	}
	if ends := c.windows(); len(ends) > 0 {
		_, page := c.first()
		end := ends[len(ends)-1]
		for _, s := range c.path[max(end-int(page.GetKind().GetModel().GetWindowPages()), 0):end] {
			out.WindowPages += take(s, (*pb.Link).GetWindow)
		}
	}
	refusals := make([]error, len(pool))
	pool.ask(ctx, func(ctx context.Context, i int, p *Process) error {
		if len(ids[i]) == 0 {
			return nil
		}
		r, err := pb.NewStoreServiceClient(p.Conn).Pin(ctx, &pb.PinRequest{Ids: ids[i], Milliseconds: uint64(q.Seconds * 1000)})
		if status.Code(err) == codes.ResourceExhausted {
			refusals[i] = fmt.Errorf("%s pinned nothing: %w", p.Name, statusMessage(err))
			err = nil
		} else if asked := len(ids[i]) / len(kvstore.ID{}); err == nil && int(r.Pages) < asked {
			refusals[i] = fmt.Errorf("%s pinned only %d of its %d pages, since the others left it meanwhile", p.Name, r.Pages, asked)
		}
		return err
	})
	out.Unstored = prefix.Pages - out.Pages
	out.Partial = pool.Partial()
	if errors.Join(refusals...) != nil {
		return out, kindError{ErrRefused, errors.Join(refusals...).Error()}
	}
	return out, nil
}
