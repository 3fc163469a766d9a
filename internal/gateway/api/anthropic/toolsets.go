package anthropic

import (
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
)

// This file defines the toolsets that a client runs. Each is one entry of tools that stands for many.

var toolsets = map[string]toolset{
	"computer_toolset_20260801": {name: "computer", tools: computerTools()},
	"browser_toolset_20260801": {
		name:     "browser",
		tools:    browserTools(),
		optional: []string{"file_upload", "javascript_exec", "read_console", "read_network"},
	},
}

type toolset struct {
	name  string
	tools []infer.Tool
	// optional names the tools that are off unless the request enables them.
	optional []string
}

type memberConfig struct {
	Enabled  *bool `json:"enabled"`
	Deferred bool  `json:"defer_loading"`
}

// member is a tool as a tool_use block names it. Its toolset is empty if it has none.
type member struct{ toolset, name string }

// fullName is the name that the model calls, since two toolsets have members of one name.
func (m member) fullName() string {
	if m.toolset == "" {
		return m.name
	}
	return m.toolset + "_" + m.name
}

// enabled returns the tools that a request's configs leave on.
func (set toolset) enabled(configs map[string]memberConfig, at place) (tools []*offeredTool, err error) {
	for name := range configs {
		if !slices.ContainsFunc(set.tools, func(t infer.Tool) bool { return t.Name == name }) {
			return nil, infer.Invalid(at.field("configs"), "has %.40q, which is not a tool of this toolset", name)
		}
	}
	for _, t := range set.tools {
		config := configs[t.Name]
		isOn := !slices.Contains(set.optional, t.Name)
		if config.Enabled != nil {
			isOn = *config.Enabled
		}
		if isOn {
			m := member{set.name, t.Name}
			t.Name = m.fullName()
			tools = append(tools, &offeredTool{Tool: t, member: m, deferred: config.Deferred})
		}
	}
	return tools, nil
}

// What both toolsets have.
var (
	directions   = []string{"up", "down", "left", "right"}
	directionArg = enumArg("scroll_direction", "Which way.", directions...).required()
	keysArg      = stringArg("text", "A key or a chord, such as Return or ctrl+s.").required()
	repeatArg    = integerArg("repeat", "How many times, if more than once.")
	typedArg     = stringArg("text", "What to type.").required()
	regionArg    = integersArg("region", "Its [left, top, right, bottom] in pixels.", 4).required()

	clicks = []struct{ name, description string }{
		{"left_click", "Click the left button"},
		{"right_click", "Click the right button"},
		{"middle_click", "Click the middle button"},
		{"double_click", "Click the left button twice"},
		{"triple_click", "Click the left button three times"},
	}
)

func computerTools() []infer.Tool {
	point := integersArg("coordinate", "[x, y] in pixels from the top left.", 2)
	held := stringArg("text", "Keys to hold meanwhile, such as shift.")
	seconds := integerArg("duration", "How many seconds.").required()
	tools := []infer.Tool{
		newTool("screenshot", "Get a picture of the screen."),
		newTool("zoom", "Get an enlarged picture of a part of the screen.", regionArg),
		newTool("cursor_position", "Find out where the pointer is."),
		newTool("mouse_move", "Move the pointer.", point.required()),
		newTool("left_click_drag", "Drag from start_coordinate to coordinate.",
			integersArg("start_coordinate", point.description, 2).required(), point.required(), held),
		newTool("left_mouse_down", "Hold the left button down where the pointer is."),
		newTool("left_mouse_up", "Let go of the left button."),
		newTool("scroll", "Turn the wheel at a point, or else where the pointer is.",
			directionArg, integerArg("scroll_amount", "How many steps.").required(), point, held),
		newTool("type", "Type text.", typedArg),
		newTool("key", "Press keys.", keysArg, repeatArg),
		newTool("hold_key", "Keep keys pressed for a while.", keysArg, seconds),
		newTool("wait", "Do nothing for a while.", seconds),
	}
	for _, click := range clicks {
		tools = append(tools, newTool(click.name, click.description+" at a point, or else where the pointer is.", point, held))
	}
	return tools
}

