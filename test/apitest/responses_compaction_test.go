package apitest_test

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/terrace-kv/terrace/internal/gateway"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const longWork = `{"role": "developer", "content": "Rules."}, {"role": "user", "content": "First task."}, {"role": "assistant", "content": "Old answer."},
	{"role": "user", "content": "Second task."}, {"type": "function_call", "call_id": "1", "name": "ls", "arguments": "{}"},
	{"type": "function_call_output", "call_id": "1", "output": "Old result."}`

// summarizing returns a stack whose model writes a summary when it is asked for one.
func summarizing(t *testing.T) testapi.Stack {
	s := testapi.Start(t, teststack.Options{})
	s.Script(func(prompt string) string {
		if strings.Contains(prompt, "nothing but the summary") {
			return "<think>\nHm.\n</think>\nAll went well."
		}
		return "ok"
	})
	return s
}

func expectCompacted(t *testing.T, prompt string, kept ...string) {
	t.Helper()
	testapi.ExpectIn(t, prompt, append(kept, "Rules.", "Second task.", "All went well.")...)
	if strings.Contains(prompt, "Old ") || strings.Contains(prompt, "Hm.") {
		t.Errorf("what the summary replaces is in\n%s", prompt)
	}
}

func TestTheCompactRouteReplacesAllButTheUsersMessages(t *testing.T) {
	s := summarizing(t)
	last := s.Post(responsesPath, inputOf(longWork))
	a := s.Post(responsesPath+"/compact", inputOf(longWork)).
		Expect("object", "response.compaction", "output.1.content.0.text", "First task.", "output.3.type", "compaction", "output.4", "")
	if cached := a.Number("usage.input_tokens_details.cached_tokens"); cached < last.Number("usage.input_tokens")-32 {
		t.Errorf("the summary's request found %d tokens of %s", cached, last.At("usage"))
	}
	// Another gateway reads it, and a client may keep the items that it replaces.
	other := testapi.Start(t, teststack.Options{})
	compacted := other.Render(responsesPath, `"input": `+a.At("output"))
	expectCompacted(t, compacted, "First task.")
	if got := other.Render(responsesPath, inputOf(longWork, a.At("output.3"))); got != compacted {
		t.Errorf("got\n%s\nwant\n%s", got, compacted)
	}
}

func TestACompactionTriggerAnswersWithOneCompactionItem(t *testing.T) {
	s := summarizing(t)
	const trigger = `{"type": "compaction_trigger"}`
	a := s.Post(responsesPath, lsAndCat, inputOf(longWork, trigger), streaming, `"text": {"format": {"type": "json_object"}}`, `"tool_choice": "required"`)
	if got := eventNames(a); got != "created in_progress output_item.added compaction.compacting output_item.done completed" {
		t.Errorf("got the events %s", got)
	}
	testapi.ExpectIn(t, s.Prompt(), `"name": "cat"`)
	done := a.Last().Expect("response.output.0.type", "compaction", "response.output.1", "")
	expectCompacted(t, s.Render(responsesPath, fmt.Sprintf(`"previous_response_id": %q`, done.At("response.id")), inputOf(userHi)), "First task.")
	expectRefusalOf(t, s.Post(responsesPath, inputOf(trigger, userHi)), "input[0]")
}

func TestContextManagementCompactsAtItsThreshold(t *testing.T) {
	s := summarizing(t)
	tokens := s.Post(responsesPath+"/input_tokens", inputOf(longWork)).Number("input_tokens")
	threshold := func(n int) string {
		return fmt.Sprintf(`"context_management": [{"type": "compaction", "compact_threshold": %d}]`, n)
	}
	s.Post(responsesPath, inputOf(longWork), threshold(tokens+1)).Expect("output.0.type", "message")
	a := s.Post(responsesPath, inputOf(longWork), threshold(tokens), streaming).Last().
		Expect("response.output.0.type", "compaction", "response.output.1.content.0.text", "ok")
	before := s.Prompt()
	expectCompacted(t, before)
	if strings.Contains(before, "First task.") {
		t.Errorf("the user's messages alone could keep this over the threshold:\n%s", before)
	}
	for _, next := range []string{
		inputOf(longWork, a.At("response.output.0"), a.At("response.output.1"), userHi),
		inputOf(longWork, fmt.Sprintf(`{"id": %q}, {"id": %q}`, a.At("response.output.0.id"), a.At("response.output.1.id")), userHi),
		fmt.Sprintf(`"previous_response_id": %q, `, a.At("response.id")) + inputOf(userHi),
	} {
		testapi.ExpectIn(t, s.Render(responsesPath, next), before+"ok<|im_end|>")
	}
}

func TestAHistoryIsNeverReplacedByNothing(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say("")
	s.Post(responsesPath+"/compact", inputOf(longWork)).Expect("error.code", "compaction_failed")
	s.Post(responsesPath, inputOf(longWork, `{"type": "compaction_trigger"}`)).Expect("status", "failed", "output", "[]")
	s.Post(responsesPath, inputOf(longWork), compactAtOnce).Expect("error.code", "compaction_failed")
	expectRefusalOf(t, s.Post(responsesPath, inputOf(`{"type": "compaction", "encrypted_content": "gAAAAfromElsewhere"}`)), "input[0].encrypted_content")
}

const compactAtOnce = `"context_management": [{"type": "compaction", "compact_threshold": 1}]`

func TestAStreamIsKeptAliveWhileItsSummaryIsWritten(t *testing.T) {
	s := testapi.Start(t, teststack.Options{Gateway: gateway.Config{KeepAlive: 5 * time.Millisecond}})
	resume := make(chan struct{})
	s.Script(func(string) string {
		<-resume
		return "ok"
	})
	body := bufio.NewReader(s.Open(responsesPath, inputOf(longWork), compactAtOnce, streaming).Body)
	first, _ := body.ReadString('\n')
	close(resume)
	rest, _ := io.ReadAll(body)
	a := testapi.Parse(t, first+string(rest))
	testapi.ExpectIn(t, eventNames(a), "created in_progress output_item.added compaction.compacting output_item.done")
	a.Last().Expect("type", "response.completed", "response.output.1.content.0.text", "ok")

	s.Say("")
	s.Post(responsesPath, inputOf(longWork), compactAtOnce, streaming).Last().Expect("response.error.code", "compaction_failed")
}

func TestContextManagementDropsASummaryThatIsCutShort(t *testing.T) {
	s := testapi.Start(t, teststack.Options{Context: 1600})
	summary := strings.Repeat("Long. ", 100)
	s.Script(func(prompt string) string {
		if strings.Contains(prompt, "nothing but the summary") {
			return summary
		}
		return "ok"
	})
	// The prompt is past the default threshold, and the request for a summary leaves little room.
	fields := []string{`"input": "` + strings.Repeat("x", 1190) + `"`, `"context_management": [{"type": "compaction"}]`}
	s.Post(responsesPath, fields...).Expect("output.0.content.0.text", "ok", "output.1", "")

	// What limits the reply does not limit the summary.
	s.Say("Gist.")
	s.Post(responsesPath, append(fields, `"ignore_eos": true, "max_output_tokens": 2`)...).Expect("output.0.type", "compaction")
	testapi.ExpectIn(t, s.Prompt(), "Gist.<|im_end|>")
}
