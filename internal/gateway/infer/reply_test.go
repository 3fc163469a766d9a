package infer

import (
	"slices"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat/parse"
	"github.com/terrace-kv/terrace/internal/prompt/tokenizer"
	pb "github.com/terrace-kv/terrace/proto/terrace/v1"
)

func TestOneTokenMaySpanTheEndOfThinking(t *testing.T) {
	r := &reply{parser: parse.New(parse.Options{Thinks: true, Thinking: true}), stops: newStopFilter([]string{"."})}
	defer r.parser.Close(false)
	var event Event
	r.filter(&event, r.parser.Write("so.</think>Yes. No"))
	want := []parse.Part{{Kind: parse.Reasoning, Text: "so."}, {Kind: parse.Text, Text: "Yes"}}
	if blocks := Collect([]Event{event}); !slices.Equal(event.Parts, want) || event.Stop != "." || len(blocks) != 2 || blocks[1].Text() != "Yes" {
		t.Errorf("got %+v", event)
	}
}

func TestSpecialTokensAreSpelledOnlyIfTheRequestKeepsThem(t *testing.T) {
	tokens, err := tokenizer.Load("../../prompt/tokenizer/testdata/qwen3")
	if err != nil {
		t.Fatal(err)
	}
	ids := tokens.Bare(tokens.Encode("a<|im_start|>😀<|im_end|>"))
	for _, c := range []struct {
		params Params
		want   string
	}{
		{Params{KeepStop: true}, "a😀"},
		{Params{KeepSpecialTokens: true}, "a<|im_start|>😀"},
		{Params{KeepSpecialTokens: true, KeepStop: true}, "a<|im_start|>😀<|im_end|>"},
	} {
		r := &reply{
			params: c.params, tokenizer: tokens, decoder: tokens.NewDecoder(nil), parser: parse.New(parse.Options{}),
			stops: newStopFilter(nil), stopTokens: ids[len(ids)-1:], guard: &callGuard{},
		}
		var events []Event
		for _, id := range ids[:len(ids)-1] {
			events = append(events, r.next(&pb.Token{Id: id}))
		}
		events = append(events, r.next(&pb.Token{Id: r.stopTokens[0], Finish: pb.FinishReason_FINISH_REASON_STOP}))
		if got := Collect(events).Last().Text(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
