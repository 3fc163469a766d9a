// Package local runs a whole pool on this host, as terrace serve does. The store, each node
// and the gateway are children that run this same program, and are restarted if they fail.
package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/cluster/supervise"
)

// DrainShare is the part of the shutdown timeout that goes to the gateway and
// the nodes. The store has the rest, and whatever they leave.
const DrainShare = 0.4

// Config describes the children. Their arguments leave out names and addresses, which Run adds.
type Config struct {
	Store           []string
	Decode, Prefill []Node
	Gateway         Gateway

	LogLevel        slog.Level
	ShutdownTimeout time.Duration
	// MaxFailedLoads is how many loads of a decode node must fail in a row before the gateway
	// stops waiting for the next.
	MaxFailedLoads int
	// OnReady is called with the API's URL once every child is ready.
	OnReady func(url string)
}

// Node describes a prefill or decode node.
type Node struct {
	// Env adds to this process's environment.
	Args, Env []string
	// External says that the node starts SGLang or vLLM, and gives it EngineArgs.
	External   bool
	EngineArgs []string
}

// Gateway describes the child that serves the API.
type Gateway struct {
	Args     []string
	Listener net.Listener
	// Scheme is http or https.
	Scheme              string
	APIKey, AdminAPIKey string
	// AdminAPIKeyFile is in Args too.
	AdminAPIKeyFile string
	// Guarded says that the gateway has a key of any kind. The other children then get
	// a cluster token, or any user of this machine could go round that key.
	Guarded bool
}

// metricsKeys returns the variables by which a store or a node names tenants to whoever may inspect the pool.
func (g Gateway) metricsKeys() []string {
	if g.AdminAPIKeyFile != "" {
		return []string{variable("METRICS_KEY", g.AdminAPIKey), variable("METRICS_KEY_FILE", g.AdminAPIKeyFile)}
	}
	return []string{variable("METRICS_KEY", cmp.Or(g.AdminAPIKey, g.APIKey))}
}

// Run supervises the children until ctx ends, and then stops them, the store last.
func Run(ctx context.Context, c Config) error {
	// Children get their flags spelled out, and a name such as TERRACE_PREFILL
	// means something else to them.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, setting.EnvPrefix+"_") {
			_ = os.Unsetenv(name)
		}
	}
	stages, url, err := c.stages()
	if err != nil {
		return err
	}
	return supervise.Run(ctx, stages, supervise.Options{
		ShutdownTimeout: c.ShutdownTimeout, Output: os.Stderr, OnReady: func() { c.OnReady(url) },
	})
}

// stages returns the store and then all the others, and the API's URL. The gateway starts
// beside the nodes, so that /health answers while they load.
func (c Config) stages() ([][]supervise.Process, string, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, "", err
	}
	l := launcher{program: program, logLevel: c.LogLevel}
	if c.Gateway.Guarded {
		l.credentials.Token = rand.Text()
	}
	store, err := l.member("store", "store", c.Store)
	if err != nil {
		return nil, "", err
	}
	store.Env = append(store.Env, c.Gateway.metricsKeys()...)
	expected, err := newExpectedNodes()
	if err != nil {
		return nil, "", err
	}
	restarts, err := newHistories()
	if err != nil {
		return nil, "", err
	}
	store.OnHistory = restarts.follow(store.address)

	var front []supervise.Process
	pool := []string{"--store=" + store.address}
	for i, n := range slices.Concat(c.Decode, c.Prefill) {
		role, number := "decode", i
		if i >= len(c.Decode) {
			role, number = "prefill", i-len(c.Decode)
		}
		name := fmt.Sprintf("%s-%d", role, number)
		node, err := l.node(role, name, store.address, n)
		if err != nil {
			return nil, "", err
		}
		node.Env = append(node.Env, c.Gateway.metricsKeys()...)
		if role == "decode" {
			node.OnStart = expected.follow(number, c.MaxFailedLoads, node.Ready)
		}
		node.OnHistory = restarts.follow(node.address)
		front = append(front, node.Process)
		pool = append(pool, "--"+role+"="+node.address)
	}
	gateway, url, err := l.gateway(c.Gateway, pool)
	if err != nil {
		return nil, "", err
	}
	gateway.Files = append(gateway.Files, expected.file, restarts.file)
	gateway.OnHistory = restarts.follow("")
	front = append(front, gateway.Process)
	for i := range front {
		front[i].StopShare = DrainShare
	}
	return [][]supervise.Process{{store.Process}, front}, url, nil
}
