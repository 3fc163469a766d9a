package inspect_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/kvstore/server"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// logPrompts logs the same prompt of ten pages so many times, and returns the ids.
func (s *stores) logPrompts(store, n int, change func(*pb.LogRecord)) (ids []string) {
	marker := reqlog.NewMarker()
	var entries []*pb.LogEntry
	for range n {
		id := reqlog.NewID()
		record := generation()
		e := &pb.LogEntry{Id: id[:]}
		started := &pb.Started{Landmarks: &pb.Landmarks{PageTokens: 1}}
		record.Footprints, e.Marks = marker.Footprints([]reqlog.Sequence{{Started: started, Prompt: make([]int32, 10), PromptTokens: 10}})
		change(record)
		e.Record = must(proto.Marshal(record))
		entries = append(entries, e)
		ids = append(ids, id.String())
	}
	must(pb.NewLogServiceClient(s.members[store].Conn).Append(s.t.Context(), &pb.AppendRequest{Entries: entries}))
	return ids
}

func TestFootprintsComeInPartsFromEveryStore(t *testing.T) {
	s := start(t, 2, server.Config{RAMBytes: 1 << 20, RequestLog: 2000})
	large := func(r *pb.LogRecord) { r.DecodeNode = strings.Repeat("n", 3000) }
	want := slices.Concat(s.logPrompts(0, 400, large), s.logPrompts(1, 400, large))
	s.logPrompts(0, 1, func(r *pb.LogRecord) { r.Tenant = "other" })
	var got []string
	parts := 0
	for q := (inspect.FootprintsRequest{Period: inspect.Period{Tenant: new("")}}); parts == 0 || q.After != ""; parts++ {
		part := must(s.pool().Footprints(t.Context(), q))
		for _, raw := range part.Entries {
			if len(must(raw.Decode()).SplitMarks()) == 1 {
				got = append(got, raw.ID)
			}
		}
		q.After = part.Next
	}
	if parts != 2 || !slices.Equal(got, want) {
		t.Errorf("got %d entries in %d parts", len(got), parts)
	}
	for _, q := range []inspect.FootprintsRequest{{After: "7"}, {WarmUpSeconds: -1}} {
		if _, err := s.pool().Footprints(t.Context(), q); !errors.Is(err, inspect.ErrInvalid) {
			t.Errorf("%+v: got %v", q, err)
		}
	}
}

func TestASizerAnswersAgainFromMemory(t *testing.T) {
	s := start(t, 1, server.Config{RAMBytes: 1 << 20, RequestLog: 100})
	s.logPrompts(0, 2, func(*pb.LogRecord) {})
	sizer := inspect.NewSizer()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sizer.Sizing(s.pool(), cancelled, inspect.Period{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	first := must(sizer.Sizing(s.pool(), t.Context(), inspect.Period{}))
	if first.Requests != 2 || first.Infinite.HitRate != 9.0/20 || first.Current != nil {
		t.Errorf("got %+v", first)
	}
	s.logPrompts(0, 1, func(*pb.LogRecord) {})
	if again := must(sizer.Sizing(s.pool(), t.Context(), inspect.Period{})); again.Requests != 2 || !again.To.Equal(first.To) {
		t.Errorf("got %+v", again)
	}
	if other := must(sizer.Sizing(s.pool(), t.Context(), inspect.Period{Since: "1h"})); other.Requests != 3 {
		t.Errorf("got %+v", other)
	}
}
