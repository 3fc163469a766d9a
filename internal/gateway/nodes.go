package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/terrace-kv/terrace/internal/cluster/supervise"
	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Nodes is the body of GET /v1/nodes.
type Nodes struct {
	Nodes []nodepool.Status `json:"nodes"`
	// Warnings are about DNS, etcd, and this gateway's key files and certificates.
	Warnings []string `json:"warnings"`
	// Time is the gateway's own, against which the other times are to be read.
	Time    time.Time       `json:"time"`
	Gateway nodepool.Uptime `json:"gateway"`
	// Models has the default model first.
	Models []ModelStatus        `json:"models"`
	Left   []nodepool.Departure `json:"left"`
}

// ModelStatus is the health of one model.
type ModelStatus struct {
	Name    string   `json:"name"`
	Aliases []string `json:"aliases"`
	// Ready says that one of its decode nodes takes work.
	Ready bool `json:"ready"`
	// Nodes counts those that serve under its name, or last did. The two counts after it are of those that are ready.
	Nodes        int `json:"nodes"`
	DecodeNodes  int `json:"ready_decode_nodes"`
	PrefillNodes int `json:"ready_prefill_nodes"`
}

func (s *server) nodes(x *exchange) error {
	all := s.Pool.Statuses()
	nodepool.ReadGPUs(x.req.Context(), all)
	out := Nodes{
		Nodes:    all,
		Warnings: s.warnings(),
		Time:     time.Now().Truncate(time.Millisecond),
		Gateway:  nodepool.NewUptime(s.started),
		Left:     s.Pool.Departures(),
	}
	if s.Histories != nil {
		out.takeRestarts(s.Histories())
	}
	for _, m := range s.models.all {
		out.Models = append(out.Models, m.status(all))
	}
	x.w.Header().Set("Cache-Control", "no-store")
	return x.respond(http.StatusOK, out)
}

// takeRestarts prefers a supervisor's counts, which outlast the gateway's own restarts.
func (n *Nodes) takeRestarts(histories map[string]supervise.History) {
	if history, ok := histories[""]; ok {
		n.Gateway.TakeRestarts(history)
	}
	for i, member := range n.Nodes {
		if history, ok := histories[member.Address]; ok {
			n.Nodes[i].TakeRestarts(history)
		}
	}
}

// status counts the model's nodes among the pool's members.
func (m *servedModel) status(members []nodepool.Status) ModelStatus {
	out := ModelStatus{Name: m.model.Name, Aliases: append([]string{}, m.model.Aliases...)}
	for _, node := range members {
		if node.Pool() != m.pool {
			continue
		}
		out.Nodes++
		switch {
		case node.State != nodepool.Ready:
		case node.Role == nodepool.Decode:
			out.DecodeNodes++
		default:
			out.PrefillNodes++
		}
	}
	out.Ready = out.DecodeNodes > 0
	return out
}

// DrainRequest is the body of POST /v1/nodes/drain.
type DrainRequest struct {
	Node           string   `json:"node"`
	TimeoutSeconds *float64 `json:"timeout_seconds"`
	Undo           bool     `json:"undo"`
}

// DrainResponse names the node that has been told.
type DrainResponse struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

const maxDrainSeconds = 24 * 60 * 60

func (s *server) drain(x *exchange, body []byte) error {
	var r DrainRequest
	if err := jsonin.Decode(body, &r); err != nil {
		return err
	}
	seconds := *cmp.Or(r.TimeoutSeconds, new(30.0))
	switch {
	case r.Node == "":
		return infer.Invalid("node", "must be a node's name or address")
	case seconds < 0 || seconds > maxDrainSeconds:
		return infer.Invalid("timeout_seconds", "must be from 0 to %d, got %v", maxDrainSeconds, seconds)
	}
	node, err := s.Pool.Drain(x.req.Context(), r.Node, time.Duration(seconds*float64(time.Second)), r.Undo)
	switch {
	case errors.Is(err, nodepool.ErrNoSuchNode):
		return &infer.Error{Status: http.StatusNotFound, Code: "not_found", Param: "node", Message: err.Error()}
	case err != nil:
		return &infer.Error{Status: http.StatusBadGateway, Message: err.Error()}
	}
	return x.respond(http.StatusOK, DrainResponse{node.Name, node.Address})
}
