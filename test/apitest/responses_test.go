package apitest_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const (
	userHi      = `{"role": "user", "content": "hi"}`
	lsAndCat    = `"tools": [{"type": "function", "name": "ls"}, {"type": "function", "name": "cat"}]`
	notStored   = `"store": false`
	thoughtOnly = "<think>\nHm é.\n</think>\nYes."
)

func inputOf(items ...string) string { return `"input": [` + strings.Join(items, ",") + `]` }

func callOf(name, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", name, arguments)
}

// eventNames returns the types of a stream's events as words, without "response." and repeats.
func eventNames(a testapi.Answer) string {
	var names []string
	for _, event := range a.Events() {
		name := strings.TrimPrefix(event.At("type"), "response.")
		if len(names) == 0 || names[len(names)-1] != name {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func expectRefusalOf(t *testing.T, a testapi.Answer, param string) {
	t.Helper()
	if a.Status != http.StatusBadRequest || a.At("error.param") != param {
		t.Errorf("got %d %.300s, want a refusal of %s", a.Status, a.Body, param)
	}
}

func TestAPastedImageOrFileDoesNotEndAResponsesConversation(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const pasted = `{"role": "user", "content": [{"type": "input_text", "text": "See:"},
		{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}, {"type": "input_image", "file_id": "file_1"},
		{"type": "input_file", "filename": "a.pdf", "file_data": "AAAA"}, {"type": "input_audio", "input_audio": {"data": "AAAA"}},
		{"type": "input_video", "video_url": "x"}, {"type": "image_url", "image_url": {"url": "x"}}]}`
	before := s.Render(responsesPath, inputOf(pasted))
	image := infer.Omitted("image")
	testapi.ExpectIn(t, before, "See:\n\n"+image+"\n\n"+image+"\n\na.pdf: "+infer.Omitted("file"), infer.Omitted("audio"), infer.Omitted("video"))
	testapi.ExpectIn(t, s.Render(responsesPath, inputOf(pasted, `{"role": "assistant", "content": "ok"}`, userHi)), before+"ok")
}

func TestItemReferencesRenderAsTheItemsThatTheyName(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(testapi.Thoughtful)
	first := s.Post(responsesPath, lsAndCat, inputOf(userHi))
	want := s.Prompt() + testapi.Thoughtful + "<|im_end|>"
	reference := func(i int) string {
		return fmt.Sprintf(`{"type": "item_reference", "id": %q}`, first.At(fmt.Sprintf("output.%d.id", i)))
	}
	calls := first.At("output.2") + "," + first.At("output.3")
	const result = `{"type": "function_call_output", "call_id": "1", "output": "a.go"}`
	previous := fmt.Sprintf(`"previous_response_id": %q,`, first.At("id"))
	for name, fields := range map[string]string{
		"as the Vercel AI SDK sends them": inputOf(userHi, reference(0), reference(1), calls, result),
		"calls too":                       inputOf(userHi, reference(0), reference(1), reference(2), reference(3), result),
		"without a type":                  inputOf(userHi, reference(0), fmt.Sprintf(`{"id": %q}`, first.At("output.1.id")), calls, result),
		"beside the previous response":    previous + inputOf(reference(1), calls, result),
	} {
		if got := s.Render(responsesPath, lsAndCat, fields); !strings.HasPrefix(got, want) || strings.Count(got, "Looking.") != 1 {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
	unstored := s.Post(responsesPath, inputOf(userHi), notStored).At("output.0.id")
	missing := s.Post(responsesPath, inputOf(userHi, fmt.Sprintf(`{"type": "item_reference", "id": %q}`, unstored)))
	expectRefusalOf(t, missing.Expect("error.code", "item_not_found"), "input[1].id")
}

func TestReasoningComesBackWholeAndOnceOnAnyGateway(t *testing.T) {
	made, other := testapi.Start(t, teststack.Options{}), testapi.Start(t, teststack.Options{})
	made.Say(thoughtOnly)
	first := made.Post(responsesPath, inputOf(userHi), notStored).Expect("output.0.summary.0.text", "Hm é.", "output.0.content.0.text", "Hm é.")
	want := made.Prompt() + thoughtOnly + "<|im_end|>"
	encrypted := fmt.Sprintf(`"encrypted_content": %q`, first.At("output.0.encrypted_content"))
	summary := `"summary": ` + first.At("output.0.summary")
	for _, reasoning := range []string{
		first.At("output.0"),
		`{"type": "reasoning", "summary": [], ` + encrypted + `}`,
		`{"type": "reasoning", ` + summary + `,` + encrypted + `}`,
		`{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Shortened."}], ` + encrypted + `}`,
		`{"type": "reasoning", "encrypted_content": "gAAAAfromElsewhere", ` + summary + `}`,
	} {
		got := other.Render(responsesPath, inputOf(userHi, reasoning, first.At("output.1"), userHi), notStored)
		if !strings.HasPrefix(got, want) || strings.Count(got, "Hm é.") != 1 {
			t.Errorf("%s was rendered as\n%s", reasoning, got)
		}
	}
}

func TestReasoningStreamsInTheFormThatItsClientReads(t *testing.T) {
	const (
		text    = "content_part.added reasoning_text.delta reasoning_text.done content_part.done "
		summary = "reasoning_summary_part.added reasoning_summary_text.delta reasoning_summary_text.done reasoning_summary_part.done "
	)
	s := testapi.Start(t, teststack.Options{})
	s.Say(thoughtOnly)
	for asked, want := range map[string]string{
		`{}`: text + summary, `{"summary": "auto"}`: summary, `{"generate_summary": "concise"}`: summary, `{"summary": "none"}`: text,
	} {
		a := s.Post(responsesPath, inputOf(userHi), streaming, `"reasoning": `+asked)
		testapi.ExpectIn(t, eventNames(a), "in_progress output_item.added "+want+"output_item.done")
		deltas := map[string]string{}
		for _, event := range a.Events() {
			deltas[event.At("type")] += event.At("delta")
		}
		for _, name := range []string{"reasoning_text.delta", "reasoning_summary_text.delta"} {
			if got := deltas["response."+name]; strings.Contains(want, name) && got != "Hm é." {
				t.Errorf("with %s, %s carried %q", asked, name, got)
			}
		}
	}
}

func TestResponsesHaveLogprobs(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Post(responsesPath, inputOf(userHi), `"top_logprobs": 2`).Expect("top_logprobs", "2",
		"output.0.content.0.logprobs.1.token", "k", "output.0.content.0.logprobs.1.top_logprobs.0.token", "k",
		"output.0.content.0.logprobs.1.top_logprobs.2", "")
	a := s.Post(responsesPath, inputOf(userHi), `"include": ["message.output_text.logprobs"]`, streaming)
	if got := gather(a.Events(), "logprobs.0.token"); got != "oko" { // two deltas, and the whole text
		t.Errorf("got the tokens %q in %s", got, a.Body)
	}
	s.Post(responsesPath, inputOf(userHi)).Expect("output.0.content.0.logprobs", "[]")
	expectRefusalOf(t, s.Post(responsesPath, inputOf(userHi), `"top_logprobs": 21`), "top_logprobs")
}

func TestAConfigurationUpdateLastsUntilTheNext(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	update := func(format string) string {
		return `{"type": "configuration_update", "text": {"format": ` + format + `}}`
	}
	first := s.Post(responsesPath, inputOf(update(`{"type": "json_schema", "name": "n", "schema": {"const": 7}}`), userHi))
	first.Expect("output.0.content.0.text", "7", "text.format.name", "n")
	previous := fmt.Sprintf(`"previous_response_id": %q`, first.At("id"))
	s.Post(responsesPath, previous, inputOf(userHi)).Expect("output.0.content.0.text", "7")
	s.Post(responsesPath, previous, inputOf(update(`{"type": "text"}`), userHi)).Expect("output.0.content.0.text", "ok")

	off := s.Render(responsesPath, inputOf(userHi), `"reasoning": {"effort": "none"}`)
	updated := s.Render(responsesPath, inputOf(userHi, `{"type": "configuration_update", "reasoning": {"effort": "none"}}`), `"reasoning": {"effort": "high"}`)
	if updated != off {
		t.Errorf("got\n%s\nwant\n%s", updated, off)
	}
}
