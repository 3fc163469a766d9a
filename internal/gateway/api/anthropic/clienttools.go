package anthropic

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file defines the tools that a client runs, but names only by type. Claude knows them from
// its training, and any other model needs a description and a schema. Clients rely on the names of
// the arguments. A change to any word here costs the conversations that use the tool their cache.

// clientTools has the definition of each type.
var clientTools = map[string]func(*tool) infer.Tool{
	"bash_20241022":        bash,
	"bash_20250124":        bash,
	"text_editor_20241022": editor{name: "str_replace_editor", undoes: true, insertsNewStr: true}.define,
	"text_editor_20250124": editor{name: "str_replace_editor", undoes: true, insertsNewStr: true}.define,
	"text_editor_20250429": editor{name: "str_replace_based_edit_tool", insertsNewStr: true}.define,
	"text_editor_20250728": editor{name: "str_replace_based_edit_tool"}.define,
	"memory_20250818":      memory,
	"computer_20241022":    firstComputer,
	"computer_20250124":    func(t *tool) infer.Tool { return laterComputer(t, false) },
	"computer_20251124":    func(t *tool) infer.Tool { return laterComputer(t, t.EnableZoom) },
}

// argument is a property of a tool's schema.
type argument struct {
	name string
	// keywords is its schema, without braces or description.
	keywords    string
	description string
	isRequired  bool
}

func (a argument) required() argument {
	a.isRequired = true
	return a
}

func stringArg(name, description string) argument {
	return argument{name: name, keywords: `"type":"string"`, description: description}
}

func integerArg(name, description string) argument {
	return argument{name: name, keywords: `"type":"integer"`, description: description}
}

func numberArg(name, description string) argument {
	return argument{name: name, keywords: `"type":"number"`, description: description}
}

func enumArg(name, description string, values ...string) argument {
	return argument{name: name, keywords: `"type":"string","enum":["` + strings.Join(values, `","`) + `"]`, description: description}
}

func integersArg(name, description string, count int) argument {
	keywords := fmt.Sprintf(`"type":"array","items":{"type":"integer"},"minItems":%d,"maxItems":%d`, count, count)
	return argument{name: name, keywords: keywords, description: description}
}

// objectKeywords keeps the order of the arguments, which is the order that a model writes them in.
func objectKeywords(arguments ...argument) string {
	var properties []string
	required := []string{}
	for _, a := range arguments {
		properties = append(properties, fmt.Sprintf(`%q:{%s,"description":%q}`, a.name, a.keywords, a.description))
		if a.isRequired {
			required = append(required, a.name)
		}
	}
	names, _ := json.Marshal(required) // strings always encode
	return fmt.Sprintf(`"type":"object","properties":{%s},"required":%s,"additionalProperties":false`, strings.Join(properties, ","), names)
}

func newTool(name, description string, arguments ...argument) infer.Tool {
	return infer.Tool{Name: name, Description: description, Schema: []byte("{" + objectKeywords(arguments...) + "}")}
}

func bash(*tool) infer.Tool {
	return newTool("bash",
		"Run a command in a bash shell, and get its output. The shell stays open, so its folder and variables last from call to call. "+
			"It cannot answer prompts. Put long-running programs in the background.",
		stringArg("command", "The command line. Give it unless you restart."),
		argument{name: "restart", keywords: `"type":"boolean"`, description: "Set this, without a command, to get a new shell."},
	)
}

// The arguments that the text editor and the memory share.
var (
	viewRangeArg  = integersArg("view_range", "For view: the first and last line, counted from 1. A last line of -1 is the file's end.", 2)
	fileTextArg   = stringArg("file_text", "For create: all of the file's text.")
	oldStrArg     = stringArg("old_str", "For str_replace: the text to replace. It must be in the file exactly once, with the same white space.")
	newStrArg     = stringArg("new_str", "For str_replace: the text to put in its place.")
	insertLineArg = integerArg("insert_line", "For insert: the line after which the text goes, or 0 for the file's start.")
	insertTextArg = stringArg("insert_text", "For insert: the text to add.")
)

