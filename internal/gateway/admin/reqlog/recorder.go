package reqlog

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	// maxQueued is how many entries wait while no store takes them.
	maxQueued = 1 << 16
	perCall   = 2048
	// Each call costs the store a sync. A request's record is sent within minGap, and the rest within tick.
	minGap, tick = 100 * time.Millisecond, 2 * time.Second
	callTimeout  = 3 * time.Second
	// A pool that changes gets a new sample this often, and one that does not every minute.
	sampleStep = 15 * time.Second
)

// Recorder sends a gateway's records to one of the stores. No request waits for it.
type Recorder struct {
	pool        *nodepool.Pool
	credentials link.Credentials
	marker      *Marker
	dropped     prometheus.Counter
	wake        chan struct{}
	stop        context.CancelFunc
	running     sync.WaitGroup

	mu      sync.Mutex
	queue   []*pb.LogEntry
	tallies map[tallyKey]*tally

	// sending is a lock that a context can interrupt. Flush holds it, and it guards the fields below.
	sending  chan struct{}
	address  string
	conn     *grpc.ClientConn // its own, which outlasts the pool's at shutdown
	launched map[uint64]bool
	sampleID ID
	sample   *pb.Sample
	engines  enginePages
	warn     rate.Sometimes
}

type tallyKey struct {
	route  string
	status int
	minute int64
}

type tally struct {
	id          ID
	count, sent uint32
}

// NewRecorder starts a recorder, which must be closed. The registry may be nil.
func NewRecorder(pool *nodepool.Pool, credentials link.Credentials, registry prometheus.Registerer) *Recorder {
	ctx, stop := context.WithCancel(context.Background())
	r := &Recorder{
		pool:        pool,
		credentials: credentials,
		marker:      NewMarker(),
		stop:        stop,
		wake:        make(chan struct{}, 1),
		sending:     make(chan struct{}, 1),
		tallies:     map[tallyKey]*tally{},
		warn:        rate.Sometimes{Interval: time.Minute},
		dropped: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "terrace_gateway_log_dropped_total", Help: "Entries of the request log that no store took in time.",
		}),
	}
	r.running.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-r.wake:
			case <-time.After(tick):
			}
			if err := r.Flush(ctx); err != nil && ctx.Err() == nil {
				r.warn.Do(func() { slog.Warn("no store takes the request log, so its entries wait", "cause", err) })
			}
			select {
			case <-ctx.Done():
			case <-time.After(minGap):
			}
		}
	})
	return r
}

// Close sends what is left, for as long as ctx allows.
func (r *Recorder) Close(ctx context.Context) {
	r.stop()
	if err := r.Flush(ctx); err != nil {
		slog.Warn("stopping with entries of the request log unsent", "cause", err)
	}
	r.running.Wait()
	if r.conn != nil {
		_ = r.conn.Close()
	}
}

// Name cuts a node's or a model's name to what a record has room for.
func Name(node string) string { return strings.ToValidUTF8(node[:min(len(node), 256)], "") }

func entry(id ID, record *pb.LogRecord, landmarks *pb.Landmarks) *pb.LogEntry {
	e := &pb.LogEntry{Id: id[:]}
	e.Record, _ = proto.Marshal(record) // its text has been through the protocol, or checked, before
	e.Landmarks, _ = proto.Marshal(landmarks)
	return e
}

// Add logs a request, with the footprints of its sequences. Its landmarks may be nil.
func (r *Recorder) Add(id ID, record *pb.LogRecord, landmarks *pb.Landmarks, sequences ...Sequence) {
	var marks []byte
	record.Footprints, marks = r.marker.Footprints(sequences)
	e := entry(id, record, landmarks)
	e.Marks = marks
	r.push(e)
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *Recorder) push(entries ...*pb.LogEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(len(entries), max(maxQueued-len(r.queue), 0))
	r.queue = append(r.queue, entries[:n]...)
	r.dropped.Add(float64(len(entries) - n))
}

