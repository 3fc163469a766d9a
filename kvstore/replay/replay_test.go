package replay

import (
	"encoding/xml"
	"strings"
	"testing"
)

const block = 4096

func read(t *testing.T, text string) *Trace {
	trace, err := Read(strings.NewReader(text), 10)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

// run plays a trace of one model.
func run(t *testing.T, trace *Trace, shape Shape, ramBytes, diskBytes int64) Result {
	trace.Models[0].Shape = shape
	outcome, err := trace.Run(t.Context(), Sizes{RAMBytes: ramBytes, DiskBytes: diskBytes, DeviceScale: 1})
	if err != nil {
		t.Fatal(err)
	}
	return outcome.Result
}

const small = `{"input_length": 35, "hash_ids": [1, 2, 3, 9]}
{"input_length": 20, "hash_ids": [-7, 18446744073709551615]}
{"input_length": 45, "hash_ids": [1, 2, 3, 4], "timestamp": 5}
`

func TestHitsByTier(t *testing.T) {
	for _, text := range []string{small, "\ufeff" + strings.ReplaceAll(small, "\n", " \r\n\r\n")} {
		trace := read(t, text)
		if trace.Totals().Ceiling() != 0.3 || trace.Len() != 3 {
			t.Errorf("the ceiling is %v", trace.Totals().Ceiling())
		}
		for _, want := range []Result{
			{5 * block, 0, 0.3, 0, 0.3, 0, 2.0 / 3}, {3 * block, 0, 0.1, 0, 0.1, 0, 2.0 / 3}, {3 * block, 9 * block, 0.3, 0, 0.1, 0.2, 2.0 / 3}, {0, 0, 0, 0, 0, 0, 1},
		} {
			if got := run(t, trace, Shape{PageBytes: block}, want.RAMBytes, want.DiskBytes); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	}
}

func TestAForkHitsOnceItHasAWindow(t *testing.T) {
	trace := read(t, `{"input_length": 50, "hash_ids": [1, 2, 3, 4, 5]}
		{"input_length": 50, "hash_ids": [1, 2, 13, 14, 15]}
		{"input_length": 100, "hash_ids": [1, 2, 23, 24, 25, 26, 27, 28, 29, 30]}`)
	if got := run(t, trace, Shape{PageBytes: block, WindowPageBytes: block, WindowPages: 1}, 100*block, 0); got.HitRate != 0.1 || trace.Totals().Ceiling() != 0.2 {
		t.Errorf("got %+v", got)
	}
}

func TestBadLinesAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"input_length": 35, "hash_ids": [1`:                                     "line 4: unexpected end",
		`{"input_length": 35}`:                                                    "line 4: a request needs hash_ids",
		`{"input_length": "35", "hash_ids": []}`:                                  "line 4: input_length can't be a JSON string",
		`{"input_length": 5, "hash_ids": [1.5]}`:                                  "line 4: hash_ids must hold 64-bit integers, not 1.5",
		`{"input_length": 100, "hash_ids": [1, 2]}`:                               "line 4: 100 tokens have 2 hash_ids",
		`{"input_length": 5, "hash_ids": [], "terrace_record": {"page_size": 0}}`: "line 4: terrace_record.page_size must be from 1",
		`{"input_length": 5, "hash_ids": [1], "terrace_record": {"page_size": 4, "stores": 1, "earlier_pages": 2}}`: "line 4: terrace_record.earlier_pages must be from 0 to 1",
		`[1]`: "line 4: a request can't be a JSON array",
	} {
		if _, err := Read(strings.NewReader(small+line), 10); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestTheCurveRisesToTheCeiling(t *testing.T) {
	trace := read(t, small)
	trace.Models[0].PageBytes = 1 << 20
	curve, err := trace.Curve(t.Context())
	if err != nil || curve[0].HitRate != 0 || curve[len(curve)-1].HitRate != trace.Totals().Ceiling() {
		t.Fatalf("got %+v, %v", curve, err)
	}
	var svg struct {
		Points []struct{} `xml:"circle"`
	}
	if err := xml.Unmarshal([]byte(Chart(curve, trace.Totals().Ceiling())), &svg); err != nil || len(svg.Points) != len(curve) {
		t.Errorf("the chart has %d points: %v", len(svg.Points), err)
	}
}

func TestAFinishedTurnMakesRoomFirst(t *testing.T) {
	for fields, want := range map[string]float64{
		`"timestamp": 2000, "stop": "end_turn"`: 0.25, `"timestamp": 2000, "stop": "tool_use"`: 0, `"stop": "end_turn"`: 0,
		`"timestamp": "noon", "stop": 7`: 0, `"timestamp": 2000, "stop": "end_turn", "output_length": 1`: 0,
	} {
		trace := read(t, `{"input_length": 10, "hash_ids": [1], "timestamp": 1000}
			{"input_length": 10, "hash_ids": [2], `+fields+`}
			{"input_length": 10, "hash_ids": [3], "timestamp": 3000}
			{"input_length": 10, "hash_ids": [1], "timestamp": 4000}`)
		if got := run(t, trace, Shape{PageBytes: block}, 2*block, 0); got.HitRate != want {
			t.Errorf("%s: the hit rate is %v", fields, got.HitRate)
		}
	}
}

func TestAHintInATraceKeepsItsPromptForItsTime(t *testing.T) {
	for seconds, want := range map[string]float64{"60": 2.0 / 16, "1": 0, `"long"`: 0} {
		trace := read(t, `{"input_length": 20, "hash_ids": [1, 2], "timestamp": 0, "keep_seconds": `+seconds+`}
			{"input_length": 60, "hash_ids": [11, 12, 13, 14, 15, 16], "timestamp": 2000}
			{"input_length": 60, "hash_ids": [21, 22, 23, 24, 25, 26], "timestamp": 3000}
			{"input_length": 20, "hash_ids": [1, 2], "timestamp": 4000}`)
		if got := run(t, trace, Shape{PageBytes: block}, 8*block, 0); got.HitRate != want {
			t.Errorf("%s seconds: got %+v", seconds, got)
		}
	}
}