func browserTools() []infer.Tool {
	pointKeywords := objectKeywords(
		enumArg("type", "The kind of target.", "coordinate").required(),
		integerArg("x", "Pixels from the left.").required(),
		integerArg("y", "Pixels from the top.").required(),
	)
	elementKeywords := objectKeywords(
		enumArg("type", "The kind of target.", "ref").required(),
		stringArg("ref", "As browser_read_page or browser_find gave it.").required(),
	)
	point := argument{name: "target", keywords: pointKeywords, description: "A point in the window."}.required()
	start := argument{name: "from", keywords: pointKeywords, description: "The point to start from."}.required()
	element := argument{name: "target", keywords: elementKeywords, description: "An element of the page."}.required()
	either := argument{
		name:        "target",
		keywords:    `"type":"object","anyOf":[{` + elementKeywords + `},{` + pointKeywords + `}]`,
		description: "An element or a point.",
	}.required()
	tab := stringArg("tab_id", "The tab, if not the active one.")
	namedTab := stringArg("tab_id", "The tab.").required()
	seconds := numberArg("duration", "How many seconds, up to 30.").required()
	const stringList = `"type":"array","items":{"type":"string"}`

	tools := []infer.Tool{
		newTool("navigate", "Open an address in the browser.", stringArg("url", "An address, or one of back, forward and reload.").required(), tab),
		newTool("get_page_text", "Get the page as plain text.", tab),
		newTool("read_page", "Get the page as a tree of elements, each with a ref by which other tools can target it.",
			enumArg("filter", "Without this you get what is in view. all adds the rest, and interactive has only controls.", "all", "interactive"),
			integerArg("depth", "How many levels to show."), stringArg("ref", "The element to start from."), tab),
		newTool("find", "Get the refs of the elements that fit a description.", stringArg("query", "What to look for, in plain words.").required(), tab),
		newTool("screenshot", "Get a picture of the window.", tab),
		newTool("zoom", "Get an enlarged picture of a part of the window.", regionArg, tab),
		newTool("form_input", "Fill in a field of a form.", element,
			argument{name: "value", keywords: `"type":["string","number","boolean"]`, description: "A checkbox takes a boolean."}.required(), tab),
		newTool("file_upload", "Give files to a file field. It needs paths or document_ids.", element,
			argument{name: "paths", keywords: stringList, description: "Files on the browser's machine."},
			argument{name: "document_ids", keywords: stringList, description: "Files that the application has made ready."}, tab),
		newTool("hover", "Rest the pointer on something.", either, tab),
		newTool("mouse_move", "Move the pointer.", point, tab),
		newTool("left_click_drag", "Drag from one point to another.", start, point, tab),
		newTool("left_mouse_down", "Hold the left button down.", point, tab),
		newTool("left_mouse_up", "Let go of the left button.", point, tab),
		newTool("scroll", "Turn the wheel.", point, directionArg, integerArg("scroll_amount", "How many steps, from 1 to 10."), tab),
		newTool("scroll_to", "Bring an element into view.", element, tab),
		newTool("type", "Type text where the focus is.", typedArg, tab),
		newTool("key", "Press keys.", keysArg, repeatArg, tab),
		newTool("hold_key", "Keep keys pressed for a while.", keysArg, seconds, tab),
		newTool("wait", "Do nothing for a while.", seconds, tab),
		newTool("javascript_exec", "Evaluate JavaScript in the page.", stringArg("text", "The code. Its last expression is the result.").required(), tab),
		newTool("read_console", "Get the console's new lines.", tab),
		newTool("read_network", "Get the page's new network requests.", tab),
		newTool("list_tabs", "Get the id, title and address of each tab."),
		newTool("new_tab", "Open an empty tab."),
		newTool("switch_tab", "Make a tab the active one.", namedTab),
		newTool("close_tab", "Close a tab.", namedTab),
	}
	for _, click := range clicks {
		tools = append(tools, newTool(click.name, click.description+".", either, stringArg("modifiers", "Keys to hold meanwhile, such as shift."), tab))
	}
	return tools
}