const fileCommands = "view shows a file with line numbers, or lists a folder. create writes a whole file. " +
	"str_replace replaces one piece of a file. insert adds text after a line."

// editor is a version of the text editor.
type editor struct {
	name   string
	undoes bool
	// insertsNewStr says that insert takes its text from new_str, and not from insert_text.
	insertsNewStr bool
}

func (e editor) define(t *tool) infer.Tool {
	description := "Read, create and change text files. " + fileCommands
	commands := []string{"view", "create", "str_replace", "insert"}
	if e.undoes {
		description += " undo_edit takes back the last change to a file."
		commands = append(commands, "undo_edit")
	}
	if t.MaxCharacters > 0 {
		description += fmt.Sprintf(" view shows at most %.0f characters.", t.MaxCharacters)
	}
	arguments := []argument{
		enumArg("command", "What to do.", commands...).required(),
		stringArg("path", "The path of the file or folder.").required(),
		viewRangeArg, fileTextArg, oldStrArg, insertLineArg,
	}
	if e.insertsNewStr {
		arguments = append(arguments, stringArg("new_str", newStrArg.description+" "+insertTextArg.description))
	} else {
		arguments = append(arguments, newStrArg, insertTextArg)
	}
	return newTool(e.name, description, arguments...)
}

func memory(*tool) infer.Tool {
	return newTool("memory",
		"Keep notes in files under /memories, which outlast this conversation. Look there before you start a task, and note your progress as you go. "+
			fileCommands+" delete removes a file or folder, and rename moves one.",
		enumArg("command", "What to do.", "view", "create", "str_replace", "insert", "delete", "rename").required(),
		stringArg("path", "For all but rename: a path that starts with /memories."),
		viewRangeArg, fileTextArg, oldStrArg, newStrArg, insertLineArg, insertTextArg,
		stringArg("old_path", "For rename: the present path."),
		stringArg("new_path", "For rename: the new path."),
	)
}

var firstActions = []string{
	"screenshot", "cursor_position", "key", "type", "mouse_move", "left_click", "right_click", "middle_click", "double_click", "left_click_drag",
}

func describeComputer(t *tool) string {
	text := fmt.Sprintf("Use a computer's screen, mouse and keyboard. The screen is %.0f pixels wide and %.0f high.", t.DisplayWidth, t.DisplayHeight)
	if t.DisplayNumber != nil {
		text += fmt.Sprintf(" It is X11 display %.0f.", *t.DisplayNumber)
	}
	return text + " Take a screenshot to see it."
}

func firstComputer(t *tool) infer.Tool {
	return newTool("computer", describeComputer(t)+" A click happens where the pointer is, so move it first.",
		enumArg("action", "What to do.", firstActions...).required(),
		integersArg("coordinate", "For mouse_move and left_click_drag: the [x, y] to go to, in pixels from the top left.", 2),
		stringArg("text", "For type: the text. For key: a key or a chord, such as Return or ctrl+s."),
	)
}

func laterComputer(t *tool, zooms bool) infer.Tool {
	actions := slices.Concat(firstActions, []string{"triple_click", "left_mouse_down", "left_mouse_up", "scroll", "hold_key", "wait"})
	arguments := []argument{
		integersArg("start_coordinate", "For left_click_drag: the [x, y] to start from.", 2),
		integersArg("coordinate", "The [x, y] to move to, click on, drag to or scroll at, in pixels from the top left.", 2),
		stringArg("text", "For type: the text. For key and hold_key: a key or a chord, such as Return or ctrl+s. For a click or a scroll: keys to hold."),
		enumArg("scroll_direction", "For scroll: which way.", directions...),
		integerArg("scroll_amount", "For scroll: how many steps of the wheel."),
		numberArg("duration", "For hold_key and wait: how many seconds."),
	}
	if zooms {
		actions = append(actions, "zoom")
		arguments = append(arguments, integersArg("region", "For zoom: the [left, top, right, bottom] of the part to enlarge.", 4))
	}
	arguments = slices.Insert(arguments, 0, enumArg("action", "What to do.", actions...).required())
	return newTool("computer", describeComputer(t), arguments...)
}
