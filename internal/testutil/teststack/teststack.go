// Package teststack runs a gateway, a prefill node, a decode node and a store in a
// test's process. All are real but the engine, which says what a script tells it to.
package teststack

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/terrace-kv/terrace/decode"
	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/engine"
	"github.com/terrace-kv/terrace/internal/engine/sample"
	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/batch"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	"github.com/terrace-kv/terrace/internal/testutil/teststore"
	"github.com/terrace-kv/terrace/kvstore"
	"github.com/terrace-kv/terrace/kvstore/server"
	"github.com/terrace-kv/terrace/prefill"
	"github.com/terrace-kv/terrace/transfer/device"
)

const vocab = 300

// Options describes a stack. Its model has one token for each byte.
type Options struct {
	// Context is 16,384 tokens by default, and PageSize 16.
	Context, PageSize int
	Chat              chat.Options
	// Special adds special tokens, and needs a template in Chat.
	Special []string
	// SortTools is the flag --sort-tools.
	SortTools bool
	// Model is "org/tiny" by default. NodeSuffix follows the role in a node's name, and is "-0".
	Model, NodeSuffix string
	// Aliases are the model's other names.
	Aliases []string
	// ExtraModels are the names of more models like it, whose nodes Pool must add.
	ExtraModels []string
	// RAMBytes is the store's, and 256 MiB by default.
	RAMBytes int64
	// Pool, if set, may change the pool's settings.
	Pool func(*nodepool.Config)
	// Gateway lacks the model, the pool and the metrics.
	Gateway gateway.Config
}

// Stack is a running stack.
type Stack struct {
	URL   string
	Model *gateway.Model
	Pool  *nodepool.Pool
	Store *teststore.Store
	// Decode is the decode node's server.
	Decode *node.Server

	mu      sync.Mutex
	script  func(prompt string) string
	prompts []string
}

// Start returns a stack that is ready, and lives as long as the test.
func Start(t testing.TB, o Options) *Stack {
	s := new(Stack)
	s.Say("ok")
	model, err := gateway.LoadModel(gateway.ModelConfig{
		Dir: modelDir(t, o.Special), Name: cmp.Or(o.Model, "org/tiny"), Vocab: vocab, Dummy: true, Chat: o.Chat,
		Override: `{"temperature": 0}`,
	})
	check(t, err)
	model.SortTools = o.SortTools
	model.Aliases = o.Aliases
	s.Model = model
	s.Store = teststore.Start(t, server.Config{RAMBytes: cmp.Or(o.RAMBytes, 256<<20), RequestLog: 1 << 16})
	layout := engine.KVShape{Heads: 1, HeadDim: 16, Groups: []engine.Group{{Layers: 1}}}.Layout(cmp.Or(o.PageSize, 16))
	length := cmp.Or(o.Context, 1<<14)

	run := func(role node.Role) []string {
		loop, err := batch.New(batch.Config{
			Runner: &scripted{layout: layout, tokenizer: model.Tokenizer, vocab: vocab, script: s.reply, replies: map[*sample.Request]plan{}},
			Device: device.Host{}, Layout: layout, Blocks: 4 * layout.Pages(length), Context: length, Vocab: vocab, ModelName: model.Name,
			Limits: batch.Limits{Chunk: 8192, SharedChunk: 512, Scored: 128, Running: 32, Queued: 64}, Store: s.Store.Dial(kvstore.Options{}),
			Tokenizer: func() (*tokenizer.Tokenizer, error) { return model.Tokenizer, nil },
		})
		check(t, err)
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		n := node.NewServer(link.Credentials{})
		n.AddLoop(role, role.Name+cmp.Or(o.NodeSuffix, "-0"), loop)
		if role.Name == decode.Role.Name {
			s.Decode = n
		}
		go func() { _ = n.Serve(l) }()
		t.Cleanup(func() {
			n.Shutdown(t.Context())
			loop.Close(context.Background())
		})
		return []string{l.Addr().String()}
	}
	pool := nodepool.Config{Prefill: run(prefill.Role), Decode: run(decode.Role), Stores: []string{s.Store.Addr}, RemotePrefillMin: 512}
	for _, name := range o.ExtraModels {
		extra, err := gateway.LoadModel(gateway.ModelConfig{Dir: modelDir(t, nil), Name: name, Vocab: vocab, Dummy: true})
		check(t, err)
		o.Gateway.ExtraModels = append(o.Gateway.ExtraModels, extra)
		pool.Model = model.Name
		pool.Extra = append(pool.Extra, nodepool.Model{Name: name})
	}
	if o.Pool != nil {
		o.Pool(&pool)
	}
	s.Pool, err = nodepool.New(pool)
	check(t, err)
	o.Gateway.Model, o.Gateway.Pool, o.Gateway.Metrics = model, s.Pool, prometheus.NewRegistry()
	o.Gateway.Log = reqlog.NewRecorder(s.Pool, link.Credentials{}, o.Gateway.Metrics)
	t.Cleanup(func() { o.Gateway.Log.Close(context.Background()) })
	front := httptest.NewServer(gateway.New(o.Gateway))
	t.Cleanup(front.Close)
	t.Cleanup(s.Pool.Close)
	for s.URL = front.URL; ; time.Sleep(time.Millisecond) {
		health, err := http.Get(s.URL + "/health")
		check(t, err)
		_ = health.Body.Close()
		if health.StatusCode == http.StatusOK {
			return s
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Script sets what makes each reply from its prompt, which has its control tokens spelled out.
func (s *Stack) Script(script func(prompt string) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = script
}

// Say makes every reply this text.
func (s *Stack) Say(reply string) { s.Script(func(string) string { return reply }) }

func (s *Stack) reply(prompt string) string {
	s.mu.Lock()
	script := s.script
	s.prompts = append(s.prompts, prompt)
	s.mu.Unlock()
	return script(prompt)
}

// Prompts returns those that have been replied to, in order.
func (s *Stack) Prompts() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.prompts)
}

// Prompt returns the last of them.
func (s *Stack) Prompt() string {
	all := s.Prompts()
	return all[len(all)-1]
}
