package present

import (
	"cmp"
	"fmt"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
)

// Nodes prints a pool's members.
func (p *Printer) Nodes(nodes []nodepool.Status) {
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
			n.Name, string(n.Role), n.Address, string(n.State), uptime(n.Uptime), restarts(n.Uptime), n.Model, short(n.Fingerprint),
			contextLength, n.Store, running, queued, queuedTokens, where, n.Reason,
		})
	}
	p.Table([]string{
		"NAME", "ROLE", "ADDRESS", "STATE", "UPTIME", "RESTARTS", "MODEL", "FINGERPRINT",
		"CONTEXT", "STORE", "RUNNING", "QUEUED", "QUEUED TOKENS", "DEVICE", "REASON",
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
