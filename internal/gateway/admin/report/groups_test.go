package report

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestTheLargestGroupsAreExactAmongManyMoreThanAreHeld(t *testing.T) {
	const singles = 4 * maxRanked
	// Conversation k has a request at every (1000k)th place, and starts when the ranking is already full.
	play := func(add func(reqlog.Entry)) {
		e := reqlog.Entry{LogRecord: &pb.LogRecord{Status: 200}}
		for i := range uint64(singles) {
			binary.BigEndian.PutUint64(e.ID[:], i+1)
			e.Conversation = 100 + i
			add(e)
			for k := uint64(1); k <= 3 && i > maxRanked; k++ {
				if i%(1000*k) == 0 {
					e.Conversation = k
					add(e)
				}
			}
		}
	}
	ranking := NewRanking(By{Conversation: true})
	play(func(e reqlog.Entry) {
		ranking.Add(e)
		if len(ranking.counts) > maxRanked {
			t.Fatalf("it holds %d groups", len(ranking.counts))
		}
	})
	grouper := ranking.Grouper(3)
	play(grouper.Add)
	got := grouper.Largest()
	for i, g := range got.Groups {
		step := 1000 * (i + 1)
		if want := int64(singles/step - maxRanked/step); *g.Conversation != reqlog.Conversation(i+1).String() || g.Requests != want {
			t.Errorf("group %d is %s with %d requests, want %d", i, *g.Conversation, g.Requests, want)
		}
	}
	if len(got.Groups) != 3 || got.Rest.Requests != singles {
		t.Errorf("got %d groups, and %+v", len(got.Groups), got.Rest)
	}
}

func TestFailuresThatDifferOnlyInNumbersCountTogether(t *testing.T) {
	all := failures{}
	add := func(record *pb.LogRecord) { all.add(reqlog.Entry{ID: reqlog.NewID(), LogRecord: record}) }
	for i := range 3 {
		add(&pb.LogRecord{Status: 400, Failure: fmt.Sprintf("messages[%d] has %d tokens", i, 1000*i)})
		add(&pb.LogRecord{Status: 503, Failure: fmt.Sprintf("decode-%d failed", i%2)})
	}
	add(&pb.LogRecord{Status: 401, Count: 9})
	add(&pb.LogRecord{Status: 500}) // from an earlier release
	var got string
	for _, f := range all.sorted() {
		got += fmt.Sprintf("%d %d %s; ", f.Requests, f.Status, f.Cause)
	}
	const want = "9 401 the key is missing or wrong; 3 400 messages[2] has 2000 tokens; 2 503 decode-0 failed; " +
		"1 500 no cause is on record; 1 503 decode-1 failed; "
	if got != want {
		t.Errorf("got %s", got)
	}

	for i := range 2 * maxFailureKinds {
		add(&pb.LogRecord{Status: 503, Failure: fmt.Sprintf("node-%d failed", i)})
	}
	if most := all.sorted()[0]; len(all) != maxFailureKinds+1 || most.Cause != "other causes" || most.Requests != maxFailureKinds+5 {
		t.Errorf("of %d causes, the first is %+v", len(all), most)
	}
}
