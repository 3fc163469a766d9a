package gateway_test

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/tmaxmax/go-sse"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/testutil/testjson"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// The model has one token per byte, then <|im_start|> and <|im_end|>.
const (
	vocab       = 300
	eos         = 257
	chatPath    = "/v1/chat/completions"
	textPath    = "/v1/completions"
	hello       = `"messages":[{"role":"user","content":"hi"}]`
	testContext = 512
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

var (
	deviceTier = &pb.TierStats{
		Tier:          pb.Tier_TIER_DEVICE,
		CapacityBytes: 100,
		CachedBytes:   30,
		InUseBytes:    20,
		Pages:         5,
	}
	storeTiers = []*pb.TierStats{{Tier: pb.Tier_TIER_RAM, CapacityBytes: 9, Hits: 2}, {Tier: pb.Tier_TIER_DISK, Evictions: 3}}
)

// node is a scripted process of any role.
type node struct {
	pb.UnimplementedNodeServiceServer
	pb.UnimplementedPrefillServiceServer
	pb.UnimplementedDecodeServiceServer
	pb.UnimplementedStoreServiceServer
	pb.UnimplementedInspectServiceServer

	name, role, fingerprint string
	model, engine           string
	adapters                []string
	isStore                 bool
	life                    uint64
	context, vocab          uint32
	// frozen holds up heartbeats while it is locked.
	frozen  sync.RWMutex
	decode  script
	prefill func(*pb.PrefillRequest, pb.PrefillService_PrefillServer) error

	address string
	server  *grpc.Server
	health  *health.Server
	starts  chan *pb.Start
}

// start serves on the node's earlier address, if it has one.
func (n *node) start(t testing.TB) *node {
	listener, err := net.Listen("tcp", cmp.Or(n.address, "127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.MaxRecvMsgSize(64 << 20))
	n.address = listener.Addr().String()
	n.server = server
	n.health = health.NewServer()
	n.starts = make(chan *pb.Start, 100)
	healthpb.RegisterHealthServer(server, n.health)
	pb.RegisterNodeServiceServer(server, n)
	pb.RegisterPrefillServiceServer(server, n)
	pb.RegisterDecodeServiceServer(server, n)
	pb.RegisterStoreServiceServer(server, n)
	pb.RegisterInspectServiceServer(server, n)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return n
}

func (n *node) Describe(ctx context.Context, _ *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	n.frozen.RLock()
	defer n.frozen.RUnlock()
	if answer, _ := n.health.Check(ctx, &healthpb.HealthCheckRequest{}); answer.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		return nil, status.Error(codes.Unavailable, "it is not serving")
	}
	return &pb.DescribeResponse{
		Name:            n.name,
		Role:            n.role,
		Life:            n.life,
		ServedModelName: n.model,
		Engine:          n.engine,
		Adapters:        n.adapters,
		Fingerprint:     n.fingerprint,
		ContextLength:   cmp.Or(n.context, testContext),
		VocabSize:       cmp.Or(n.vocab, vocab),
		Device:          deviceTier,
		StoreEpoch:      1,
	}, nil
}

func (n *node) Stats(context.Context, *pb.StatsRequest) (*pb.StatsResponse, error) {
	return &pb.StatsResponse{Tiers: storeTiers}, nil
}

func (n *node) Usage(context.Context, *pb.UsageRequest) (*pb.UsageResponse, error) {
	if n.isStore {
		return &pb.UsageResponse{Tiers: storeTiers}, nil
	}
	return &pb.UsageResponse{Tiers: []*pb.TierStats{deviceTier}}, nil
}

func (n *node) Prefill(req *pb.PrefillRequest, stream pb.PrefillService_PrefillServer) error {
	return n.prefill(req, stream)
}

func (n *node) Generate(stream pb.DecodeService_GenerateServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	n.starts <- first.GetStart()
	return n.decode(&call{stream, first.GetStart()})
}

type script func(*call) error

// call is a decode node's side of Generate. Failed sends are ignored, as the
// tests look at what the client gets.
type call struct {
	pb.DecodeService_GenerateServer
	*pb.Start
}

func (c *call) started(s *pb.Started) {
	_ = c.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: s}})
}

func (c *call) token(token *pb.Token) {
	_ = c.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: token}})
}

// begin sends the start of a reply and no finish.
func (c *call) begin(text string) {
	c.started(&pb.Started{DeviceTokens: 1, MissReason: pb.MissReason_MISS_REASON_DIVERGED})
	for _, b := range []byte(text) {
		c.token(&pb.Token{Id: int32(b)})
	}
}

// say sends text and EOS, as far as the request asks for them.
func (c *call) say(text string) error {
	for i := len(c.Emitted); i <= len(text); i++ {
		token := &pb.Token{Id: eos, Logprob: -0.5, Finish: pb.FinishReason_FINISH_REASON_STOP}
		if i < len(text) {
			token.Id, token.Finish = int32(text[i]), 0
			if i+1 == int(c.MaxTokens) {
				token.Finish = pb.FinishReason_FINISH_REASON_LENGTH
			}
		}
		for k := range c.Sampling.GetTopLogprobs() {
			token.Top = append(token.Top, &pb.Alternative{Id: token.Id + int32(k), Logprob: -0.5 - float32(k)})
		}
		c.token(token)
		if token.Finish != 0 {
			break
		}
	}
	return nil
}

func says(text string) script {
	return func(c *call) error {
		c.started(&pb.Started{RamTokens: 1, MissReason: pb.MissReason_MISS_REASON_NEW_SUFFIX})
		return c.say(text)
	}
}

// extraModel is a model beside the default one. Nodes must then give their model's name.
type extraModel struct {
	gateway.ModelConfig
	aliases []string
	// engine is empty for the built-in one.
	engine string
}

