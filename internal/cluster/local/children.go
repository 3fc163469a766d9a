package local

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/cluster/logs"
	"github.com/terrace-kv/terrace/internal/cluster/setting"
	"github.com/terrace-kv/terrace/internal/cluster/supervise"
)

// launcher prepares children. Their listeners stay open until this process exits, so
// each child keeps its ports through a restart.
type launcher struct {
	program     string
	logLevel    slog.Level
	credentials link.Credentials
}

type child struct {
	supervise.Process
	address string
	// metricsURL is the base of a store's or a node's metrics and probes.
	metricsURL string
}

// child returns a process that runs a command on these listeners.
func (l launcher) child(command, name string, args []string, listeners ...net.Listener) (child, error) {
	process := supervise.Process{
		Name: name,
		Path: l.program,
		Args: append([]string{command, "--inherit", "--log-level=" + l.logLevel.String(), "--log-format=" + logs.Format()}, args...),
		Role: true,
		Env:  []string{variable("CLUSTER_TOKEN", l.credentials.Token)},
	}
	for _, listener := range listeners {
		file, err := listener.(*net.TCPListener).File()
		if err != nil {
			return child{}, err
		}
		process.Files = append(process.Files, file)
	}
	address := *listeners[0].Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return child{Process: process, address: address.String()}, nil
}

// variable returns an entry of a child's environment. Secrets go there, since a command
// line is open to every user.
func variable(name, value string) string { return setting.EnvPrefix + "_" + name + "=" + value }

// member returns a store or a node on free loopback ports.
func (l launcher) member(role, name string, args []string) (child, error) {
	rpc, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return child{}, err
	}
	metrics, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return child{}, err
	}
	c, err := l.child(role, name, slices.Concat(args, []string{"--port=0"}), rpc, metrics)
	if err != nil {
		return child{}, err
	}
	c.metricsURL = "http://" + metrics.Addr().String()
	c.Probe = probe(c.metricsURL + "/live")
	c.Ready = func(ctx context.Context) error {
		// The port is open already, so the handshake waits for the child.
		conn, err := l.credentials.Dial(c.address)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		return supervise.Poll(ctx, func() bool {
			conn.ResetConnectBackoff()
			_, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
			return err == nil
		})
	}
	return c, nil
}

// node returns a node of the store at this address.
func (l launcher) node(role, name, store string, n Node) (child, error) {
	c, err := l.member(role, name, slices.Concat(n.Args, []string{"--name=" + name, "--store=" + store}))
	if err != nil {
		return child{}, err
	}
	c.Env = append(c.Env, n.Env...)
	if n.External {
		c.Args = slices.Concat(c.Args, []string{"--"}, n.EngineArgs)
		// Such a node answers calls while its engine loads. If that counted as ready,
		// an engine that can never start would be restarted for ever.
		c.Ready = awaitOK(c.metricsURL + "/ready")
	}
	return c, nil
}

// gateway returns the gateway, and its URL. The addresses of the pool follow its own arguments.
func (l launcher) gateway(g Gateway, pool []string) (child, string, error) {
	c, err := l.child("gateway", "gateway", slices.Concat(g.Args, pool), g.Listener)
	if err != nil {
		return child{}, "", err
	}
	url := g.Scheme + "://" + c.address
	c.Env = append(c.Env, variable("API_KEY", g.APIKey), variable("ADMIN_API_KEY", g.AdminAPIKey))
	// The status page is in no report, whereas /live would count among the operator's health checks.
	c.Probe = probe(url + "/ui")
	c.Ready = awaitOK(url + "/health")
	return c, url, nil
}

// awaitOK waits until a child answers a page with status 200.
func awaitOK(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		return supervise.Poll(ctx, func() bool {
			response, err := childClient.Do(request)
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
}

// childClient checks no certificate: this process holds the port, and the gateway's
// certificate is for another name.
var childClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// probe asks a child for a page. Any status shows that it is not frozen.
func probe(url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := childClient.Do(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
}
