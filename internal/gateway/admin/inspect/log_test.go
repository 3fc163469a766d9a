package inspect_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/cluster/link"
	"github.com/terrace-kv/terrace/internal/gateway/admin/inspect"
	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/nodepool"
	"github.com/terrace-kv/terrace/internal/testutil/testproc"
	"github.com/terrace-kv/terrace/kvstore/server"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const chatRoute = "/v1/chat/completions"

func generation() *pb.LogRecord {
	return &pb.LogRecord{Route: chatRoute, Status: http.StatusOK, PromptTokens: 10, OutputTokens: 1}
}

func TestTheLogKeepsItsNewestThroughRestarts(t *testing.T) {
	s := start(t, 1, server.Config{RAMBytes: 1 << 20, RequestLog: 200})
	var ids []reqlog.ID
	for round := range 7 {
		var entries []*pb.LogEntry
		for range 50 {
			id := reqlog.NewID()
			ids = append(ids, id)
			entries = append(entries, &pb.LogEntry{Id: id[:], Record: must(proto.Marshal(generation()))})
		}
		time.Sleep(2 * time.Millisecond)
		for range 2 { // as after a call that timed out
			must(pb.NewLogServiceClient(s.members[0].Conn).Append(t.Context(), &pb.AppendRequest{Entries: entries}))
		}
		if round%3 == 2 {
			s.restart(0)
		}
		r := must(s.pool().Report(t.Context(), inspect.ReportRequest{}))
		if want := min(len(ids), 200-2*min(round/4, 1)); int(r.Generations) != want || (r.LogStart != nil) != (round > 3) {
			t.Fatalf("after %d, it has %d from %v, want %d", len(ids), r.Generations, r.LogStart, want)
		}
	}
	if got := must(s.pool().Requests(t.Context(), inspect.RequestsRequest{Selection: inspect.Selection{Limit: 2}})).Requests; len(got) != 2 || got[0].ID != ids[349].String() || got[1].ID != ids[348].String() {
		t.Errorf("got %+v", got)
	}
	if _, err := s.pool().Past(t.Context(), ids[0], false); !errors.Is(err, inspect.ErrNotFound) || !strings.Contains(err.Error(), "older than the log") {
		t.Errorf("got %v", err)
	}
}

func TestRecordsGoToAnotherStoreAndAreCountedOnce(t *testing.T) {
	s := start(t, 2, server.Config{RAMBytes: 1 << 20, RequestLog: 1000})
	members := must(nodepool.New(nodepool.Config{Decode: []string{"unix:" + t.TempDir() + "/none"}, Stores: []string{s.all[0].Addr, s.all[1].Addr}}))
	defer members.Close()
	log := reqlog.NewRecorder(members, link.Credentials{}, nil)
	defer log.Close(t.Context())
	add := func() {
		log.Add(reqlog.NewID(), generation(), nil)
		log.Count("/health", http.StatusOK)
		log.Count(chatRoute, http.StatusUnauthorized)
	}
	flush := func() {
		testproc.Eventually(t, "a store takes the log", func() bool { return log.Flush(t.Context()) == nil })
	}
	for down := range 2 {
		s.all[down].Stop()
		add()
		flush()
		s.restart(down)
	}
	s.all[0].Stop()
	s.all[1].Stop()
	add()
	s.all[0].Restart()
	s.restart(1)
	flush()
	r := must(s.pool().Report(t.Context(), inspect.ReportRequest{}))
	if r.Generations != 3 || r.HealthChecks != 3 || r.Requests["chat"] != 6 || r.Statuses["401"] != 3 || r.Missing() != nil {
		t.Errorf("got %+v", r)
	}
	if part := must(s.pool()[1:].Report(t.Context(), inspect.ReportRequest{})); part.Generations == 0 || part.Generations == 3 {
		t.Errorf("one store has %d of them", part.Generations)
	}
}
