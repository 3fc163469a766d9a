package gateway

import (
	"net/http"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// record adds a finished request to the log. Management routes are not logged, and
// probes and refused callers are only counted.
func (s *server) record(x *exchange, route string, r route) {
	switch {
	case s.Log == nil || r.unlogged || r.access == admins || r.access == operators:
		return
	case r.access == anyone || r.method == "" || x.status == http.StatusUnauthorized || x.status == http.StatusForbidden:
		s.Log.Count(route, x.status)
		return
	}
	record := &pb.LogRecord{
		Route:       route,
		Status:      uint32(x.status),
		Tenant:      x.tenant,
		Model:       reqlog.Name(x.model),
		TotalMicros: micros(time.Since(x.received)),
	}
	report, usage := x.lastEvent.Report, x.lastEvent.Usage
	if report == nil {
		s.Log.Add(x.id, record, nil)
		return
	}
	record.FirstTokenMicros = micros(report.FirstToken)
	record.QueueMicros = micros(min(report.Queued, report.FirstToken))
	record.PromptTokens = uint32(usage.Prompt)
	record.OutputTokens = uint32(usage.Completion)
	record.ReasoningTokens = uint32(usage.Reasoning)
	record.DeviceTokens = uint32(report.Cached.Device)
	record.RamTokens = uint32(report.Cached.RAM)
	record.DiskTokens = uint32(report.Cached.Disk)
	record.PeerTokens = uint32(report.Cached.Peer)
	record.MissReason = report.Started.GetMissReason()
	record.Cause = report.Cause
	record.Parked = uint32(x.lastEvent.Preemptions)
	record.DraftSteps = uint32(usage.Drafts.Steps)
	record.DraftedTokens = uint32(usage.Drafts.Drafted)
	record.AcceptedTokens = uint32(usage.Drafts.Accepted)
	record.MatchedTokens = max(report.Started.GetMatchedTokens(), uint32(usage.Cached))
	record.PrefillNode = reqlog.Name(report.PrefillNode)
	record.DecodeNode = reqlog.Name(report.DecodeNode)
	s.Log.Add(x.id, record, report.Started.GetLandmarks(), x.lastEvent.Sequences()...)
}

func micros(d time.Duration) uint64 { return uint64(d.Microseconds()) }
