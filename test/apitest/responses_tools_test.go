package apitest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestOpenAIsClientToolsAreRenderedAndCallable(t *testing.T) {
	const screenshot = `"type": "computer_call_output", "output": {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}`
	s := testapi.Start(t, teststack.Options{})
	for _, c := range []struct {
		tool, name, arguments string
		// shown is in the first prompt, and told in the second.
		shown, result, told string
		item                []string
		events              string
	}{{
		tool: `"apply_patch"`, name: "apply_patch", arguments: `{"path": "a.go", "type": "update_file", "diff": "@@\n-a\n+<b>"}`,
		shown: "create_file", result: `"type": "apply_patch_call_output", "status": "failed", "output": "No such line."`, told: "The patch failed.\n\nNo such line.",
		item:   []string{"type", "apply_patch_call", "operation", `{"diff":"@@\n-a\n+\u003cb\u003e","path":"a.go","type":"update_file"}`},
		events: "apply_patch_call_operation_diff.delta apply_patch_call_operation_diff.done ",
	}, {
		tool: `"apply_patch"`, name: "apply_patch", arguments: `{"type": "delete_file", "path": "a.go"}`,
		result: `"type": "apply_patch_call_output", "status": "completed"`, told: "The patch was applied.",
		item: []string{"type", "apply_patch_call", "operation.type", "delete_file"},
	}, {
		tool: `"shell", "environment": {"type": "local", "skills": [{"name": "pdf", "description": "Reads PDFs.", "path": "/s"}]}`,
		name: "shell", arguments: `{"commands": ["ls"], "timeout_ms": 5}`, shown: "pdf, in /s: Reads PDFs.",
		result: `"type": "shell_call_output", "output": [{"stdout": "a.go", "stderr": "oh", "outcome": {"type": "exit", "exit_code": 2}}, {"outcome": {"type": "timeout"}}]`,
		told:   "Exit code: 2\nstdout:\na.go\nstderr:\noh\n\nThe command timed out.",
		item:   []string{"type", "shell_call", "action", `{"commands":["ls"],"max_output_length":null,"timeout_ms":5}`},
		events: "shell_call_command.added shell_call_command.delta shell_call_command.done ",
	}, {
		tool: `"local_shell"`, name: "local_shell", arguments: `{"command": ["ls", "-l"]}`,
		result: `"type": "local_shell_call_output", "output": "a.go"`, told: "\na.go\n",
		item: []string{"type", "local_shell_call", "action", `{"command":["ls","-l"],"env":{},"type":"exec"}`},
	}, {
		tool: `"computer"`, name: "computer", arguments: `{"type": "click", "x": 1, "y": 2, "button": "left"}`,
		result: screenshot, told: infer.Omitted("image"),
		item: []string{"type", "computer_call", "actions.0.button", "left", "pending_safety_checks", "[]"},
	}, {
		tool: `"computer_use_preview", "display_width": 800, "display_height": 600, "environment": "linux"`,
		name: "computer", arguments: `{"type": "drag", "path": [{"x": 1, "y": 2}]}`, shown: "800 pixels wide and 600 high",
		result: screenshot, told: infer.Omitted("image"),
		item: []string{"type", "computer_call", "action.path.0.y", "2"},
	}, {
		// These arguments make no action, so the client must not be told to act.
		tool: `"computer"`, name: "computer", arguments: `{"type": "click"}`,
		result: `"type": "function_call_output", "output": "Where?"`, told: "Where?",
		item:   []string{"type", "function_call", "name", "computer", "arguments", `{"type": "click"}`},
		events: "function_call_arguments.delta function_call_arguments.done ",
	}} {
		t.Run(c.name, func(t *testing.T) {
			tools, reply := `"tools": [{"type": `+c.tool+`}]`, callOf(c.name, c.arguments)
			s.Say(reply)
			stream := s.Post(responsesPath, tools, inputOf(userHi), streaming)
			before := s.Prompt()
			testapi.ExpectIn(t, before, `"name": "`+c.name+`"`, c.shown)
			testapi.ExpectIn(t, eventNames(stream), "output_item.added "+c.events+"output_item.done completed")
			// At sorts the item's keys, as an SDK may.
			call := testapi.Parse(t, stream.Last().At("response.output.0")).Expect(c.item...).Expect("status", "completed")
			result := fmt.Sprintf(`{"call_id": %q, %s}`, call.At("call_id"), c.result)
			for _, next := range []string{
				inputOf(userHi, call.Body, result),
				inputOf(userHi, fmt.Sprintf(`{"type": "item_reference", "id": %q}`, call.At("id")), result),
				fmt.Sprintf(`"previous_response_id": %q, `, stream.Last().At("response.id")) + inputOf(result),
			} {
				testapi.ExpectIn(t, s.Render(responsesPath, tools, next), before+reply+"<|im_end|>", c.told)
			}
		})
	}
}

func TestAClientToolCanBeRequired(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const tools = `"tools": [{"type": "function", "name": "ls"}, {"type": "shell"}, {"type": "web_search"}]`
	s.Say(callOf("shell", `{"commands": ["ls"]}`))
	s.Post(responsesPath, tools, inputOf(userHi), `"tool_choice": {"type": "shell"}`).Expect("output.0.type", "shell_call", "tools.1.type", "shell", "tools.2", "")
	for _, choice := range []string{
		`{"type": "web_search"}`, `{"type": "apply_patch"}`, `{"type": "function", "name": "cat"}`,
		`{"type": "allowed_tools", "mode": "required", "tools": [{"type": "web_search"}]}`, `{"type": "allowed_tools", "mode": "some", "tools": []}`,
	} {
		expectRefusalOf(t, s.Post(responsesPath, tools, inputOf(userHi), `"tool_choice": `+choice), "tool_choice")
	}
	hosted := s.Render(responsesPath, `"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]`, inputOf(userHi))
	if strings.Contains(hosted, "shell") {
		t.Errorf("a hosted shell was offered in\n%s", hosted)
	}
}

func TestMaxToolCallsLimitsAResponsesCalls(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	s.Say(strings.Repeat(callOf("ls", "{}")+"\n", 3))
	for limit := 1; limit <= 3; limit++ {
		a := s.Post(responsesPath, lsAndCat, inputOf(userHi), streaming, fmt.Sprint(`"max_tool_calls": `, limit))
		a.Last().Expect(fmt.Sprintf("response.output.%d.name", limit-1), "ls", fmt.Sprintf("response.output.%d", limit), "")
		if got := strings.Count(eventNames(a), "output_item.added"); got != limit {
			t.Errorf("%d calls began under a limit of %d", got, limit)
		}
	}
}

func TestADeferredToolWaitsForTheClientsSearch(t *testing.T) {
	s := testapi.Start(t, teststack.Options{})
	const lint = `{"type": "function", "name": "lint", "defer_loading": true}`
	testapi.ExpectIn(t, s.Render(responsesPath, `"tools": [{"type": "tool_search"}, `+lint+`]`, inputOf(userHi)), `"lint"`)
	const tools = `"tools": [{"type": "tool_search", "execution": "client"}, ` + lint + `]`
	before := s.Render(responsesPath, tools, inputOf(userHi))
	if strings.Contains(before, "lint") {
		t.Errorf("the tool is in\n%s", before)
	}
	testapi.ExpectIn(t, s.Render(responsesPath, tools, inputOf(userHi, `{"type": "tool_search_call", "execution": "client", "arguments": {}}`,
		`{"type": "tool_search_output", "execution": "client", "tools": [`+lint+`]}`)), before, `"lint"`)
}
