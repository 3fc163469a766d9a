package external

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/redact"
	"github.com/terrace-kv/terrace/internal/cluster/share"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/kvstore/catalog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const (
	pollInterval    = 250 * time.Millisecond
	adapterInterval = 5 * time.Second
	// An engine's HTTP loop can be busy for seconds with a long prompt.
	healthTimeout = 20 * time.Second
)

var errNoStore = redact.Statusf(codes.Unavailable, "the store does not answer")

// Config describes a node.
type Config struct {
	Kind Kind
	// Role is prefill or decode.
	Role, Name string
	// URL is the engine's, without /v1.
	URL, APIKey string
	// Revision only tells nodes apart that should not be paired.
	Revision string
	// Model is the name under which an engine that the node starts will serve.
	Model    string
	PageSize int
	// MaxRequests bounds the node's requests. MaxGiven, unless it is zero, bounds those that wait inside a shared engine.
	MaxRequests, MaxGiven int
	Store                 grpc.ClientConnInterface
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Node is the services of a node. They refuse work until Run has heard from the engine.
type Node struct {
	config     Config
	base       node.Base
	engine     *client
	connectors pb.ConnectorServiceClient
	storeEpoch atomic.Uint64
	scrapes    scrapeCache
	tenants    *share.Metrics

	// mu guards the fields below it.
	mu sync.Mutex
	// down is nil while the engine answers. Each return is a new life, as its device is empty.
	down    error
	model   model
	life    uint64
	started time.Time
	// loading is the answer to heartbeats from the start of the engine's process until it answers or exits.
	loading error
	// lost ends when the engine stops answering.
	lost context.Context
	// meter is nil unless the engine's metrics tell its queue time.
	meter *queueMeter

	queue   queue
	compute computeCost
	// served has the latest prompts, for routers, and servedCount counts all.
	served      []*pb.Served
	servedCount uint64
}

// New adds a node's services to a server.
func New(c Config, server *node.Server) *Node {
	n := &Node{
		config:     c,
		base:       server.Base(),
		engine:     newClient(c.Kind, c.URL, c.APIKey),
		connectors: pb.NewConnectorServiceClient(c.Store),
		queue:      newQueue(c.MaxRequests, c.MaxGiven),
		down:       redact.Statusf(codes.Unavailable, "its engine is starting"),
	}
	pb.RegisterNodeServiceServer(server, nodeService{server.Base(), n})
	pb.RegisterInspectServiceServer(server, catalog.EmptyService())
	if c.Role == "prefill" {
		pb.RegisterPrefillServiceServer(server, prefillService{Node: n})
	} else {
		pb.RegisterDecodeServiceServer(server, decodeService{Node: n})
	}
	n.registerMetrics()
	return n
}

func (n *Node) registerMetrics() {
	gauge := func(name, help string, read func(*pb.Load) uint32) {
		promauto.With(n.config.Metrics).NewGaugeFunc(prometheus.GaugeOpts{Name: "terrace_node_" + name, Help: help}, func() float64 {
			n.mu.Lock()
			defer n.mu.Unlock()
			return float64(read(n.queue.report()))
		})
	}
	gauge("running_requests", "Requests that the engine has.", (*pb.Load).GetRunning)
	gauge("queued_requests", "Requests that wait for their tenant's turn.", (*pb.Load).GetQueued)
	n.tenants = share.NewMetrics(n.config.Metrics, func() []share.Load {
		n.mu.Lock()
		defer n.mu.Unlock()
		return slices.Collect(maps.Values(n.queue.loads(given)))
	})
}

// Ready reports whether the engine answers.
func (n *Node) Ready() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.down == nil
}

// EngineStarted tells the node of a new engine process, whose exit ends ctx.
func (n *Node) EngineStarted(ctx context.Context) {
	loading := node.LoadingError(n.config.Role, string(n.config.Kind), n.config.Model)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loading = loading
	context.AfterFunc(ctx, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if errors.Is(n.loading, loading) {
			n.loading = nil
		}
	})
}

// Run follows the engine and the store until ctx ends.
func (n *Node) Run(ctx context.Context) {
	var others sync.WaitGroup
	others.Go(func() { n.followStore(ctx) })
	others.Go(func() { n.followAdapters(ctx) })
	n.followEngine(ctx)
	others.Wait()
}

