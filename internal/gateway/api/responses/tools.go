package responses

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/terrace-kv/terrace/internal/gateway/api/jsonin"
	"github.com/terrace-kv/terrace/internal/gateway/infer"
	"github.com/terrace-kv/terrace/internal/gateway/jsonshape"
	"github.com/terrace-kv/terrace/internal/prompt/chat"
)

// A custom tool takes free text, which the model writes as this one argument.
const customSchema = `{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`

const searchTool = "tool_search"

// maxDefinitions limits how many tools a request's items define. Searches find the same ones again and again.
const maxDefinitions = 8 * infer.MaxTools

// function is a function tool, as a request gives it and a response repeats it.
type function struct {
	Type         string          `json:"type"`
	Name         string          `json:"name"`
	Description  *string         `json:"description"`
	Parameters   json.RawMessage `json:"parameters"`
	Strict       *bool           `json:"strict"`
	OutputSchema json.RawMessage `json:"output_schema,omitempty"`
	Deferred     bool            `json:"defer_loading,omitempty"`
	Callers      []string        `json:"allowed_callers,omitempty"`
}

// wireTool has the fields of every type of tool.
type wireTool struct {
	function
	Execution string `json:"execution"`
	Format    struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"`
	Tools []*wireTool `json:"tools"`

	// Environment is an object for a shell, and a string for a computer.
	Environment json.RawMessage `json:"environment"`
	Width       int             `json:"display_width"`
	Height      int             `json:"display_height"`
}

// tool is a function as the model knows it, and what the client calls it.
type tool struct {
	infer.Tool
	// kind is the tool's type on the wire.
	kind            string
	namespace, name string
	// deferred says that the model is to find the tool by a search.
	deferred bool
}

// toolList is a list of tools that has been read.
type toolList struct {
	tools []tool
	// wire has the entries that were not skipped, for the response.
	wire []any
}

// modelName leaves out the namespace in which clients put their plain tools.
func modelName(caller infer.Caller, namespace, name string) string {
	if namespace == "" || namespace == "functions" {
		return name
	}
	if caller.Model.External {
		return namespace + "__" + name // DeepSeek's encoder, like OpenAI's chat API, refuses a dot
	}
	return namespace + "." + name
}

// readTools flattens namespaces, and skips the tools that OpenAI's servers would run.
func readTools(caller infer.Caller, path string, entries []json.RawMessage) (toolList, error) {
	list := toolList{wire: []any{}}
	for i, raw := range entries {
		place := fmt.Sprintf("%s[%d]", path, i)
		entry := new(wireTool)
		if err := jsonin.Decode(raw, entry); err != nil {
			return list, infer.Invalid(place, "is not a tool: %v", err)
		}
		namespace, members := "", []*wireTool{entry}
		if entry.Type == "namespace" {
			namespace, members = entry.Name, entry.Tools
		}
		first := len(list.tools)
		for _, member := range members {
			if member == nil || member.Type == "" {
				return list, infer.Invalid(place, "has a tool without a type, such as function")
			}
			if member.hosted() {
				continue
			}
			if len(list.tools) == infer.MaxTools || len(namespace) > infer.MaxNameBytes {
				return list, infer.Invalid(path, "may have at most %d tools, in namespaces with names of %d bytes", infer.MaxTools, infer.MaxNameBytes)
			}
			flat, err := member.convert(caller, namespace, place)
			if err != nil {
				return list, err
			}
			list.tools = append(list.tools, flat)
		}
		if len(list.tools) == first {
			continue
		}
		// Templates know no namespaces, so the first of its tools describes one.
		if about := entry.description(); entry.Type == "namespace" && about != "" {
			t := &list.tools[first]
			t.Description = chat.Paragraphs(t.Description, "About all the tools of "+namespace+": "+about)
		}
		if entry.Type == "function" {
			list.wire = append(list.wire, &entry.function)
		} else {
			list.wire = append(list.wire, raw)
		}
	}
	return list, nil
}

func (w *wireTool) description() string { return *cmp.Or(w.Description, new("")) }

// hosted reports whether the tool is one that the server would have to run.
func (w *wireTool) hosted() bool {
	switch w.Type {
	case "function", "custom":
		return false
	case searchTool:
		return w.Execution != "client"
	case "shell":
		return cmp.Or(w.shellEnvironment().Type, "local") != "local"
	}
	return clientTools[w.Type] == nil
}

