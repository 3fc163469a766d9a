package turntest

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/terrace-kv/terrace/internal/prompt/chat"
	"github.com/terrace-kv/terrace/internal/testutil/teststack"
)

const (
	editTool = `{"type": "function", "function": {"name": "edit", "description": "Change a/b é", "parameters": {"type": "object", "properties": {
		"path": {"type": "string"}, "old": {"type": "string", "enum": ["x", "y"]}, "new": {"type": "string"}, "count": {"type": "number", "default": 1}},
		"required": ["path", "old", "new"]}}}`
	// respelledEditTool has every object's keys in another order, and other white space, escapes and numbers.
	respelledEditTool = `{"function":{"parameters":{"required":["path","old","new"],"properties":{"count":{"default":1.0,"type":"number"},
		"new":{"type":"string"},"old":{"enum":["x","y"],"type":"string"},"path":{"type":"string"}},"type":"object"},
		"description":"Change a\/b \u00e9","name":"edit"},"type":"function"}`
	listTool = `{"type": "function", "function": {"name": "list"}}`
)

// reorderedEditTool has its lists in another order.
var reorderedEditTool = strings.NewReplacer(`"path", "old", "new"`, `"new", "path", "old"`, `"x", "y"`, `"y", "x"`).Replace(editTool)

// listings has a template that lists tools itself, and one for which Terrace does.
var listings = []string{"testdata/objects.jinja", sharedTemplates + "turns.jinja"}

func withTools(messages []any, tools ...string) object {
	return object{"messages": messages, "tools": json.RawMessage("[" + strings.Join(tools, ",") + "]")}
}

func promptWith(t *testing.T, s *teststack.Stack, tools ...string) string {
	post(t, s, "/v1/chat/completions", withTools([]any{message("user", "hi")}, tools...))
	return s.Prompt()
}

func TestToolsSerialisedInAnotherWayGiveTheSamePrompt(t *testing.T) {
	s := start(t, teststack.Options{}, listings...)
	for _, path := range listings {
		use(s, chat.Options{Path: path})
		want := promptWith(t, s, editTool, listTool)
		if got := promptWith(t, s, respelledEditTool, listTool); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		if !strings.Contains(want, strings.Join(strings.Fields(editTool), " ")[:100]) || !inOrder(want, `"path": {`, `"old": {`, `"new": {`, `"count": {`) {
			t.Errorf("the tool has lost its author's order: %s", want)
		}
		if promptWith(t, s, listTool, editTool) == want {
			t.Error("the list was sorted without --sort-tools")
		}
	}
}

func TestSortToolsHidesTheOrderOfLists(t *testing.T) {
	s := start(t, teststack.Options{SortTools: true}, listings...)
	for _, path := range listings {
		use(s, chat.Options{Path: path})
		if got, want := promptWith(t, s, listTool, reorderedEditTool), promptWith(t, s, respelledEditTool, listTool); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAForcedCallTakesArgumentsInThePromptsOrder(t *testing.T) {
	s := start(t, teststack.Options{}, "testdata/objects.jinja")
	const arguments = `{"path": "a", "old": "x", "new": "b", "count": 2}`
	s.Say("<tool_call>\n" + `{"name": "edit", "arguments": ` + arguments + "}\n</tool_call>")
	body := withTools([]any{message("user", "hi")}, respelledEditTool)
	body["tool_choice"] = "required"
	if got := post(t, s, "/v1/chat/completions", body); !strings.Contains(got, string(must(json.Marshal(arguments)))) {
		t.Errorf("got %s", got)
	}
}

func inOrder(text string, parts ...string) bool {
	for _, part := range parts {
		var found bool
		_, text, found = strings.Cut(text, part)
		if !found {
			return false
		}
	}
	return true
}