// poll repeats a check, which has timeout for each try, until ctx ends.
func poll(ctx context.Context, timeout time.Duration, check func(context.Context)) {
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, timeout)
		check(limited)
		cancel()
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

func (n *Node) followStore(ctx context.Context) {
	poll(ctx, storeTimeout, func(limited context.Context) {
		stats, _ := pb.NewStoreServiceClient(n.config.Store).Stats(limited, &pb.StatsRequest{})
		n.storeEpoch.Store(stats.GetEpoch())
	})
}

// followAdapters learns of those that the engine loads or drops while it runs, so that a request's model can name them.
func (n *Node) followAdapters(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(adapterInterval):
		}
		limited, cancel := context.WithTimeout(ctx, healthTimeout)
		m, err := n.engine.model(limited)
		cancel()
		if err == nil {
			n.mu.Lock()
			n.model.adapters = m.adapters
			n.mu.Unlock()
		}
	}
}

func (n *Node) followEngine(ctx context.Context) {
	lose := func() {}
	defer func() { lose() }()
	health := healthCheck{engine: n.engine}
	var waiting reminder
	poll(ctx, healthTimeout, func(limited context.Context) {
		var m model
		var meter *queueMeter
		wasUp := n.Ready()
		err := health.check(limited, wasUp)
		if err == nil && !wasUp {
			m, err = n.engine.model(limited)
			meter = newQueueMeter(limited, n.engine, scrapeInterval)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		switch {
		case ctx.Err() != nil:
		case err != nil:
			cause := status.Convert(err).Message()
			n.down = redact.Statusf(codes.Unavailable, "%s", redact.Safe(cause)) // from a probe, which has no request
			waiting.failed(slog.Default(), time.Now(), cause)
			if wasUp {
				slog.Warn("the engine has stopped answering", "cause", cause)
				lose()
			}
		case !wasUp:
			n.down = nil
			n.loading = nil
			n.model = m
			n.meter = meter
			waiting = reminder{}
			n.life = n.base.NewLife()
			n.started = time.Now()
			n.served = nil
			n.lost, lose = context.WithCancel(context.Background())
			slog.Info("node is ready", "engine", n.config.Kind, "model", m.ID, "context", m.Context)
		}
	})
}

type nodeService struct {
	node.Base
	*Node
}

func (s nodeService) Describe(_ context.Context, req *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down != nil {
		return nil, cmp.Or(s.loading, s.down)
	}
	c := s.config
	unseen := s.servedCount
	if req.GetLife() == s.life {
		unseen -= min(req.GetServedCount(), unseen)
	}
	load := s.queue.report()
	load.RoomTokens = math.MaxInt32
	load.Costs = &pb.Costs{Compute: float32(s.compute.each(time.Now()))}
	load.Served = slices.Clone(s.served[len(s.served)-int(min(unseen, uint64(len(s.served)))):])
	load.ServedCount = s.servedCount
	return &pb.DescribeResponse{
		Role: c.Role, Name: c.Name, Life: s.life, StartedUnixMillis: s.started.UnixMilli(), StoreEpoch: s.storeEpoch.Load(), Draining: s.Draining(),
		Engine: string(c.Kind), ServedModelName: s.model.ID, ContextLength: uint32(s.model.Context), Model: &pb.PageModel{Name: s.model.ID, PageTokens: uint32(c.PageSize)},
		Adapters:    s.model.adapters,
		Fingerprint: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q %d", c.Kind, s.model.ID, c.Revision, c.PageSize))),
		Load:        load,
	}, nil
}

func (s nodeService) EngineMetrics(ctx context.Context, _ *pb.EngineMetricsRequest) (*pb.EngineMetricsResponse, error) {
	text, err := s.scrapes.get(ctx, s.engine)
	return &pb.EngineMetricsResponse{Text: text}, err
}

func (s nodeService) Tokenize(ctx context.Context, req *pb.TokenizeRequest) (*pb.TokenizeResponse, error) {
	if err := s.CheckLife(ctx); err != nil {
		return nil, err
	}
	s.mu.Lock()
	m := s.model
	s.mu.Unlock()
	fields, err := s.engine.fields(ctx, m, req.GetRequest())
	if err != nil {
		return nil, err
	}
	ids, err := s.engine.tokenize(ctx, fields)
	return &pb.TokenizeResponse{Ids: ids}, err
}
