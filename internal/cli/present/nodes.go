package present

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Nodes prints a pool's members, its models if there are several, and the gateway's own uptime.
func (p *Printer) Nodes(pool gateway.Nodes) {
	p.members(pool.Nodes)
	if len(pool.Models) > 1 {
		p.Line("")
		p.models(pool.Models)
	}
	p.Line("")
	for _, d := range pool.Left {
		p.Line("%s left the pool %s.", d.Name, ago(&d.Time))
	}
	p.Table(nil, [][]string{
		{"Gateway's uptime", uptime(pool.Gateway)},
		{"Gateway's restarts", restarts(pool.Gateway)},
		{"Restarts count from", clock(pool.Gateway.RestartsSince)},
	})
}

func (p *Printer) models(models []gateway.ModelStatus) {
	var rows [][]string
	for _, m := range models {
		state := "ready"
		if !m.Ready {
			state = "no decode node"
		}
		rows = append(rows, []string{m.Name, state, comma(m.Nodes), comma(m.DecodeNodes), comma(m.PrefillNodes), strings.Join(m.Aliases, ", ")})
	}
	p.Table([]string{"MODEL", "STATE", "NODES", "READY DECODE", "READY PREFILL", "ALIASES"}, rows)
}

func (p *Printer) members(nodes []nodepool.Status) {
	var rows [][]string
	for _, n := range nodes {
		var contextLength, running, queued, queuedTokens, where string
		if n.Role != nodepool.Store && n.State != nodepool.Down {
			contextLength = comma(n.ContextLength)
			running = comma(n.Running)
			queued = comma(n.Queued)
			queuedTokens = comma(n.QueuedTokens)
			where = device(n)
		}
		rows = append(rows, []string{
			n.Name, string(n.Role), n.Address, string(n.State), n.Model, short(n.Fingerprint),
			contextLength, n.Store, running, queued, queuedTokens, uptime(n.Uptime), restarts(n.Uptime), where, n.Reason,
		})
	}
	p.Table([]string{
		"NAME", "ROLE", "ADDRESS", "STATE", "MODEL", "FINGERPRINT",
		"CONTEXT", "STORE", "RUNNING", "QUEUED", "QUEUED TOKENS", "UPTIME", "RESTARTS", "DEVICE", "REASON",
	}, rows)
}

// uptime is like "3d4h", with the two largest units.
func uptime(u nodepool.Uptime) string {
	if u.UptimeSeconds == nil {
		return none
	}
	d := time.Duration(*u.UptimeSeconds) * time.Second
	switch {
	case d >= 24*time.Hour:
		return fmt.Sprintf("%dd%dh", d/(24*time.Hour), d/time.Hour%24)
	case d >= time.Hour:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d/time.Minute%60)
	}
	return d.String()
}

// restarts is like "2 (last 5 minutes ago, signal: killed)".
func restarts(u nodepool.Uptime) string {
	last := "last " + ago(u.Restarted)
	switch {
	case u.Restarts == 0:
		return "0"
	case u.RestartCause != "":
		last += ", " + u.RestartCause
	}
	return fmt.Sprintf("%s (%s)", comma(u.Restarts), last)
}

func device(n nodepool.Status) string {
	g := n.GPU
	switch {
	case g == nil:
		return cmp.Or(n.Engine, n.Kernels)
	case g.MemoryTotalBytes == 0:
		return g.Name
	default:
		return fmt.Sprintf("GPU %d %s, %d%% busy, %s of %s, %d °C", g.Index, g.Name, g.UtilizationPercent, size(g.MemoryUsedBytes), size(g.MemoryTotalBytes), g.TemperatureCelsius)
	}
}
