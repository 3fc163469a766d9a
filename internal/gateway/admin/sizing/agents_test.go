package sizing_test

import (
	"bufio"
	"encoding/json"
	"math"
	"os"
	"testing"
	"time"

	"github.com/ulikunitz/xz"
	"google.golang.org/protobuf/proto"

	"github.com/terrace-kv/terrace/internal/gateway/admin/reqlog"
	"github.com/terrace-kv/terrace/internal/gateway/admin/sizing"
	"github.com/terrace-kv/terrace/kvstore/replay"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

// tracedTurns reads TERRACE_TEST_TRACE. A reply's pages are its own, since the trace does not name them.
func tracedTurns(t testing.TB) (turns []turn) {
	const blockTokens = 256
	path := os.Getenv("TERRACE_TEST_TRACE")
	if path == "" {
		t.Skip("set TERRACE_TEST_TRACE to an .xz trace with blocks of 256 tokens")
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	text, err := xz.NewReader(bufio.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	seen := map[int32]bool{}
	replyPage := int32(0)
	for lines := json.NewDecoder(text); lines.More(); {
		var line struct {
			Timestamp int64
			Stop      string
			Tokens    int     `json:"input_length"`
			Output    int     `json:"output_length"`
			Blocks    []int32 `json:"hash_ids"`
		}
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		next := turn{at: time.Duration(line.Timestamp) * time.Millisecond, prompt: line.Blocks[:line.Tokens/blockTokens], endsTurn: line.Stop == "end_turn"}
		for _, page := range next.prompt {
			if seen[page] {
				next.shared++
			}
			seen[page] = true
		}
		for range (line.Tokens%blockTokens + line.Output) / blockTokens {
			replyPage--
			next.reply = append(next.reply, replyPage)
		}
		turns = append(turns, next)
	}
	return turns
}

// recordingBytes is what an entry takes beyond one without a footprint, with the key of its marks and the model's name.
func recordingBytes(e reqlog.Entry) int {
	const keyBytes = 17
	f := proto.CloneOf(e.Footprints[0])
	// These take more bytes with real pages.
	f.PageTokens = 256
	f.PromptTokens *= 256 / pageTokens
	return proto.Size(&pb.LogRecord{Model: "Qwen/Qwen3.5-35B-A3B", Footprints: []*pb.Footprint{f}}) + keyBytes + len(e.Marks)
}

func TestRecordingATrace(t *testing.T) {
	turns := tracedTurns(t)
	for _, c := range []struct {
		gateways int
		cached   bool
	}{{1, true}, {1, false}, {8, false}} {
		gateways := make([]*reqlog.Marker, c.gateways)
		for i := range gateways {
			gateways[i] = reqlog.NewMarker()
		}
		traffic := new(sizing.Traffic)
		bytes := 0
		for i, turn := range turns {
			if c.cached {
				turn.cached = turn.shared
			}
			e := logged(gateways[i%len(gateways)], turn.at, turn.sequence())
			bytes += recordingBytes(e)
			traffic.Add(e)
		}
		got := traffic.Recording().Totals().Ceiling()
		t.Logf("%+v: %d bytes a request, and a ceiling of %.4f for %.4f", c, bytes/len(turns), got, ceiling(turns))
		near(t, "the ceiling", got, ceiling(turns), 0.002)
		if bytes >= 200*len(turns) {
			t.Error("recording costs too much")
		}
	}
}

func TestPlayingASampleOfATracesPages(t *testing.T) {
	const mebibyte, gibibyte = 1 << 20, 1 << 30
	trace := record(new(sizing.Traffic), tracedTurns(t)...).Recording()
	trace.Models[0].DeviceBytes = 16 * gibibyte
	// Checkpoints are spaced in tokens, so the pages need their real length.
	trace.Models[0].PageSize = 256
	for i := range trace.Len() {
		trace.At(i).Tokens = trace.At(i).Tokens/pageTokens*256 + i%256
	}
	for _, shape := range []replay.Shape{
		{PageBytes: 5 * mebibyte},
		{PageBytes: 5 * mebibyte, WindowPages: 1, WindowPageBytes: 62 * mebibyte},
		{PageBytes: 5 * mebibyte, WindowPages: 4, WindowPageBytes: 25 * mebibyte},
	} {
		trace.Models[0].Shape = shape
		for _, ram := range []int64{64 * gibibyte, 256 * gibibyte} {
			var rates [2]float64
			for i, step := range []int{1, trace.QuickStep()} {
				begun := time.Now()
				outcome, _ := trace.Run(t.Context(), replay.Sizes{RAMBytes: ram, DeviceScale: 1, Step: step})
				rates[i] = outcome.HitRate
				t.Logf("%+v in %d GiB, one page in %d: %+v in %v", shape, ram/gibibyte, step, outcome.Result, time.Since(begun))
			}
			if math.Abs(rates[0]-rates[1]) > 0.01 {
				t.Error("the sample is off")
			}
		}
	}
}
