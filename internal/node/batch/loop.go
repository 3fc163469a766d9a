package batch

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/prompt/grammar"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/devicetier"
	"github.com/terrace-kv/terrace/kvstore/peers"
	"github.com/terrace-kv/terrace/transfer"
	"github.com/terrace-kv/terrace/transfer/device"
)

// warmBytes is the most host memory that a new loop touches ahead of need.
const warmBytes = 512 << 20

// Errors that a caller may retry elsewhere.
var (
	ErrBusy   = share.ErrFull
	ErrClosed = redact.Errorf("the node is stopping")
)

// Config describes a loop.
type Config struct {
	Runner engine.Runner
	Device device.Device
	Layout engine.Layout
	// Blocks is the size of the device tier. A sequence of Context tokens must fit.
	Blocks         int
	Context, Vocab int
	Limits         Limits
	Speculation    Speculation
	// Unshared makes each stream read a common prefix by itself.
	Unshared bool
	// Unrepeatable is set if the runner's program is not Repeatable, so no step is queued ahead.
	Unrepeatable bool
	// Namespace lacks the group, tenant and salt.
	Namespace kvstore.Namespace
	// ServedName is the model's name for gateways, and ModelName as much of it as pages carry.
	ServedName, ModelName string
	Store                 peers.Store
	// Peer returns the client of another host's store. If it is nil, there are none.
	Peer func(address string) (peers.Store, error)
	// Tokenizer is called for the first job that has a grammar. If it is nil, such
	// jobs are refused.
	Tokenizer func() (*tokenizer.Tokenizer, error)
	// Watchdog, if not zero, is the longest that a step may take.
	Watchdog time.Duration
	Metrics  prometheus.Registerer
}

// pipeline returns the runner, if steps can be queued ahead on it.
func (c Config) pipeline() (engine.Pipeline, bool) {
	p, ok := c.Runner.(engine.Pipeline)
	return p, ok && !c.Unrepeatable
}

// Loop serves requests on one engine.
type Loop struct {
	config        Config
	model         kvstore.Model
	kv            device.Buffer
	loads, stores device.Stream
	// copies is for tails, which so never wait behind a long load.
	copies  device.Stream
	metrics *metrics

	vocabulary struct {
		sync.Mutex
		loaded *grammar.Vocabulary // nil until a grammar has needed it
	}

	stepWake, writeWake chan struct{}
	closing             chan struct{}
	drained             chan struct{} // closed when no more writes can be queued
	failed              chan error
	cancelWrites        context.CancelFunc
	requests, stepper   sync.WaitGroup
	writer              sync.WaitGroup

	// mu guards its fields, the scheduler's pool and every submitted seq. These
	// parts of a seq are also read without it:
	//
	//   - Its identity, its reply and scoring pointers and outbox.firstNeeded, which never change.
	//   - Its tokens, keys and count of scores. Only a step adds to them, and only its own request can start
	//     it running, so that request may read them while it is waiting or loading. The
	//     writer reads the keys once it has left.
	//   - Its tokens, block tables and sampler, by the engine, while it is stepping. Nothing
	//     else changes those meanwhile.
	mu struct {
		sync.Mutex
		sched  scheduler
		costs  costs
		closed bool
		// afterChange, if not nil, sees the scheduler after every change. Tests check invariants with it.
		afterChange func(*scheduler)
	}
}

// New allocates the device tier and starts the loop.
func New(c Config) (*Loop, error) {
	l := &Loop{
		config:    c,
		model:     c.Model(),
		stepWake:  make(chan struct{}, 1),
		writeWake: make(chan struct{}, 1),
		closing:   make(chan struct{}),
		drained:   make(chan struct{}),
		failed:    make(chan error, 1),
	}
	var err error
	l.loads, err = c.Device.NewStream()
	if err != nil {
		return nil, err
	}
	l.stores, err = c.Device.NewStream()
	if err != nil {
		return nil, err
	}
	l.copies, err = c.Device.NewStream()
	if err != nil {
		return nil, err
	}
	l.kv, err = c.Device.Alloc(c.Blocks * c.Layout.BlockBytes())
	if err != nil {
		return nil, err
	}
	// The kernel backs host memory at its first touch, which takes several times
	// as long as a copy. Touching the first blocks now spares a restarted node's
	// first hit that wait.
	host := l.kv.Host()
	clear(host[:min(len(host), warmBytes, Blocks(&c.Layout, c.Context, c.Limits.Chunk)*c.Layout.BlockBytes())])
	l.mu.sched = newScheduler(&l.config.Layout, c.Limits, c.Blocks)
	l.mu.sched.unshared = c.Unshared
	l.mu.sched.drafts.Speculation = c.Speculation
	_, l.mu.sched.drafts.pipelined = c.pipeline()
	l.metrics = newMetrics(c.Metrics, l)
	ctx, cancel := context.WithCancel(context.Background())
	l.cancelWrites = cancel
	l.stepper.Go(l.runSteps)
	l.writer.Go(func() { l.runWrites(ctx) })
	return l, nil
}

// Config returns what the loop was made with.
func (l *Loop) Config() Config { return l.config }

// Close fails every request with ErrClosed and waits for them to be closed. It
// then writes the remaining pages to the store, for as long as ctx allows.
func (l *Loop) Close(ctx context.Context) {
	l.update(func() { l.mu.closed = true })
	close(l.closing)
	defer context.AfterFunc(ctx, l.cancelWrites)()
	l.requests.Wait()
	l.stepper.Wait()
	close(l.drained)
	l.writer.Wait()
	l.cancelWrites()
	l.loads.Close()
	l.stores.Close()
	l.copies.Close()
	l.kv.Free()
}

// read runs a function under the lock. It admits and wakes nobody, so the function
// may change nothing that scheduling depends on.
func (l *Loop) read(look func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	look()
}

// update is apply for a change that may give the engine work.
func (l *Loop) update(change func()) {
	l.apply(change)
	signal(l.stepWake)
}

// apply makes a change under the lock, admits whoever fits now, and wakes the requests
// and the writer if they have news.
func (l *Loop) apply(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.mu.sched.admitWaiting()
	if l.mu.afterChange != nil {
		l.mu.afterChange(&l.mu.sched)
	}
	for _, s := range l.mu.sched.woken {
		signal(s.wake)
	}
	clear(l.mu.sched.woken)
	l.mu.sched.woken = l.mu.sched.woken[:0]
	if len(l.mu.sched.writes)+len(l.mu.sched.endedTurns) > 0 {
		signal(l.writeWake)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// memory locates a page's bytes for a copy on the given stream.
func (l *Loop) memory(stream device.Stream, group int, page *devicetier.Page) transfer.Page {
	spans := make([]device.Span, len(page.Blocks()))
	for i, block := range page.Blocks() {
		spans[i] = l.span(block)
		spans[i].Len = l.config.Layout.UsedBytes(group, i)
	}
	return transfer.OnDevice(stream, spans)
}

func (l *Loop) span(block int32) device.Span {
	size := l.config.Layout.BlockBytes()
	return device.Span{Buffer: l.kv, Off: int(block) * size, Len: size}
}
