// Package promptbench measures the gateway's work on long conversations.
// docs/performance.md has the method.
package promptbench

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/api/openai"
	"github.com/terrace-kv/terrace/internal/gateway/api/responses"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/internal/testutil/testmodel"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

var prompts = flag.String("prompts", "", "a `folder` to write the model's path and the rendered prompts to")

// node is a decode node that ends every reply at its first token.
type node struct {
	pb.UnimplementedNodeServiceServer
	pb.UnimplementedDecodeServiceServer
}

func (node) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return &pb.DescribeResponse{Name: "decode-0", ContextLength: 1 << 20}, nil
}

func (node) Generate(stream pb.DecodeService_GenerateServer) error {
	// Decoding the ids is a node's work, so they stay bytes.
	if err := stream.RecvMsg(new(emptypb.Empty)); err != nil {
		return err
	}
	if err := stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: &pb.Started{}}}); err != nil {
		return err
	}
	return stream.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Token{Token: &pb.Token{Id: 100, Finish: pb.FinishReason_FINISH_REASON_LENGTH}}})
}

type gateway struct {
	*infer.Service
	model   *infer.Model
	memory  *responses.Memory
	tenants int
}

func check(b *testing.B, err error) {
	if err != nil {
		b.Helper()
		b.Fatal(err)
	}
}

func newGateway(b *testing.B, dir string) *gateway {
	tok, err := tokenizer.Load(dir)
	check(b, err)
	template, err := chat.Load(dir, tok, chat.Options{Path: "../../prompt/chat/testdata/thinking.jinja"})
	check(b, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(b, err)
	server := grpc.NewServer(grpc.MaxRecvMsgSize(64 << 20))
	healthpb.RegisterHealthServer(server, health.NewServer())
	pb.RegisterNodeServiceServer(server, node{})
	pb.RegisterDecodeServiceServer(server, node{})
	go server.Serve(listener) //nolint:errcheck // a failure shows in the requests
	b.Cleanup(server.Stop)
	pool, err := nodepool.New(nodepool.Config{Decode: []string{listener.Addr().String()}})
	check(b, err)
	b.Cleanup(pool.Close)

	model := &infer.Model{Name: "bench", Tokenizer: tok, Template: template, Vocab: 1 << 24, EOS: tok.EOS()}
	return &gateway{Service: infer.NewService(model, pool, prometheus.NewRegistry()), model: model, memory: responses.NewMemory()}
}

func (g *gateway) newTenant() string {
	g.tenants++
	return fmt.Sprint("tenant-", g.tenants)
}

func (g *gateway) parse(b *testing.B, api api, body []byte, tenant string) (req *infer.Request) {
	var err error
	switch caller := (infer.Caller{Model: g.model, Tenant: tenant}); api.name {
	case "messages":
		req, _, err = anthropic.Parse(body, caller)
	case "chat":
		req, _, err = openai.ParseChat(body, caller)
	default:
		req, _, err = g.memory.Parse(body, caller)
	}
	check(b, err)
	req.Tenant = tenant
	req.Received = time.Now()
	return req
}

// serve takes a body as far as the node's answer, and returns the size of its prompt.
func (g *gateway) serve(b *testing.B, api api, body []byte, tenant string) (tokens int) {
	job, err := g.Prepare(b.Context(), g.parse(b, api, body, tenant))
	check(b, err)
	for event := range job.Start(b.Context()) {
		if event.Err != nil {
			b.Fatal(event.Err)
		}
		tokens = event.Usage.Prompt
	}
	return tokens
}

// fill grows a conversation to at least the given size, and returns its prompt.
func (g *gateway) fill(b *testing.B, c *conversation, tokens int) []int32 {
	const mostPerTurn = 2000
	for {
		ids, err := g.Tokens(context.Background(), g.parse(b, c.api, c.body(), ""))
		check(b, err)
		if len(ids) >= tokens {
			return ids
		}
		c.grow(1 + (tokens-len(ids))/mostPerTurn)
	}
}

// measure adds a new turn to the same history for every request.
func (g *gateway) measure(b *testing.B, c *conversation, warm bool) {
	history, turns, tenant := len(c.open), c.turns, g.newTenant()
	tokens := g.serve(b, c.api, c.body(), tenant)
	for b.Loop() {
		b.StopTimer()
		c.grow(1)
		body := c.body()
		c.open, c.turns = c.open[:history], turns
		if !warm {
			tenant = g.newTenant()
		}
		b.StartTimer()
		tokens = g.serve(b, c.api, body, tenant)
	}
	b.ReportMetric(float64(tokens), "tokens")
	b.ReportMetric(float64(turns), "turns")
}

func BenchmarkPrompt(b *testing.B) {
	dir := testmodel.Real(b)
	g := newGateway(b, dir)
	prose, code := readCorpus(b, "../../../docs", ".md"), readCorpus(b, "../..", ".go")
	save := func(name, text string) {
		if *prompts != "" {
			check(b, os.WriteFile(filepath.Join(*prompts, name), []byte(text), 0o600))
		}
	}
	save("model", dir)
	for _, api := range apis {
		for _, tokens := range []int{250_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/%d", api.name, tokens), func(b *testing.B) {
				prose.at, code.at = 0, 0
				c := newConversation(api, author{prose, code})
				save(fmt.Sprintf("%s-%d.txt", api.name, tokens), g.model.Tokenizer.Spell(g.fill(b, c, tokens)))
				b.Run("warm", func(b *testing.B) { g.measure(b, c, true) })
				b.Run("cold", func(b *testing.B) { g.measure(b, c, false) })
			})
		}
	}
}