// Count logs a request of which only the number matters. Those of a minute share
// an entry, so neither probes nor strangers can crowd the others out of the log.
func (r *Recorder) Count(route string, status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := tallyKey{route, status, time.Now().Unix() / 60}
	if r.tallies[key] == nil {
		r.tallies[key] = &tally{id: NewID()}
	}
	r.tallies[key].count++
}

func (r *Recorder) takeTallies() (entries []*pb.LogEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, t := range r.tallies {
		if t.count > t.sent {
			t.sent = t.count
			entries = append(entries, entry(t.id, &pb.LogRecord{Route: key.route, Status: uint32(key.status), Count: t.count}, nil))
		}
		if key.minute != time.Now().Unix()/60 {
			delete(r.tallies, key)
		}
	}
	return entries
}

// observe returns entries for the nodes that are new, and for the pool if that has changed.
func (r *Recorder) observe(members []nodepool.Status) (entries []*pb.LogEntry) {
	launched := map[uint64]bool{}
	for _, m := range members {
		life := m.About().GetLife()
		started := m.About().GetStartedUnixMillis()
		launched[life] = true
		if started != 0 && !r.launched[life] {
			id := idAt(time.UnixMilli(started)) // the same from every gateway
			binary.BigEndian.PutUint64(id[8:], life)
			entries = append(entries, entry(id, &pb.LogRecord{Launch: Name(m.Name)}, nil))
		}
	}
	r.launched = launched
	now := sample(members, &r.engines)
	age := time.Since(r.sampleID.Time())
	if now == nil || age < time.Minute && proto.Equal(now, r.sample) {
		return entries
	}
	r.sample = now
	if age >= sampleStep {
		r.sampleID = NewID()
	}
	entries = append(entries, entry(r.sampleID, &pb.LogRecord{Sample: now}, nil))
	return entries
}

// Flush sends all that has been logged so far.
func (r *Recorder) Flush(ctx context.Context) error {
	select {
	case r.sending <- struct{}{}:
		defer func() { <-r.sending }()
	case <-ctx.Done():
		return ctx.Err()
	}
	members := r.pool.Statuses()
	stores := slices.DeleteFunc(slices.Clone(members), func(m nodepool.Status) bool { return m.Role != nodepool.Store })
	r.engines.refresh(ctx, members)
	r.push(append(r.observe(members), r.takeTallies()...)...)
	r.mu.Lock()
	waiting := slices.Clone(r.queue)
	r.mu.Unlock()
	for entries := range slices.Chunk(waiting, perCall) {
		if err := r.send(ctx, stores, entries); err != nil {
			return err
		}
		r.forget(len(entries))
	}
	return nil
}

func (r *Recorder) forget(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = slices.Delete(r.queue, 0, n)
}

// send appends the entries to one store's log, trying the store that it used last first.
// It is not an error if no store keeps a log.
func (r *Recorder) send(ctx context.Context, stores []nodepool.Status, entries []*pb.LogEntry) (failure error) {
	if len(stores) == 0 && r.address != "" {
		return errors.New("every store has left the pool")
	}
	rand.Shuffle(len(stores), func(i, j int) { stores[i], stores[j] = stores[j], stores[i] })
	if at := slices.IndexFunc(stores, func(s nodepool.Status) bool { return s.Address == r.address }); at > 0 {
		stores[0], stores[at] = stores[at], stores[0]
	}
	for _, store := range stores {
		if store.State == nodepool.Down {
			failure = errors.New(store.Name + ": " + store.Reason)
			continue
		}
		switch err := r.call(ctx, store.Address, entries); status.Code(err) {
		case codes.OK:
			return nil
		case codes.FailedPrecondition: // the store keeps no log
		default:
			failure = errors.New(store.Name + ": " + status.Convert(err).Message())
		}
	}
	return failure
}

func (r *Recorder) call(ctx context.Context, address string, entries []*pb.LogEntry) error {
	if address != r.address {
		conn, err := r.credentials.Dial(address)
		if err != nil {
			return err
		}
		if r.conn != nil {
			_ = r.conn.Close()
		}
		r.address, r.conn = address, conn
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := pb.NewLogServiceClient(r.conn).Append(ctx, &pb.AppendRequest{Entries: entries}, grpc.WaitForReady(true))
	return err
}
