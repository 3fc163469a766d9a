package inspect

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/admin/report"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// footprintsBytes is about the most that one answer holds.
const footprintsBytes = 2 << 20

// FootprintsRequest asks for a part of the entries that a period's trace is made from.
type FootprintsRequest struct {
	Period
	// WarmUpSeconds adds the entries of so long before the period.
	WarmUpSeconds int64 `json:"warm_up_seconds,omitempty"`
	// After is the Next of the last answer.
	After string `json:"after,omitempty"`
}

// Footprints has generations and samples, oldest first. A trace may be of any length, so its reader puts it together.
type Footprints struct {
	From    time.Time  `json:"from"`
	To      time.Time  `json:"to"`
	Entries []RawEntry `json:"entries"`
	// Next is empty after the last entry.
	Next string `json:"next"`
	// LogStart is as in Report.
	LogStart *time.Time `json:"log_start"`
	Partial
}

// RawEntry is a LogEntry of log.proto.
type RawEntry struct {
	ID     string `json:"id"`
	Record []byte `json:"record"`
	Marks  []byte `json:"marks"`
}

// Decode parses the entry.
func (raw RawEntry) Decode() (reqlog.Entry, error) {
	id, ok := reqlog.ParseID(raw.ID)
	if !ok {
		return reqlog.Entry{}, invalid("%.40q is not a request's id", raw.ID)
	}
	e := reqlog.Entry{ID: id, LogRecord: new(pb.LogRecord), Marks: raw.Marks}
	return e, proto.Unmarshal(raw.Record, e.LogRecord)
}

// Footprints reads the stores' logs.
func (pool Pool) Footprints(ctx context.Context, q FootprintsRequest) (Footprints, error) {
	from, to, err := q.parse()
	if err != nil {
		return Footprints{}, err
	}
	if q.WarmUpSeconds < 0 {
		return Footprints{}, invalid("warm_up_seconds must not be negative")
	}
	start := time.UnixMilli(from.UnixMilli() - 1000*min(q.WarmUpSeconds, from.Unix()))
	query := reqlog.Query{From: start.Add(-report.SampleLife), To: to, WithMarks: true}
	if q.After != "" {
		after, ok := reqlog.ParseID(q.After)
		if !ok {
			return Footprints{}, invalid("after must be the next of an earlier answer, not %.40q", q.After)
		}
		query.After = after
	}

	out := Footprints{From: from, To: to, Entries: []RawEntry{}}
	bytes := 0
	since, err := pool.read(ctx, query, func(e reqlog.Entry) bool {
		generation := e.OutputTokens > 0 || len(e.Footprints) > 0
		wanted := generation && !e.ID.Time().Before(start) && (q.Tenant == nil || *q.Tenant == e.Tenant)
		if !wanted && e.Sample == nil {
			return true
		}
		record, _ := proto.Marshal(e.LogRecord) // it has just been parsed
		out.Entries = append(out.Entries, RawEntry{e.ID.String(), record, e.Marks})
		bytes += len(record) + len(e.Marks)
		if bytes >= footprintsBytes {
			out.Next = e.ID.String()
		}
		return out.Next == ""
	})
	out.Partial = pool.stores().Partial()
	if since.After(from) {
		out.LogStart = &since
	}
	return out, err
}
