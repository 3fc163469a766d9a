package gateway_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

const report = `{"cached":{"device":0,"ram":1,"disk":0,"peer":0},"computed":2,"prefill_node":"","decode_node":"decode-0","miss_reason":"new_suffix"}`

func TestWholeShapes(t *testing.T) {
	s, _ := single(t, says("aé"))
	s.post(chatPath, "\ufeff{"+hello+`,"unknown":[1],"max_tokens":null}`).
		expect("object", `"chat.completion"`).
		expect("choices", `[{"index":0,"message":{"role":"assistant","content":"aé","refusal":null},"logprobs":null,"finish_reason":"stop"}]`)
	s.post(textPath, `{"prompt":"abc","max_tokens":3,"logprobs":1}`).
		expect("object", `"text_completion"`).
		expect("usage", `{"prompt_tokens":3,"completion_tokens":3,"total_tokens":6,"prompt_tokens_details":{"cached_tokens":1}}`).
		expect("terrace", report).
		expect("choices", `[{"index":0,"text":"aé","finish_reason":"length","logprobs":{
			"tokens":["a","bytes:\\xc3","bytes:\\xa9"],"token_logprobs":[-0.5,-0.5,-0.5],"text_offset":[0,1,1],
			"top_logprobs":[{"a":-0.5},{"bytes:\\xc3":-0.5},{"bytes:\\xa9":-0.5}]}}]`)
	for _, prompt := range []string{`"abc"`, `["abc"]`, `[97,98,99]`, `[[97,98,99]]`} {
		s.post(textPath, `{"echo":true,"prompt":`+prompt+`}`).expect("choices.0.text", `"abcaé"`).expect("terrace", report)
	}
}

func TestStreamShapes(t *testing.T) {
	s, _ := single(t, says("a🙂"))
	a := s.post(chatPath, `{`+hello+`,"stream":true,"max_tokens":1}`)
	events, done := a.events()
	if len(events) != 3 || !done || a.header.Get("Content-Type") != "text/event-stream" {
		t.Fatal(a)
	}
	events[0].expect("choices.0.delta", `{"role":"assistant","content":""}`).expect("object", `"chat.completion.chunk"`)
	events[1].expect("choices", `[{"index":0,"delta":{"content":"a"},"logprobs":null,"finish_reason":null}]`).expect("usage", `"absent"`)
	events[2].expect("choices.0.delta", `{}`).expect("choices.0.finish_reason", `"length"`).expect("terrace.cached.ram", "1")

	events, _ = s.post(textPath, `{"prompt":"abc","echo":true,"stream":true,"stream_options":{"include_usage":true}}`).events()
	if got := texts(events); !slices.Equal(got, []string{"abc", "a", "🙂"}) {
		t.Fatalf("got %q", got)
	}
	events[3].expect("choices.0.finish_reason", `"stop"`).expect("usage", "null").expect("terrace", `"absent"`)
	events[4].expect("choices", "[]").expect("usage.completion_tokens", "6").expect("terrace", report)

	events, _ = s.post(textPath, `{"prompt":"abc","max_tokens":3,"stream":true,"stream_options":{"include_usage":true,"continuous_usage_stats":true}}`).events()
	for i, want := range []string{"1", "2", "3", "3", "3"} {
		events[i].expect("usage.completion_tokens", want)
	}
	if got := texts(events); !slices.Equal(got, []string{"a", "\ufffd"}) {
		t.Errorf("half a character came as %q", got)
	}
}

func TestStopStrings(t *testing.T) {
	cancelled := make(chan struct{}, 2)
	s, _ := single(t, func(c *call) error {
		c.begin("one <e<end> two")
		<-c.Context().Done()
		cancelled <- struct{}{}
		return nil
	})
	s.post(textPath, `{"prompt":"x","stop":"<end>"}`).
		expect("choices.0.text", `"one <e"`).expect("choices.0.finish_reason", `"stop"`).expect("usage.completion_tokens", "11")
	events, done := s.post(textPath, `{"prompt":"x","stop":["two","<end>"],"stream":true}`).events()
	if got := strings.Join(texts(events), "|"); got != "o|n|e| |<e" || !done {
		t.Errorf("got %q", got)
	}
	<-cancelled
	<-cancelled
}

func TestHeldTextIsReleasedAtTheEnd(t *testing.T) {
	s, _ := single(t, says("a<en"))
	s.post(textPath, `{"prompt":"x","stop":"<end>"}`).expect("choices.0.text", `"a<en"`)
	s.post(textPath, `{"prompt":"x","stop":"<end>","max_tokens":3}`).
		expect("choices.0.text", `"a<e"`).expect("choices.0.finish_reason", `"length"`)
}

func TestInfiniteLogprobsStayJSON(t *testing.T) {
	s, _ := single(t, func(c *call) error {
		c.begin("")
		c.token(&pb.Token{
			Id: 'a', Logprob: float32(math.NaN()), Finish: pb.FinishReason_FINISH_REASON_LENGTH,
			Top: []*pb.Alternative{{Id: 'b', Logprob: float32(math.Inf(-1))}},
		})
		return nil
	})
	s.post(chatPath, `{`+hello+`,"logprobs":true,"top_logprobs":1}`).expect("choices.0.logprobs",
		`{"content":[{"token":"a","bytes":[97],"logprob":-9999,"top_logprobs":[{"token":"b","bytes":[98],"logprob":-9999}]}],"refusal":null}`)
}
