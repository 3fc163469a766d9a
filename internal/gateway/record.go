package gateway

import (
	"net/http"
	"strings"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// maxFailureBytes keeps a failure's record small.
const maxFailureBytes = 256

// record adds a finished request to the request log, its trace and the process's log.
func (s *server) record(x *exchange, route string, r route) {
	if r.unlogged {
		return
	}
	record := x.newRecord(route)
	x.endSpan(r.method, record)
	if r.access != anyone {
		x.logLine(record)
	}
	// Management routes are not in the request log, and probes and refused callers are only counted.
	switch {
	case s.Log == nil || r.access == admins || r.access == operators:
	case r.access == anyone || r.method == "" || x.status == http.StatusUnauthorized || x.status == http.StatusForbidden:
		s.Log.Count(route, x.status)
	case x.lastEvent.Report == nil:
		s.Log.Add(x.id, record, nil)
	default:
		s.Log.Add(x.id, record, x.lastEvent.Report.Started.GetLandmarks(), x.lastEvent.Sequences()...)
	}
}

func (x *exchange) newRecord(route string) *pb.LogRecord {
	failure := x.cause()
	record := &pb.LogRecord{
		Route:           route,
		Status:          uint32(x.status),
		Tenant:          x.tenant,
		Model:           reqlog.Name(x.model),
		TotalMicros:     micros(time.Since(x.received)),
		Failure:         strings.ToValidUTF8(failure[:min(len(failure), maxFailureBytes)], ""),
		ClientRequestId: x.clientID,
		Conversation:    uint64(x.conversation),
		TraceId:         x.traceID,
	}
	report, usage := x.lastEvent.Report, x.lastEvent.Usage
	if report == nil {
		return record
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
	return record
}

func micros(d time.Duration) uint64 { return uint64(d.Microseconds()) }
