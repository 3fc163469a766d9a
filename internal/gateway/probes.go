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

func readiness(ready bool) int {
	if ready {
		return http.StatusOK
	}
	return http.StatusServiceUnavailable
}

// ready is for a load balancer, to which one node that is down must not matter. Nor must
// one model, unless the query names it, or its outage would take the gateway from the others.
func (s *server) ready(x *exchange) error {
	models := s.models.all
	if query := x.req.URL.Query(); query.Has("model") {
		models = []*servedModel{s.models.named(query.Get("model"))}
	}
	ready := slices.ContainsFunc(models, func(m *servedModel) bool { return m.pool.Ready() })
	return x.respond(readiness(ready), map[string]bool{"ready": ready})
}

func (s *server) health(x *exchange) error {
	type process struct {
		Name  string `json:"name"`
		Role  string `json:"role"`
		Ready bool   `json:"ready"`
	}
	type model struct {
		Name  string `json:"name"`
		Ready bool   `json:"ready"`
	}
	body := struct {
		Ready     bool      `json:"ready"`
		Processes []process `json:"processes"`
		Models    []model   `json:"models,omitempty"`
	}{Ready: true, Processes: []process{}}
	for _, m := range s.models.all {
		ready := m.pool.Ready()
		body.Ready = body.Ready && ready
		if s.models.several() {
			body.Models = append(body.Models, model{m.model.Name, ready})
		}
	}
	for _, p := range s.Pool.Statuses() {
		healthy := p.State == nodepool.Ready || p.State == nodepool.Unpaired
		body.Ready = body.Ready && healthy
		body.Processes = append(body.Processes, process{p.Name, string(p.Role), healthy})
	}
	return x.respond(readiness(body.Ready), body)
}
