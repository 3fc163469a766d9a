// Package external makes a prefill or decode node of SGLang or vLLM. The node speaks
// OpenAI's API to the engine, whose connector keeps its pages in the store.
package external

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/cluster/supervise"
	"github.com/terrace-kv/terrace/internal/node"
	"github.com/terrace-kv/terrace/internal/node/batch"
)

// Options are an operator's choices for an external engine.
type Options struct {
	// Launch lacks the port.
	Launch Launch
	// URL, if not empty, is that of a running engine, and none is started.
	URL, APIKey string
	// Only Running and Queued count.
	Limits batch.Limits
}

// Engine is SGLang or vLLM, as a node.Engine.
type Engine struct {
	options Options
	// command is nil for an engine that is already running.
	command []string
}

// NewEngine checks that the engine can be started, if it is to be.
func NewEngine(o Options) (*Engine, error) {
	if o.URL != "" {
		return &Engine{options: o}, nil
	}
	e, err := toLaunch(o)
	if err != nil {
		return nil, err
	}
	if _, err := exec.LookPath(e.command[0]); err != nil {
		return nil, fmt.Errorf("start the node in the Python environment that has %s and terrace-kv: %w", o.Launch.Kind, err)
	}
	if !o.Launch.namesToolParser() {
		slog.Warn("agents need tools, so give the engine a --tool-call-parser after --, and vLLM also --enable-auto-tool-choice")
	}
	return e, nil
}

// Command returns the command line that would start the engine.
func (o Options) Command() ([]string, error) {
	e, err := toLaunch(o)
	if err != nil {
		return nil, err
	}
	return e.command, nil
}

// toLaunch gives an engine that is to be started its port, key and command.
func toLaunch(o Options) (*Engine, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	_ = l.Close() // neither engine takes a listener
	o.Launch.Port = l.Addr().(*net.TCPAddr).Port
	o.URL = "http://" + l.Addr().String()
	command, err := o.Launch.Command()
	if err != nil {
		return nil, err
	}
	// Without a key, any user of this machine could go round the gateway's keys and tenants.
	if o.Launch.TakesKey() {
		o.APIKey = cmp.Or(o.APIKey, rand.Text())
	} else {
		slog.Warn("SGLang takes no key with --tokenizer-worker-num, so every user of this machine can reach it")
	}
	return &Engine{options: o, command: command}, nil
}

// Serve implements node.Engine.
func (e *Engine) Serve(ctx context.Context, n *node.Node) error {
	store, err := n.Member.Credentials.Dial(n.Config.Store)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	defer func() { _ = store.Close() }()
	o := e.options
	services := New(Config{
		Kind:        o.Launch.Kind,
		Role:        n.Role.Name,
		Name:        n.Config.Name,
		URL:         o.URL,
		APIKey:      o.APIKey,
		Revision:    o.Launch.Revision,
		Model:       n.Config.ServedName,
		PageSize:    o.Launch.PageSize,
		MaxRequests: cmp.Or(o.Limits.Running, 128) + cmp.Or(o.Limits.Queued, 1024),
		MaxGiven:    o.Limits.Running,
		Store:       store,
		Metrics:     n.Member.Registry,
	}, n.Server)

	// The engine outlasts the node's draining, so ctx does not stop it.
	running, stopEngine := context.WithCancel(context.Background())
	serving, stopServing := context.WithCancel(ctx)
	defer stopServing()
	var background sync.WaitGroup
	var errEngine error
	background.Go(func() { services.Run(running) })
	background.Go(func() {
		errEngine = e.supervise(running, n.Config, services)
		stopServing()
	})
	slog.Info("waiting for the engine", "url", o.URL)
	leave := n.Join(services.Ready)
	defer leave()
	err = n.Server.Run(serving, n.Member.Listener, nil)
	n.Drain()
	stopEngine()
	background.Wait()
	return errors.Join(err, errEngine)
}

// supervise keeps the engine's process running until ctx ends, if the node has one.
func (e *Engine) supervise(ctx context.Context, c node.Config, services *Node) error {
	var processes []supervise.Process
	if e.command != nil {
		cluster := c.Member.Cluster
		processes = append(processes, supervise.Process{
			Name:        string(e.options.Launch.Kind),
			Path:        e.command[0],
			Args:        e.command[1:],
			HasChildren: true,
			Env: []string{
				KeyVariable + "=" + e.options.APIKey,
				setting.EnvPrefix + "_TRANSPORT=" + c.Transport,
				setting.EnvPrefix + "_CLUSTER_TOKEN=" + cluster.Token,
				setting.EnvPrefix + "_CLUSTER_CA=" + cluster.CA,
				setting.EnvPrefix + "_CLUSTER_CERT=" + cluster.Cert,
				setting.EnvPrefix + "_CLUSTER_KEY=" + cluster.Key,
			},
			Ready:   func(ctx context.Context) error { return supervise.Poll(ctx, services.Ready) },
			OnStart: services.EngineStarted,
		})
	}
	timeout := time.Duration(c.Member.ShutdownTimeout) * 3 / 10
	return supervise.Run(ctx, [][]supervise.Process{processes}, supervise.Options{ShutdownTimeout: timeout, Output: os.Stderr})
}