type setup struct {
	decode, prefill, stores []*node
	model                   gateway.ModelConfig
	gateway                 gateway.Config
	extra                   []extraModel
	restartWait             time.Duration
	// serverStall shortens the HTTP server's own deadlines.
	serverStall time.Duration
	// dns, if set, has the addresses of the decode nodes, which have this port.
	dns  *resolver
	port string
	// loading leaves every node not serving, and up does not wait for them.
	loading bool
}

type stack struct {
	t     testing.TB
	url   string
	model *gateway.Model
}

// up starts the nodes and a gateway, and waits until all are ready.
func (s setup) up(t testing.TB) *stack {
	start := func(nodes []*node) (addresses []string) {
		for _, n := range nodes {
			addresses = append(addresses, n.start(t).address)
			if s.loading {
				n.health.Shutdown()
			}
		}
		return addresses
	}
	s.gateway.Metrics = prometheus.NewRegistry()
	config := nodepool.Config{
		Decode:           start(s.decode),
		Prefill:          start(s.prefill),
		Stores:           start(s.stores),
		Vocab:            vocab,
		RemotePrefillMin: 7,
		RestartWait:      cmp.Or(s.restartWait, time.Minute),
		Metrics:          s.gateway.Metrics,
	}
	if s.dns != nil {
		config.Decode = []string{"dns:decode.test:" + s.port}
		config.Resolver = s.dns
	}
	for _, extra := range s.extra {
		config.Model = "org/tiny"
		needs := nodepool.Model{Name: extra.Name, Engine: extra.engine}
		model := gateway.ExternalModel(extra.Name)
		if extra.engine == "" {
			needs.Vocab = vocab
			model = loadModel(t, extra.ModelConfig)
		}
		config.Extra = append(config.Extra, needs)
		model.Aliases = extra.aliases
		s.gateway.ExtraModels = append(s.gateway.ExtraModels, model)
	}
	pool, err := nodepool.New(config)
	if err != nil {
		t.Fatal(err)
	}
	s.model.Name = "org/tiny"
	model := loadModel(t, s.model)
	s.gateway.Model = model
	s.gateway.Pool = pool
	server := httptest.NewUnstartedServer(nil)
	server.Config = link.NewHTTPServer(gateway.New(s.gateway), cmp.Or(s.serverStall, link.StallTimeout))
	server.Start()
	t.Cleanup(server.Close)
	t.Cleanup(pool.Close)
	st := &stack{t, server.URL, model}
	if !s.loading {
		st.await("/health", `{"ready":true`)
	}
	return st
}

func loadModel(t testing.TB, config gateway.ModelConfig) *gateway.Model {
	config.Dir = cmp.Or(config.Dir, t.TempDir())
	config.Vocab = vocab
	config.Dummy = true
	model, err := gateway.LoadModel(config)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

// single starts a stack with one decode node.
func single(t testing.TB, decode script) (*stack, *node) {
	n := &node{decode: decode}
	return setup{decode: []*node{n}}.up(t), n
}

// await polls a route until its body contains want.
func (s *stack) await(path, want string) {
	s.t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !strings.Contains(s.get(path).body, want) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%s never had %s: %s", path, want, s.get(path).body)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

type answer struct {
	t      testing.TB
	status int
	header http.Header
	body   string
}

// open sends a request and returns once the header has come.
func (s *stack) open(ctx context.Context, method, path string, body io.Reader, header ...string) *http.Response {
	s.t.Helper()
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, body)
	if err != nil {
		s.t.Fatal(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func (s *stack) read(resp *http.Response) answer {
	s.t.Helper()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		s.t.Fatal(err)
	}
	return answer{s.t, resp.StatusCode, resp.Header, string(body)}
}

func (s *stack) get(path string, header ...string) answer {
	return s.read(s.open(s.t.Context(), http.MethodGet, path, nil, header...))
}

func (s *stack) post(path, body string) answer {
	return s.read(s.stream(path, body))
}

func (s *stack) stream(path, body string) *http.Response {
	return s.open(s.t.Context(), http.MethodPost, path, strings.NewReader(body))
}

// at returns the value at a dotted path, or "absent".
func (a answer) at(path string) any {
	a.t.Helper()
	value, found := testjson.At(a.t, a.body, path)
	if !found {
		return "absent"
	}
	return value
}

// expect compares the value at a path with JSON, ignoring key order.
func (a answer) expect(path, want string) answer {
	a.t.Helper()
	gotJSON, _ := json.Marshal(a.at(path))
	wantJSON, _ := json.Marshal(answer{t: a.t, body: want}.at(""))
	if string(gotJSON) != string(wantJSON) {
		a.t.Errorf("%s is %s, want %s, in %.600s", path, gotJSON, wantJSON, a.body)
	}
	return a
}

func (a answer) expectError(status int, message string) answer {
	a.t.Helper()
	if got, _ := a.at("error.message").(string); a.status != status || !strings.Contains(got, message) {
		a.t.Errorf("got %d %.300s, want %d with %q", a.status, a.body, status, message)
	}
	return a
}

// events splits a stream, and reports whether it ends with [DONE].
func (a answer) events() (events []answer, done bool) {
	body, done := strings.CutSuffix(a.body, "data: [DONE]\n\n")
	for event, err := range sse.Read(strings.NewReader(body), &sse.ReadConfig{MaxEventSize: len(body) + 1}) {
		if err != nil {
			a.t.Fatal(err)
		}
		events = append(events, answer{a.t, a.status, a.header, event.Data})
	}
	return events, done
}

// texts lists the non-empty texts of a completions stream.
func texts(events []answer) (all []string) {
	for _, event := range events {
		if text := event.at("choices.0.text").(string); text != "" && text != "absent" {
			all = append(all, text)
		}
	}
	return all
}
