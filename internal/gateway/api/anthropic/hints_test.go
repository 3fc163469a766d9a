package anthropic_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
)

const anHour = `"cache_control":{"type":"ephemeral","ttl":"1h"}`

func TestAnHoursHintCoversThePromptUpToTheEndOfItsMessage(t *testing.T) {
	const whole = -1
	kept := list(`{"type":"text","text":"a",` + anHour + `}`)
	result := user(list(`{"type":"tool_result","content":` + kept + `}`))
	ask, say := user(`"b"`), assistant(`"c"`)
	for _, c := range []struct {
		fields string
		want   []int
	}{
		{hello + `,"cache_control":{"type":"ephemeral"},"system":[{"type":"text","text":"a","cache_control":{"ttl":"5m"}}]`, nil},
		{hello + "," + anHour, []int{whole}},
		{hello + `,"system":"a","tools":[{"name":"ls",` + anHour + `}]`, []int{0}},
		{hello + `,"system":` + kept, []int{1}},
		{messages(user(kept)) + "," + anHour, []int{whole}},
		{messages(user(kept), say, ask) + `,"system":` + kept, []int{1, 2}},
		{messages(ask, assistant(kept), say, ask), []int{2}},
		{messages(ask, say, result, say, user(kept)), []int{3, whole}},
		{messages(ask, assistant(kept)), []int{whole}},
		{messages(user(kept), user(kept), user(kept), user(kept), user(kept), ask), []int{1, 2, 3, 5}},
	} {
		var got []int
		for _, keep := range parse(t, c.fields).Keep {
			got = append(got, keep.Messages)
			if keep.For != time.Hour {
				t.Errorf("got %+v", keep)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s keeps %v, want %v", c.fields, got, c.want)
		}
	}
}

func TestTheThreeInputCountsAddUpToThePrompt(t *testing.T) {
	for _, c := range []struct {
		cached, retained int
		created, input   string
	}{{32, 0, "0", "68"}, {0, 96, "96", "4"}, {32, 80, "48", "20"}, {96, 48, "0", "4"}} {
		_, encoder, err := anthropic.Parse([]byte("{"+hello+"}"), infer.Caller{Model: new(infer.Model)})
		if err != nil {
			t.Fatal(err)
		}
		usage := infer.Usage{Prompt: 100, Cached: c.cached, Retained: c.retained}
		body, _ := json.Marshal(encoder.Whole([]infer.Event{{Usage: usage, Finish: infer.StopToken, Last: true}}))
		answer := testapi.Parse(t, string(body)).Expect("usage.input_tokens", c.input, "usage.cache_creation_input_tokens", c.created,
			"usage.cache_creation.ephemeral_1h_input_tokens", c.created, "usage.cache_creation.ephemeral_5m_input_tokens", "0")
		if promptTokens(answer) != usage.Prompt {
			t.Errorf("got %s", body)
		}
	}
}
