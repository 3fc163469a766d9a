package reqlog

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// stallTimeout is how long a read waits for a store's next batch.
const stallTimeout = 5 * time.Second

var errStalled = errors.New("it does not answer")

// Entry is an entry of the log.
type Entry struct {
	ID ID
	*pb.LogRecord
	// Landmarks is nil unless the query names one id.
	Landmarks *pb.Landmarks
	// Marks is nil unless the query asks for them.
	Marks []byte
}

// Query says what to read.
type Query struct {
	// The period includes the millisecond of To. A zero To is no end.
	From, To    time.Time
	NewestFirst bool
	WithMarks   bool
	// After, if not zero, leaves out the entries up to that one.
	After ID
	// ID, if not zero, is the only entry.
	ID ID
}

// Coverage says how whole a store's part of an answer is.
type Coverage struct {
	// Since is the time before which it has dropped entries, or zero.
	Since time.Time
	Err   error
}

func (q Query) request() *pb.ReadRequest {
	if q.ID != (ID{}) {
		return &pb.ReadRequest{From: q.ID[:], To: append(q.ID[:], 0), WithLandmarks: true}
	}
	from := idAt(q.From)
	to := idAt(q.To.Add(time.Millisecond))
	req := &pb.ReadRequest{From: from[:], NewestFirst: q.NewestFirst, WithMarks: q.WithMarks}
	if bytes.Compare(q.After[:], from[:]) >= 0 {
		req.From = append(q.After[:], 0)
	}
	if !q.To.IsZero() {
		req.To = to[:]
	}
	return req
}

// Read visits the entries of several stores, once each and in order, until visit returns false.
func Read(ctx context.Context, stores []grpc.ClientConnInterface, q Query, visit func(Entry) bool) []Coverage {
	ctx, cancel := context.WithCancel(ctx)
	coverage := make([]Coverage, len(stores))
	feeds := make([]chan []Entry, len(stores))
	heads := make([][]Entry, len(stores))
	for i, store := range stores {
		feeds[i] = make(chan []Entry, 1)
		go func() {
			defer close(feeds[i])
			if err := feed(ctx, store, q.request(), feeds[i], &coverage[i].Since); ctx.Err() == nil {
				coverage[i].Err = err
			}
		}()
	}
	sign := 1
	if q.NewestFirst {
		sign = -1
	}
	for ended := make([]bool, len(stores)); ; {
		var next *Entry
		for i := range heads {
			if len(heads[i]) == 0 && !ended[i] {
				heads[i] = <-feeds[i]
				ended[i] = heads[i] == nil
			}
			if ended[i] {
				continue
			}
			// A count that went to one store and then to another has grown meanwhile.
			if e := &heads[i][0]; next == nil || sign*bytes.Compare(e.ID[:], next.ID[:]) < 0 || e.ID == next.ID && e.Count > next.Count {
				next = e
			}
		}
		if next == nil || !visit(*next) {
			break
		}
		for i := range heads {
			if !ended[i] && heads[i][0].ID == next.ID {
				heads[i] = heads[i][1:]
			}
		}
	}
	cancel()
	for _, f := range feeds {
		for range f {
		}
	}
	return coverage
}

func feed(ctx context.Context, store grpc.ClientConnInterface, req *pb.ReadRequest, out chan<- []Entry, since *time.Time) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	stream, err := pb.NewLogServiceClient(store).Read(ctx, req)
	for err == nil {
		var batch *pb.ReadResponse
		batch, err = stream.Recv()
		if err != nil {
			break
		}
		stall.Stop()
		if id := batch.GetDroppedBefore(); len(id) == len(ID{}) {
			*since = ID(id).Time()
		}
		if entries := decode(batch.GetEntries()); len(entries) > 0 {
			out <- entries
		}
		stall.Reset(stallTimeout)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(context.Cause(ctx), errStalled):
		return errStalled
	}
	return err
}

// decode parses a batch, and leaves out malformed entries.
func decode(batch []*pb.LogEntry) []Entry {
	entries := make([]Entry, 0, len(batch))
	records := make([]pb.LogRecord, len(batch))
	for i, raw := range batch {
		if len(raw.Id) != len(ID{}) || (proto.UnmarshalOptions{Merge: true}).Unmarshal(raw.Record, &records[i]) != nil {
			continue
		}
		e := Entry{ID: ID(raw.Id), LogRecord: &records[i], Marks: raw.Marks}
		if len(raw.Landmarks) > 0 {
			e.Landmarks = new(pb.Landmarks)
			_ = proto.Unmarshal(raw.Landmarks, e.Landmarks) // whoever uses the keys checks them
		}
		entries = append(entries, e)
	}
	return entries
}
