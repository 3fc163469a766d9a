package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// maxDefinitions limits how many tools a request defines, with those that it defines again.
const maxDefinitions = 8 * infer.MaxTools

// serverTools has the starts of the types of tools that Anthropic's servers run. A model
// is free not to use a tool, so these are left out, unless the request demands a call of one.
var serverTools = []string{"web_search_", "web_fetch_", "code_execution_", "advisor_", serverSearch}

const serverSearch = "tool_search"

type tool struct {
	Type         string            `json:"type"`
	Name         string            `json:"name"`
	Description  string            `json:"description"`
	Schema       json.RawMessage   `json:"input_schema"`
	Examples     []json.RawMessage `json:"input_examples"`
	Strict       bool              `json:"strict"`
	Deferred     bool              `json:"defer_loading"`
	Callers      []string          `json:"allowed_callers"`
	CacheControl *cacheControl     `json:"cache_control"`

	// These are for the tools that Anthropic defines.
	DisplayWidth  float64                 `json:"display_width_px"`
	DisplayHeight float64                 `json:"display_height_px"`
	DisplayNumber *float64                `json:"display_number"`
	EnableZoom    bool                    `json:"enable_zoom"`
	MaxCharacters float64                 `json:"max_characters"`
	Configs       map[string]memberConfig `json:"configs"`
}

type toolChoice struct {
	Type   string `json:"type"`
	Name   string `json:"name"`
	Single bool   `json:"disable_parallel_tool_use"`
}

// offeredTool is a tool that the model may come to call.
type offeredTool struct {
	infer.Tool
	member member
	// deferred says that the prompt has yet to describe it.
	deferred bool
	removed  bool
}

// toolbox follows the tools through a conversation. A tool that comes or goes on the way is
// announced in its place, since a change to the list would change the start of the prompt.
type toolbox struct {
	caller infer.Caller
	// listed has the tools that the start of the prompt describes.
	listed []json.RawMessage
	all    []*offeredTool
	byName map[string]*offeredTool
	// skipped has the names of the tools that only Anthropic's servers can run or call.
	skipped map[string]bool
	// members has the toolsets' tools, by the name that the model calls.
	members map[string]member
	// changes has the additions and removals so far, for a compaction to carry on.
	changes     []toolChange
	definitions int
}

func newToolbox(caller infer.Caller) *toolbox {
	return &toolbox{caller: caller, byName: map[string]*offeredTool{}, skipped: map[string]bool{}, members: map[string]member{}}
}

// declare takes the request's own list.
func (box *toolbox) declare(tools []tool) error {
	if err := infer.AtMost("tools", len(tools), infer.MaxTools); err != nil {
		return err
	}
	// Nothing would ever load a deferred tool if the search is Anthropic's to run.
	findable := !slices.ContainsFunc(tools, func(t tool) bool { return strings.HasPrefix(t.Type, serverSearch) })
	for i := range tools {
		defined, err := box.define(&tools[i], func() string { return fmt.Sprintf("tools[%d]", i) })
		if err != nil {
			return err
		}
		for _, t := range defined {
			t.deferred = t.deferred && findable
			if !t.deferred {
				box.listed = append(box.listed, t.JSON())
			}
		}
	}
	return nil
}

// define adds the tools that an entry stands for, each in place of any with its name.
func (box *toolbox) define(t *tool, at place) ([]*offeredTool, error) {
	isServers := t.Schema == nil && slices.ContainsFunc(serverTools, func(start string) bool { return strings.HasPrefix(t.Type, start) })
	if isServers || len(t.Callers) > 0 && !slices.Contains(t.Callers, "direct") {
		box.skipped[t.Name] = true
		return nil, nil
	}
	defined, err := t.expand(at)
	if err != nil {
		return nil, err
	}
	box.definitions += len(defined)
	if box.definitions > maxDefinitions {
		return nil, infer.Invalid(at(), "makes more than %d definitions of tools in one request", maxDefinitions)
	}
	for i, offered := range defined {
		// The body's own cost does not cover a definition that is Terrace's.
		if t.Schema == nil && box.caller.Reserve != nil {
			if err := box.caller.Reserve(jsonshape.Copies * int64(len(offered.Schema)+len(offered.Description))); err != nil {
				return nil, err
			}
		}
		if earlier := box.byName[offered.Name]; earlier != nil {
			*earlier = *offered
			defined[i] = earlier
		} else {
			box.all = append(box.all, offered)
			box.byName[offered.Name] = offered
		}
	}
	return defined, nil
}

// expand returns the one tool that an entry defines, or the members of a toolset.
func (t *tool) expand(at place) ([]*offeredTool, error) {
	if set, ok := toolsets[t.Type]; ok {
		return set.enabled(t.Configs, at)
	}
	one := infer.Tool{Name: t.Name, Description: t.Description, Schema: t.Schema}
	if t.Type != "" && t.Type != "custom" && t.Schema == nil {
		define, ok := clientTools[t.Type]
		if !ok {
			return nil, infer.Invalid(at.field("type"), "is %.40q, which is not supported; describe the tool with an input_schema", t.Type)
		}
		one = define(t)
		one.Name = cmp.Or(t.Name, one.Name)
	}
	if one.Name == "" {
		return nil, infer.Invalid(at.field("name"), "is required")
	}
	one.Strict = t.Strict
	if len(t.Examples) > 0 {
		lines := []string{"Examples of its input:"}
		for _, example := range t.Examples {
			lines = append(lines, chat.Spell(example))
		}
		one.Description = chat.Paragraphs(one.Description, strings.Join(lines, "\n"))
	}
	return []*offeredTool{{Tool: one, deferred: t.Deferred}}, nil
}

// offer gives req the tools as they are at the conversation's end.
func (box *toolbox) offer(req *infer.Request, choice toolChoice) error {
	tools := infer.Tools{Single: choice.Single}
	var remaining []string
	for _, t := range box.all {
		tools.All = append(tools.All, t.Tool)
		if !t.removed {
			remaining = append(remaining, t.Name)
		}
		if t.member.toolset != "" {
			box.members[t.Name] = t.member
		}
	}
	if len(remaining) < len(box.all) {
		tools.Only = remaining
		tools.Barred = len(remaining) == 0
	}
	switch choice.Type {
	case "", "auto":
	case "none":
		tools.Barred = true
	case "any":
		if len(remaining) == 0 {
			return infer.Invalid("tool_choice", "asks for a call, but there are no tools that the model can call")
		}
		tools.Required = true
	case "tool":
		chosen := box.byName[choice.Name]
		if chosen == nil && box.skipped[choice.Name] {
			return infer.Invalid("tool_choice", "names %.80q, which only Anthropic's servers can run", choice.Name)
		}
		if chosen != nil && chosen.removed {
			return infer.Invalid("tool_choice", "names %.80q, which a tool_removal block has removed", choice.Name)
		}
		tools.Required = true
		tools.Only = []string{choice.Name}
	default:
		return infer.Invalid("tool_choice.type", "must be auto, any, tool or none, not %.40q", choice.Type)
	}
	req.Tools = tools
	req.Prompt.Chat.Tools = box.listed
	return nil
}
