package gateway

import (
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// This file has the routes that load balancers and orchestrators poll.

func live(x *exchange) error { return x.respond(http.StatusOK, map[string]bool{"live": true}) }

// version answers as vLLM does, since clients ask it which server they have.
func version(x *exchange) error {
	name := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		name = info.Main.Version
	}
	return x.respond(http.StatusOK, map[string]string{"version": name})
}

func canServe(s nodepool.Status) bool { return s.Role == nodepool.Decode && s.State == nodepool.Ready }

func readiness(ready bool) int {
	if ready {
		return http.StatusOK
	}
	return http.StatusServiceUnavailable
}

// ready is for a load balancer, to which one node that is down must not matter.
func (s *server) ready(x *exchange) error {
	ready := slices.ContainsFunc(s.Pool.Statuses(), canServe)
	return x.respond(readiness(ready), map[string]bool{"ready": ready})
}

func (s *server) health(x *exchange) error {
	type process struct {
		Name  string `json:"name"`
		Role  string `json:"role"`
		Ready bool   `json:"ready"`
	}
	all := s.Pool.Statuses()
	body := struct {
		Ready     bool      `json:"ready"`
		Processes []process `json:"processes"`
	}{slices.ContainsFunc(all, canServe), []process{}}
	for _, p := range all {
		healthy := p.State == nodepool.Ready || p.State == nodepool.Unpaired
		body.Ready = body.Ready && healthy
		body.Processes = append(body.Processes, process{p.Name, string(p.Role), healthy})
	}
	return x.respond(readiness(body.Ready), body)
}
