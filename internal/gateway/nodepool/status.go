package nodepool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// State is what a process is good for now.
type State string

// The states.
const (
	Ready    State = "ready"
	Draining State = "draining"
	Down     State = "down"
	// Unpaired is a healthy node that can be given no work.
	Unpaired State = "unpaired"
)

// Status is the state of one process.
type Status struct {
	// Name is the one a node gives itself, or else the role and its place in the list
	// or, if it was discovered, its address.
	Name    string `json:"name"`
	Role    Role   `json:"role"`
	Address string `json:"address"`
	State   State  `json:"state"`
	// Reason says why the process is not ready, or what a ready one lacks.
	Reason string `json:"reason"`
	Uptime
	// The rest describes a node. Store is the name of its own, if the pool lists that.
	Fingerprint   string `json:"fingerprint"`
	ContextLength uint32 `json:"context_length"`
	Store         string `json:"store"`
	Running       uint32 `json:"running"`
	Queued        uint32 `json:"queued"`
	QueuedTokens  uint64 `json:"queued_tokens"`

	// Model is the name that the node serves under.
	Model string `json:"model"`
	// Engine is sglang or vllm, or empty for the built-in one.
	Engine  string `json:"engine"`
	Kernels string `json:"kernels"`
	// GPU is nil on the CPU.
	GPU *GPU `json:"gpu"`

	pool  *Pool
	conn  *grpc.ClientConn
	about *pb.DescribeResponse
	tiers []*pb.TierStats
}

// GPU is a node's card. All but its name is zero until ReadGPUs.
type GPU struct {
	Name               string `json:"name"`
	Index              uint32 `json:"index"`
	MemoryTotalBytes   uint64 `json:"memory_total_bytes"`
	MemoryUsedBytes    uint64 `json:"memory_used_bytes"`
	UtilizationPercent uint32 `json:"utilization_percent"`
	TemperatureCelsius uint32 `json:"temperature_celsius"`
}

// Pool returns the pool of the model whose name a node last gave, or nil.
func (s Status) Pool() *Pool { return s.pool }

// Conn reaches the process.
func (s Status) Conn() *grpc.ClientConn { return s.conn }

// About is a node's last answer to a heartbeat.
func (s Status) About() *pb.DescribeResponse { return s.about }

// Tiers returns the tiers that the process last reported.
func (s Status) Tiers() []*pb.TierStats { return s.tiers }

// Statuses lists the prefill nodes of all models, then their decode nodes, then the stores.
func (r *roster) Statuses() []Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := make([]Status, len(r.all))
	for i, m := range r.all {
		s := Status{
			Name:          m.name,
			Role:          m.role,
			Address:       m.address,
			Fingerprint:   m.about.GetFingerprint(),
			ContextLength: m.about.GetContextLength(),
			conn:          m.conn,
			about:         m.about,
		}
		s.pool = m.pool
		s.tiers = m.tiers
		s.Engine = m.about.GetEngine()
		s.Kernels = m.about.GetKernels()
		s.Model = cmp.Or(m.loads.last.GetServedModelName(), servedName(m.about))
		if m.about.GetGpu() != "" {
			s.GPU = &GPU{Name: m.about.GetGpu()}
		}
		var why error
		s.State, why = r.poolOf(m).state(m)
		s.Uptime = m.history.uptime(s.State != Down)
		if why != nil {
			s.Reason = why.Error()
		}
		if m.store != nil {
			s.Store = m.store.name
		}
		if load := m.about.GetLoad(); s.State != Down && len(load.GetTokensAhead()) > 0 {
			s.Running = load.GetRunning()
			s.Queued = load.GetQueued()
			s.QueuedTokens = slices.Max(load.GetTokensAhead())
		}
		all[i] = s
	}
	return all
}

// Nodes lists the nodes that last gave this model's name.
func (p *Pool) Nodes() []Status {
	return slices.DeleteFunc(p.Statuses(), func(s Status) bool { return s.pool != p })
}

func (p *Pool) state(m *member) (State, error) {
	switch {
	case errors.Is(m.down, errDraining):
		return Draining, nil
	case m.down != nil:
		return Down, m.down
	case !p.usable(m):
		return Unpaired, p.whyUnpaired(m)
	case m.route.StoreDown:
		return Ready, errors.New("its store does not answer")
	case time.Since(m.unreadableAt) < time.Minute:
		return Ready, fmt.Errorf("it has failed to read the store at %s", m.unreadable)
	case m.role != Prefill:
		return Ready, nil
	}
	why := errors.New("no decode node is ready")
	for _, d := range p.members {
		switch {
		case d.role != Decode || !p.usable(d):
		case d.route.Fingerprint != m.route.Fingerprint:
			if !errors.Is(why, errUnlisted) {
				why = errFingerprint
			}
		case reaches(d.route, m):
			return Ready, nil
		default:
			why = errUnlisted
		}
	}
	return Unpaired, why
}

var (
	errFingerprint = errors.New("no decode node has its fingerprint, which covers the weights, page size, KV type and kernels")
	errUnlisted    = errors.New("no decode node shares its store, and that is not among the gateway's ready stores")
)

// ReadGPUs fills in the readings of the cards, leaving those of a node that is slow to answer.
func ReadGPUs(ctx context.Context, nodes []Status) {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, n := range nodes {
		if n.GPU == nil || n.State == Down {
			continue
		}
		calls.Go(func() {
			if r, err := pb.NewNodeServiceClient(n.conn).ReadGpu(ctx, &pb.ReadGpuRequest{}); err == nil {
				n.GPU.Index = r.GetIndex()
				n.GPU.MemoryTotalBytes = r.GetMemoryTotalBytes()
				n.GPU.MemoryUsedBytes = r.GetMemoryUsedBytes()
				n.GPU.UtilizationPercent = r.GetUtilizationPercent()
				n.GPU.TemperatureCelsius = r.GetTemperatureCelsius()
			}
		})
	}
	calls.Wait()
}
