package anthropic_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/gateway/api/anthropic"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/testutil/testapi"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

func TestToolsThatTheClientRunsAreRenderedAndCallable(t *testing.T) {
	s := start(t)
	const screen = `,"display_width_px":1024,"display_height_px":768`
	for _, c := range []struct{ kind, options, name, input, has, lacks string }{
		{"bash_20241022", "", "bash", `{"command":"ls"}`, `"restart"`, "path"},
		{"bash_20250124", "", "bash", `{"restart":true}`, `"command"`, "path"},
		{"text_editor_20241022", "", "str_replace_editor", `{"command":"undo_edit","path":"a"}`, "undo_edit", "insert_text"},
		{"text_editor_20250124", "", "str_replace_editor", `{"command":"view","path":"a","view_range":[1,-1]}`, "undo_edit", "insert_text"},
		{"text_editor_20250429", "", "str_replace_based_edit_tool", `{"command":"view","path":"a"}`, "new_str", "undo_edit"},
		{"text_editor_20250728", `,"max_characters":5000`, "str_replace_based_edit_tool", `{"command":"insert","path":"a","insert_text":"b"}`, "5000", "undo_edit"},
		{"memory_20250818", "", "memory", `{"command":"rename","old_path":"a","new_path":"b"}`, "/memories", "undo_edit"},
		{"computer_20241022", screen, "computer", `{"action":"mouse_move","coordinate":[1,2]}`, "1024 pixels wide and 768", "scroll"},
		{"computer_20250124", screen + `,"display_number":0`, "computer", `{"action":"wait","duration":1}`, "display 0", "zoom"},
		{"computer_20251124", screen + `,"enable_zoom":true`, "computer", `{"action":"zoom","region":[1,2,3,4]}`, "region", "X11"},
	} {
		s.Say(callOf(c.name, c.input))
		tools := fmt.Sprintf(`"tools":[{"type":%q,"name":%q,"strict":true%s}]`, c.kind, c.name, c.options)
		reply := s.Post(route, hello, tools).Expect("stop_reason", "tool_use", "content.0.name", c.name)
		testapi.ExpectIn(t, reply.Body, `"input":`+c.input)
		testapi.ExpectIn(t, s.Prompt(), `"name": "`+c.name+`"`, c.has)
		expectNotIn(t, s.Prompt(), c.lacks)
	}
}

func TestAToolsetsCallNamesItsToolsetAndComesBackAsItWasWritten(t *testing.T) {
	const tools = `"tools":[{"type":"computer_toolset_20260801","configs":{"zoom":{"enabled":false}}},` +
		`{"type":"browser_toolset_20260801","configs":{"read_console":{"enabled":true}}}]`
	bothWays(t, teststack.Options{Context: 32768}, func(t *testing.T, s testapi.Stack, send sender) {
		call := callOf("browser_left_click", `{"target": {"type": "ref", "ref": "ref_1"}}`)
		s.Say(call)
		reply := send(hello, tools).Expect("content.0.name", "left_click", "content.0.toolset_name", "browser", "content.0.input.target.ref", "ref_1")
		before := s.Prompt()
		testapi.ExpectIn(t, before, "computer_left_click", "browser_zoom", "browser_read_console")
		expectNotIn(t, before, "computer_zoom", "browser_javascript_exec")

		state := `{"type":"browser_state","tabs":[{"tab_id":"t1","title":"Home"}],"state_changes":[{"type":"tab_opened","tab_id":"t1"}]}`
		send(tools, messages(user(`"hi"`), sentBack(t, reply), user(list(`{"type":"tool_result","content":`+list(state)+`}`))))
		testapi.ExpectIn(t, s.Prompt(), before+call, `Open tabs: [{"tab_id": "t1", "title": "Home"}]`, "tab_opened")
	})
}

func TestAToolsExamplesAreShownAndOneForCodeAloneIsNot(t *testing.T) {
	tools := `"tools":[{"name":"ls","input_schema":{},"input_examples":[{"path":"/srv"}]},` +
		`{"name":"inner","input_schema":{},"allowed_callers":["code_execution_20250825"]}]`
	prompt := start(t).Render(route, hello, tools)
	testapi.ExpectIn(t, prompt, "/srv")
	expectNotIn(t, prompt, "inner")
}

func toolChange(kind, name string) string {
	return system(list(fmt.Sprintf(`{"type":"tool_%s","tool":{"type":"tool_reference","name":%q}}`, kind, name)))
}

const inlineTool = `{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"name":"rm","description":"Deletes.","input_schema":{}}}}`

func TestToolsThatComeAndGoKeepThePrefix(t *testing.T) {
	s := start(t)
	const tools = `"tools":[{"name":"ls","input_schema":{}},{"name":"cat","description":"Prints.","input_schema":{},"defer_loading":true}]`
	history := []string{user(`"hi"`)}
	before := s.Render(route, tools, messages(history...))
	expectNotIn(t, before, "Prints.")
	for _, step := range []struct {
		change, says string
		only         []string
	}{
		{toolChange("addition", "cat"), "Prints.", nil},
		{system(list(inlineTool)), "Deletes.", nil},
		{toolChange("removal", "ls"), "no longer call the tool ls", []string{"cat", "rm"}},
		{toolChange("removal", "rm"), "no longer call the tool rm", []string{"cat"}},
		{toolChange("addition", "ls"), "You can call the tool ls", []string{"ls", "cat"}},
	} {
		history = append(history, assistant(`"ok"`), user(`"And?"`), step.change)
		prompt := s.Render(route, tools, messages(history...))
		added, extends := strings.CutPrefix(prompt, before)
		if !extends || !strings.Contains(added, step.says) {
			t.Errorf("%s gave\n%s\nafter\n%s", step.change, prompt, before)
		}
		if only := parse(t, tools, messages(history...)).Tools.Only; !slices.Equal(only, step.only) {
			t.Errorf("after %s, only %q may be called", step.change, only)
		}
		before = prompt
	}
	expectRefusal(t, s.Post(route, tools, messages(history...), `"tool_choice":{"type":"tool","name":"rm"}`), "removed")
}

func TestAToolThatAMessageDefinesIsCallable(t *testing.T) {
	s := start(t)
	s.Say(callOf("rm", "{}"))
	s.Post(route, messages(user(`"hi"`), system(list(inlineTool)))).Expect("stop_reason", "tool_use", "content.0.name", "rm")
	testapi.ExpectIn(t, s.Prompt(), "<tool_call>")
}

func TestShortDefinitionsCannotGrowWithoutBound(t *testing.T) {
	const addition = `{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"bash_20250124"}}}`
	body := "{" + messages(user(list(slices.Repeat([]string{addition}, 9000)...))) + "}"
	var reserved int64
	caller := infer.Caller{Model: new(infer.Model), Reserve: func(bytes int64) error {
		reserved += bytes
		return nil
	}}
	_, _, err := anthropic.Parse([]byte(body), caller)
	if err == nil || !strings.Contains(err.Error(), "8192 definitions") || reserved < int64(len(body)) {
		t.Errorf("got %v, with %d bytes reserved", err, reserved)
	}
}