func (w *wireTool) convert(caller infer.Caller, namespace, place string) (tool, error) {
	t := tool{kind: w.Type, namespace: namespace, name: w.Name, deferred: w.Deferred}
	t.Description = w.description()
	t.Schema = w.Parameters
	if len(w.Callers) > 0 && !slices.Contains(w.Callers, "direct") {
		return t, infer.Invalid(place+".allowed_callers", "must include direct, since no program runs here to call the tool")
	}
	var err error
	switch w.Type {
	case "function":
		t.Strict = w.Strict != nil && *w.Strict
		t.StrictIfPossible = w.Strict == nil && isClosed(w.Parameters)
		if !jsonin.Absent(w.OutputSchema) {
			t.Description = chat.Paragraphs(t.Description, "The result is JSON of this schema: "+chat.Spell(w.OutputSchema))
		}
	case "custom":
		t.Schema = []byte(customSchema)
		err = w.addGrammar(&t.Tool, caller, place)
	case searchTool:
		t.name = searchTool
	default:
		client := clientTools[w.Type]
		t.name = client.name
		t.Description = chat.Paragraphs(client.description, w.describeEnvironment())
		t.Schema = []byte(client.schema)
		// An external engine's reply that broke a strict schema would fail, where a function call can stand in.
		t.Strict = !caller.Model.External
		if caller.Reserve != nil { // the body's own cost does not cover a definition that is Terrace's
			err = caller.Reserve(jsonshape.Copies * int64(len(t.Schema)+len(t.Description)))
		}
	}
	if t.name == "" {
		return t, infer.Invalid(place, "needs a name beside its type")
	}
	t.Name = modelName(caller, namespace, t.name)
	return t, err
}

// isClosed reports whether a schema forbids other properties, as one that is meant to be strict does.
func isClosed(schema json.RawMessage) bool {
	var keywords struct {
		Additional any `json:"additionalProperties"`
	}
	return bytes.Contains(schema, []byte(`"additionalProperties"`)) && jsonin.Decode(schema, &keywords) == nil && keywords.Additional == false
}

// addGrammar shows a custom tool's grammar to the model, and holds the built-in engine to it.
func (w *wireTool) addGrammar(t *infer.Tool, caller infer.Caller, place string) error {
	if w.Format.Definition == "" {
		return nil
	}
	syntax, known := map[string]infer.Syntax{"lark": infer.Lark, "regex": infer.Regex}[w.Format.Syntax]
	if !known {
		return infer.Invalid(place+".format.syntax", "must be lark or regex, not %.40q", w.Format.Syntax)
	}
	t.Description = chat.Paragraphs(t.Description, "The input follows this "+w.Format.Syntax+" grammar:\n"+w.Format.Definition)
	// External engines have no way to take a grammar for one argument, and Codex sends one by default.
	if !caller.Model.External {
		t.Input = &infer.Format{Field: place + ".format", Syntax: syntax, Source: w.Format.Definition}
	}
	return nil
}

// offerTools lists the head tools at the start of the prompt, and applies tool_choice. The
// later tools are already described in the prompt's messages.
func (t *turn) offerTools(req *infer.Request, c *conversation) error {
	head := slices.Concat(t.declared.tools, c.head)
	// Without a search that the client runs, nothing could find a deferred tool.
	searchable := slices.ContainsFunc(t.declared.tools, isSearch) || slices.ContainsFunc(c.head, isSearch)
	c.offered = map[string]tool{}
	var names []string
	for i, each := range append(head, c.later...) {
		if _, twice := c.offered[each.Name]; twice {
			if i >= len(head) { // the model has read this definition last, so its calls follow this one
				c.offered[each.Name] = each
			}
			continue
		}
		c.offered[each.Name] = each
		names = append(names, each.Name)
		hidden := each.deferred && searchable && i < len(t.declared.tools)
		// A template says how to write a call only if it has a tool to list.
		if i < len(head) && !hidden || i >= len(head) && len(req.Prompt.Chat.Tools) == 0 {
			req.Prompt.Chat.Tools = append(req.Prompt.Chat.Tools, each.JSON())
		}
	}
	for _, name := range names {
		req.Tools.All = append(req.Tools.All, c.offered[name].Tool)
	}
	req.Tools.Single = !*cmp.Or(t.Parallel, new(true)) || *cmp.Or(t.MaxToolCalls, new(0.0)) == 1
	return t.chooseTools(&req.Tools, c.offered)
}

func isSearch(t tool) bool { return t.kind == searchTool }
