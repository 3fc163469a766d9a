package responses

import (
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

const userHi = `{"role": "user", "content": "hi"}`

func parseBody(m *Memory, body string) (*infer.Request, error) {
	req, _, err := m.Parse([]byte(body), infer.Caller{Model: new(infer.Model)})
	return req, err
}

func TestWhatWouldBeLostIsRefused(t *testing.T) {
	for param, body := range map[string]string{
		"tools[0]":        `{"input": "hi", "tools": [{"name": "ls", "parameters": {}}]}`,
		"input[0].output": `{"input": [{"type": "function_call_output", "call_id": "1", "output": {"degrees": 20}}]}`,
	} {
		if _, err := parseBody(NewMemory(), body); err == nil || infer.AsError(err).Param != param {
			t.Errorf("%s got %v", body, err)
		}
	}
}

func TestAToolThatComesAgainAndAgainHasItsLastDefinition(t *testing.T) {
	found := func(about string) string {
		return `,{"type": "additional_tools", "tools": [{"type": "function", "name": "ls", "description": "` + about + `"}]}`
	}
	req, err := parseBody(NewMemory(), `{"input": [`+userHi+strings.Repeat(found("Old."), infer.MaxTools)+found("New.")+`]}`)
	if err != nil {
		t.Fatal(err)
	}
	if all := req.Tools.All; len(all) != 1 || all[0].Description != "New." {
		t.Errorf("the tools are %v", all)
	}
	// The first to arrive is listed, since the prompt had none, and its place in the prompt never changes.
	if listed := req.Prompt.Chat.Tools; len(listed) != 1 || !strings.Contains(string(listed[0]), "Old.") {
		t.Errorf("the prompt lists %s", listed)
	}
}

func TestACallThatIsSentBesideItsResponseCountsOnce(t *testing.T) {
	m := NewMemory()
	call := &item{Type: "custom_tool_call", ID: "ctc", CallID: "1", Name: "roll", generated: true}
	m.put("", response{ID: "resp"}, nil, []*item{message("hi")}, []*item{call})
	req, err := parseBody(m, `{"previous_response_id": "resp", "input": [
		{"type": "custom_tool_call", "call_id": "1", "name": "roll"}, {"type": "custom_tool_call_output", "call_id": "1", "output": "6"}]}`)
	if err != nil {
		t.Fatal(err)
	}
	if messages := req.Prompt.Chat.Messages; len(messages) != 3 || len(messages[1].ToolCalls) != 1 {
		t.Errorf("got %v", messages)
	}
}

func TestTheDefaultThresholdOfCompactionHoldsOnAnExternalEngine(t *testing.T) {
	body := `{"input": "hi", "context_management": [{"type": "compaction"}]}`
	_, enc, err := NewMemory().Parse([]byte(body), infer.Caller{Model: &infer.Model{External: true}})
	if err != nil {
		t.Fatal(err)
	}
	if compactor := enc.TakeCompactor(); compactor == nil || compactor.Threshold(1000) != 750 {
		t.Errorf("got %+v", compactor)
	}
}
