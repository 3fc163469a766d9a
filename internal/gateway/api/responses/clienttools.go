package responses

import (
	"encoding/json"
	"fmt"
	"strings"
)

// clientTool is a tool that OpenAI defines and the client runs. OpenAI's models are trained on these, so a
// request gives only their type. Any other model needs them described as functions.
type clientTool struct {
	name, description, schema string
	// itemType is the type of a call's item, and idPrefix starts its id.
	itemType, idPrefix string
	// fields has the names in schema, in its order.
	fields []string
	// needs has the fields that each value of the field "type" requires.
	needs map[string][]string
	// fixed has what the item's action needs beside the model's arguments.
	fixed map[string]json.RawMessage
}

// clientTools is by the tool's type.
var clientTools = map[string]*clientTool{
	"apply_patch":          &patchTool,
	"shell":                &shellTool,
	"local_shell":          &localShellTool,
	"computer":             &computerTool,
	"computer_use_preview": &computerTool,
}

var patchTool = clientTool{
	name: "apply_patch", itemType: "apply_patch_call", idPrefix: "apc_",
	description: "Create, change or delete one file. To create a file, give all of its lines as the diff, each after a +. " +
		"To change one, give hunks without line numbers or file headers: a line of @@, and then lines that start with a space " +
		"to keep them, with - to remove them or with + to add them. Keep about three lines around each change, " +
		"so that its place can be found. A deletion takes no diff.",
	schema: `{"type":"object","properties":{` +
		`"type":{"type":"string","enum":["create_file","update_file","delete_file"]},` +
		`"path":{"type":"string","description":"The file's path, relative to the workspace."},` +
		`"diff":{"type":"string"}},` +
		`"required":["type","path"],"additionalProperties":false}`,
	fields: []string{"type", "path", "diff"},
	needs:  map[string][]string{"create_file": {"diff"}, "update_file": {"diff"}},
}

var shellTool = clientTool{
	name: "shell", itemType: "shell_call", idPrefix: "sh_",
	description: "Run shell commands on the user's machine, and get the output and exit code of each. They cannot read input.",
	schema: `{"type":"object","properties":{` +
		`"commands":{"type":"array","items":{"type":"string"},"description":"Whole command lines, in order."},` +
		`"timeout_ms":{"type":"integer","description":"How long they may run."},` +
		`"max_output_length":{"type":"integer","description":"The most characters to return from each."}},` +
		`"required":["commands"],"additionalProperties":false}`,
	fields: []string{"commands", "timeout_ms", "max_output_length"},
	fixed:  map[string]json.RawMessage{"timeout_ms": []byte("null"), "max_output_length": []byte("null")},
}

var localShellTool = clientTool{
	name: "local_shell", itemType: "local_shell_call", idPrefix: "lsh_",
	description: "Run one program on the user's machine, and get its output. For pipes and the like, run bash with -c.",
	schema: `{"type":"object","properties":{` +
		`"command":{"type":"array","items":{"type":"string"},"description":"The program, and then each argument."},` +
		`"working_directory":{"type":"string"},` +
		`"timeout_ms":{"type":"integer","description":"How long it may run."},` +
		`"user":{"type":"string","description":"The account to run it as."},` +
		`"env":{"type":"object","additionalProperties":{"type":"string"},"description":"Further environment variables."}},` +
		`"required":["command"],"additionalProperties":false}`,
	fields: []string{"command", "working_directory", "timeout_ms", "user", "env"},
	fixed:  map[string]json.RawMessage{"type": []byte(`"exec"`), "env": []byte("{}")},
}

var computerTool = clientTool{
	name: "computer", itemType: "computer_call", idPrefix: "cu_",
	description: "Do one thing with the mouse or keyboard of the user's computer, and get a screenshot. Positions are in " +
		"pixels from the top left. click needs button, x and y. double_click and move need x and y. scroll needs x, y, " +
		"scroll_x and scroll_y. drag needs path. keypress needs keys. type needs text. wait and screenshot need nothing.",
	schema: `{"type":"object","properties":{` +
		`"type":{"type":"string","enum":["screenshot","click","double_click","move","scroll","drag","keypress","type","wait"]},` +
		`"button":{"type":"string","enum":["left","right","wheel","back","forward"]},` +
		`"x":{"type":"integer"},"y":{"type":"integer"},"scroll_x":{"type":"integer"},"scroll_y":{"type":"integer"},` +
		`"path":{"type":"array","items":{"type":"object","properties":{"x":{"type":"integer"},"y":{"type":"integer"}},` +
		`"required":["x","y"],"additionalProperties":false}},` +
		`"keys":{"type":"array","items":{"type":"string"},"description":"The keys to press together, or to hold while using the mouse."},` +
		`"text":{"type":"string"}},` +
		`"required":["type"],"additionalProperties":false}`,
	fields: []string{"type", "button", "x", "y", "scroll_x", "scroll_y", "path", "keys", "text"},
	needs: map[string][]string{
		"click": {"button", "x", "y"}, "double_click": {"x", "y"}, "move": {"x", "y"}, "scroll": {"x", "y", "scroll_x", "scroll_y"},
		"drag": {"path"}, "keypress": {"keys"}, "type": {"text"},
	},
}

type shellEnvironment struct {
	Type   string `json:"type"`
	Skills []struct{ Name, Description, Path string }
}

func (w *wireTool) shellEnvironment() (environment shellEnvironment) {
	_ = json.Unmarshal(w.Environment, &environment) // a shell without one is the client's own
	return environment
}

// describeEnvironment returns what a request says of the place where its client runs a tool.
func (w *wireTool) describeEnvironment() string {
	var lines []string
	if w.Width > 0 || w.Height > 0 {
		lines = append(lines, fmt.Sprintf("The screen is %d pixels wide and %d high.", w.Width, w.Height))
	}
	var system string
	if json.Unmarshal(w.Environment, &system) == nil && system != "" {
		lines = append(lines, "The environment is "+system+".")
	}
	skills := w.shellEnvironment().Skills
	if len(skills) > 0 {
		lines = append(lines, "These skills are installed. To use one, first read SKILL.md in its folder.")
	}
	for _, skill := range skills {
		lines = append(lines, fmt.Sprintf("- %s, in %s: %s", skill.Name, skill.Path, skill.Description))
	}
	return strings.Join(lines, "\n")
}
